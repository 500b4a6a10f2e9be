//! Translates between gRPC's messages for an inference and our own.

use bytes::Bytes;
use microtome::ElementType;
use prost::Message;
use tokio::time::Instant;

use super::messages::{
    Contents, InferRequest, InferResponse, Parameter, Parameters, RequestedOutput, StreamResponse,
    Tensor, Value,
};
use crate::body::Charge;
use crate::failure::{Kind, Result, fail, quoted};
use crate::inference::{self, Data, Datatype, Input, Output, Request, Wanted};
use crate::limits::MAX_TENSORS;
use crate::repository::{Repository, Target};

pub async fn unary(
    repository: &Repository,
    message: InferRequest,
    deadline: Option<Instant>,
) -> Result<InferResponse> {
    let target = Target {
        name: &message.model_name,
        version: &message.model_version,
    };
    let response = inference::infer(repository, target, &request(&message)?, deadline).await?;
    let (outputs, raw_output_contents) = response.outputs.into_iter().map(output).unzip();
    Ok(InferResponse {
        model_name: message.model_name,
        model_version: response.version.to_string(),
        id: message.id,
        parameters: Parameters::new(),
        outputs,
        raw_output_contents,
    })
}

/// A failure is part of the answer, so that the stream goes on.
pub async fn in_stream(
    repository: &Repository,
    message: InferRequest,
    deadline: Option<Instant>,
) -> StreamResponse {
    let (id, mut charge) = (message.id.clone(), Charge::default());
    let answer = match charge.add(message.encoded_len()) {
        Ok(()) => unary(repository, message, deadline).await,
        Err(failure) => Err(failure),
    };
    let mut response = StreamResponse::default();
    match answer {
        Ok(answer) => response.infer_response = answer,
        Err(failure) => {
            (response.infer_response.id, response.error_message) = (id, failure.message)
        }
    }
    response.infer_response.parameters =
        [parameter("triton_final_response", Value::Bool(true))].into();
    response
}

fn request(message: &InferRequest) -> Result<Request<'static>> {
    let (inputs, raw) = (&message.inputs, &message.raw_input_contents);
    if inputs.len().max(message.outputs.len()) > MAX_TENSORS {
        fail!(
            Invalid,
            "the request names more than the limit of {MAX_TENSORS} tensors"
        );
    }

    let input = |(index, encoded): (usize, &Bytes)| {
        let Tensor {
            name,
            datatype,
            shape,
            parameters,
            contents,
        } = decode(encoded)?;
        check_not_shared(&parameters)?;
        let raw = match (raw.get(index), contents) {
            _ if !raw.is_empty() && raw.len() != inputs.len() => {
                let (raw, inputs) = (raw.len(), inputs.len());
                fail!(
                    Invalid,
                    "there are {raw} raw_input_contents for {inputs} inputs"
                )
            }
            (Some(raw), _) => raw.clone(),
            (None, contents) => as_raw(&datatype, &contents.unwrap_or_default())
                .map_err(|failure| failure.within(format_args!("input {}", quoted(&name))))?,
        };
        let data = Data::Raw(raw);
        Ok(Input {
            name,
            datatype,
            shape,
            data,
        })
    };
    let wanted = |encoded: &Bytes| {
        let RequestedOutput { name, parameters } = decode(encoded)?;
        check_not_shared(&parameters)?;
        let classes = usize::try_from(count(&parameters, "classification")?).unwrap_or(usize::MAX);
        Ok(Wanted { name, classes })
    };

    let sequence = message.parameters.get("sequence_id");
    Ok(Request {
        inputs: inputs
            .iter()
            .enumerate()
            .map(input)
            .collect::<Result<_>>()?,
        outputs: message.outputs.iter().map(wanted).collect::<Result<_>>()?,
        timeout: count(&message.parameters, "timeout")?,
        is_in_a_sequence: match sequence.and_then(|it| it.value.as_ref()) {
            None | Some(Value::Signed(0) | Value::Unsigned(0)) => false,
            Some(Value::Text(text)) => !text.is_empty(),
            Some(_) => true,
        },
    })
}

fn decode<M: Message + Default>(encoded: &Bytes) -> Result<M> {
    M::decode(encoded.clone()).map_err(|error| Kind::Invalid.because(error))
}

fn check_not_shared(parameters: &Parameters) -> Result<()> {
    match parameters.contains_key("shared_memory_region") {
        true => inference::refuse_shared_memory(),
        false => Ok(()),
    }
}

/// 0 if it is absent.
fn count(parameters: &Parameters, name: &str) -> Result<u64> {
    match parameters.get(name).and_then(|it| it.value.as_ref()) {
        None => Ok(0),
        Some(&Value::Unsigned(count)) => Ok(count),
        Some(&Value::Signed(count @ 0..)) => Ok(count.unsigned_abs()),
        Some(_) => fail!(
            Invalid,
            "the parameter {name} must be a whole number, and not negative"
        ),
    }
}

fn as_raw(datatype: &str, contents: &Contents) -> Result<Bytes> {
    fn all<T: Copy, U: TryFrom<T>, const N: usize>(
        values: &[T],
        write: fn(U) -> [u8; N],
    ) -> Result<Vec<u8>> {
        let narrow = |&value| match U::try_from(value) {
            Ok(value) => Ok(write(value)),
            Err(_) => fail!(
                Invalid,
                "it holds a value that is too large for its datatype"
            ),
        };
        Ok(values
            .iter()
            .map(narrow)
            .collect::<Result<Vec<_>>>()?
            .into_flattened())
    }

    let raw = match Datatype::named(datatype) {
        Some(Datatype::Number(element_type)) => match element_type {
            ElementType::Bool => all(&contents.bools, u8::to_le_bytes),
            ElementType::I8 => all(&contents.ints, i8::to_le_bytes),
            ElementType::I16 => all(&contents.ints, i16::to_le_bytes),
            ElementType::I32 => all(&contents.ints, i32::to_le_bytes),
            ElementType::I64 => all(&contents.longs, i64::to_le_bytes),
            ElementType::U8 => all(&contents.unsigned_ints, u8::to_le_bytes),
            ElementType::U16 => all(&contents.unsigned_ints, u16::to_le_bytes),
            ElementType::U32 => all(&contents.unsigned_ints, u32::to_le_bytes),
            ElementType::U64 => all(&contents.unsigned_longs, u64::to_le_bytes),
            ElementType::F32 => all(&contents.floats, f32::to_le_bytes),
            ElementType::F64 => all(&contents.doubles, f64::to_le_bytes),
            _ => fail!(Invalid, "{datatype} can come only in raw_input_contents"),
        }?,
        Some(Datatype::String) => {
            let mut raw = Vec::new();
            (contents.strings.iter()).for_each(|it| Datatype::write_string(it, &mut raw));
            raw
        }
        None => fail!(Invalid, "there is no datatype {}", quoted(datatype)),
    };
    Ok(raw.into())
}

fn output(output: Output) -> (Tensor, Vec<u8>) {
    let mut raw = Vec::new();
    Datatype::write_raw(&output.tensor, &mut raw);
    let keys = output.keys.map(|keys| parameter("keys", Value::Text(keys)));
    let length = |&length: &usize| i64::try_from(length).unwrap_or(i64::MAX);
    let tensor = Tensor {
        name: output.name,
        datatype: output.datatype.name().to_owned(),
        shape: output.shape.iter().map(length).collect(),
        parameters: keys.into_iter().collect(),
        contents: None,
    };
    (tensor, raw)
}

fn parameter(name: &str, value: Value) -> (String, Parameter) {
    (name.to_owned(), Parameter { value: Some(value) })
}
