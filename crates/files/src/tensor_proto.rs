//! ONNX's `TensorProto`, as its test data sets hold inputs.
//!
//! The message is decoded in two passes. The first learns the type and the shape, so that room
//! for the values can be reserved, or refused, before the second reads them.

use anyhow::{Context, Result, anyhow, ensure};
use microtome::ElementType;
use prost::Message;
use prost::bytes::Bytes;

use crate::array::{Array, byte_count};
use crate::memory;
use crate::texts::Texts;
use crate::value::Value;

/// ONNX's number for the type of strings.
const STRING: i32 = 8;

const NOT_A_TENSOR: &str = "the file is cut short, or is not an ONNX tensor (TensorProto)";

/// The fields of the first pass. `raw_data` only points into the file.
#[derive(Message)]
struct Header {
    #[prost(int64, repeated, tag = "1")]
    dims: Vec<i64>,
    #[prost(int32, tag = "2")]
    data_type: i32,
    #[prost(string, tag = "8")]
    name: String,
    #[prost(bytes = "bytes", tag = "9")]
    raw_data: Bytes,
    #[prost(int32, tag = "14")]
    data_location: i32,
}

/// The fields of the second pass. A tensor without raw data uses the one for its type.
#[derive(Message)]
struct TypedData {
    #[prost(float, repeated, tag = "4")]
    floats: Vec<f32>,
    #[prost(int32, repeated, tag = "5")]
    int32s: Vec<i32>,
    #[prost(bytes = "bytes", repeated, tag = "6")]
    strings: Vec<Bytes>,
    #[prost(int64, repeated, tag = "7")]
    int64s: Vec<i64>,
    #[prost(double, repeated, tag = "10")]
    doubles: Vec<f64>,
    #[prost(uint64, repeated, tag = "11")]
    uint64s: Vec<u64>,
}

/// The tensor's name, which may be empty, and its values.
pub fn read(file: Vec<u8>) -> Result<(String, Array)> {
    let file = Bytes::from_owner(file);
    let header = Header::decode(file.clone()).context(NOT_A_TENSOR)?;
    ensure!(header.data_type != 0, NOT_A_TENSOR);
    ensure!(
        header.data_location == 0,
        "the tensor keeps its values in another file; save it with its values inside"
    );

    let shape: Vec<usize> = header
        .dims
        .iter()
        .map(|&length| length.try_into())
        .collect::<Result<_, _>>()
        .map_err(|_| anyhow!("the shape {:?} has a negative length", header.dims))?;
    let elements = byte_count(ElementType::U8, &shape)?;

    if header.data_type == STRING {
        let strings = read_field(file, elements, |data| &mut data.strings)?;
        ensure!(strings.len() == elements, NOT_A_TENSOR);

        let mut texts = Texts::default();
        for bytes in strings {
            texts.push(str::from_utf8(&bytes).context("the tensor's strings are not UTF-8")?)?;
        }
        return Ok((header.name, Array::of_texts(shape, texts)?));
    }

    let element_type = ElementType::from_onnx(header.data_type).with_context(|| {
        format!(
            "the tensor has ONNX data type {}; only strings, booleans, integers of 8 to 64 bits \
             and floats of 8 to 64 bits are read",
            header.data_type
        )
    })?;

    let bytes = if header.raw_data.is_empty() {
        typed_bytes(file, elements, element_type)?
    } else {
        memory::copy(&header.raw_data)?
    };

    let needed = byte_count(element_type, &shape)?;
    ensure!(
        bytes.len() == needed,
        "the file is cut short or damaged: {element_type} {shape:?} needs {needed} bytes \
         and it holds {}",
        bytes.len()
    );

    Ok((header.name, Array::new(element_type, shape, bytes)))
}

/// The values of one repeated field, of which the shape says that there are `elements`.
fn read_field<T>(
    file: Bytes,
    elements: usize,
    field: fn(&mut TypedData) -> &mut Vec<T>,
) -> Result<Vec<T>> {
    let mut data = TypedData::default();
    // Each value takes at least a byte of the file, whatever the shape claims.
    *field(&mut data) = memory::with_capacity(elements.min(file.len()))?;
    data.merge(file).context(NOT_A_TENSOR)?;
    Ok(std::mem::take(field(&mut data)))
}

fn typed_bytes(file: Bytes, elements: usize, element_type: ElementType) -> Result<Vec<u8>> {
    use ElementType::{Bf16, F16, F32, F64, I64, U8, U16, U32, U64};

    let int32s = |file| read_field(file, elements, |data| &mut data.int32s);
    match element_type {
        F32 => {
            let values = read_field(file, elements, |data| &mut data.floats)?;
            Ok(memory::collect(
                values.into_iter().flat_map(f32::to_le_bytes),
            )?)
        }
        F64 => {
            let values = read_field(file, elements, |data| &mut data.doubles)?;
            Ok(memory::collect(
                values.into_iter().flat_map(f64::to_le_bytes),
            )?)
        }
        I64 => integer_bytes(&read_field(file, elements, |data| &mut data.int64s)?, I64),
        U32 | U64 => {
            let values = read_field(file, elements, |data| &mut data.uint64s)?;
            integer_bytes(&values, element_type)
        }
        // Narrow floats are stored as their bit patterns.
        F16 | Bf16 => integer_bytes(&int32s(file)?, U16),
        _ if element_type.is_float() => integer_bytes(&int32s(file)?, U8),
        _ => integer_bytes(&int32s(file)?, element_type),
    }
}

fn integer_bytes<T: Copy + Into<i128>>(values: &[T], element_type: ElementType) -> Result<Vec<u8>> {
    let mut bytes = memory::with_capacity(values.len() * element_type.size())?;

    for value in values.iter().map(|&value| Value::Integer(value.into())) {
        value
            .write(element_type, &mut bytes)
            .map_err(|reason| anyhow!("the file is damaged: {value} {reason}"))?;
    }

    Ok(bytes)
}
