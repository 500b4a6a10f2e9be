//! A tensor's elements as a JSON array. They go straight from text to bytes, with no tree between.

use std::str::FromStr;

use microtome::convert::{bf16, f16};
use microtome::{ElementType, Tensor};
use serde::Serialize;

use super::Datatype;
use crate::failure::{Result, fail, quoted};

/// The raw form of an array that is flat, or is nested as `shape` says. It must be sound JSON.
pub fn read(datatype: Datatype, shape: &[usize], text: &str) -> Result<Vec<u8>> {
    let (mut raw, mut rest) = (Vec::new(), text);
    // How many items each of the open arrays has had so far.
    let (mut counts, mut is_nested) = (Vec::<usize>::new(), false);
    loop {
        rest = rest.trim_start_matches([',', ' ', '\n', '\r', '\t']);
        let (token, after) = rest.split_at(token_length(rest));
        rest = after;
        if token != "]" {
            counts.last_mut().into_iter().for_each(|count| *count += 1);
        }
        let fits = match token {
            "" => return Ok(raw),
            "[" => {
                let is_first_inner = !is_nested && !counts.is_empty();
                is_nested |= is_first_inner;
                counts.push(0);
                counts.len() <= shape.len().max(1) && (!is_first_inner || raw.is_empty())
            }
            "]" => counts
                .pop()
                .is_some_and(|count| !is_nested || count == shape[counts.len()]),
            _ if counts.is_empty() => fail!(Invalid, "its data is not an array"),
            _ if append(datatype, token, &mut raw).is_none() => {
                fail!(
                    Invalid,
                    "its data holds {}, which is no {}",
                    quoted(token),
                    datatype.name()
                );
            }
            _ => !is_nested || counts.len() == shape.len(),
        };
        if !fits {
            fail!(
                Invalid,
                "its data is neither flat nor nested as its shape {shape:?}"
            );
        }
    }
}

fn token_length(text: &str) -> usize {
    let mut bytes = text.bytes();
    match bytes.next() {
        None => 0,
        Some(b'[' | b']' | b'{') => 1,
        Some(b'"') => {
            let mut is_escaped = false;
            let is_end = |byte| {
                let was_escaped = is_escaped;
                is_escaped = byte == b'\\' && !was_escaped;
                byte == b'"' && !was_escaped
            };
            bytes.position(is_end).map_or(text.len(), |at| at + 2)
        }
        Some(_) => {
            let is_end = |byte: u8| matches!(byte, b',' | b']') || byte.is_ascii_whitespace();
            bytes.position(is_end).map_or(text.len(), |at| at + 1)
        }
    }
}

fn append(datatype: Datatype, token: &str, raw: &mut Vec<u8>) -> Option<()> {
    let Datatype::Number(element_type) = datatype else {
        Datatype::write_string(serde_json::from_str::<String>(token).ok()?.as_bytes(), raw);
        return Some(());
    };
    match element_type {
        ElementType::Bool => raw.push(token.parse::<bool>().ok()?.into()),
        ElementType::F16 => raw.extend(f16::from_f64(float(token)?).to_le_bytes()),
        ElementType::Bf16 => raw.extend(bf16::from_f64(float(token)?).to_le_bytes()),
        ElementType::F32 => raw.extend(float::<f32>(token)?.to_le_bytes()),
        ElementType::F64 => raw.extend(float::<f64>(token)?.to_le_bytes()),
        ElementType::I8 => raw.extend(integer::<i8>(token)?.to_le_bytes()),
        ElementType::I16 => raw.extend(integer::<i16>(token)?.to_le_bytes()),
        ElementType::I32 => raw.extend(integer::<i32>(token)?.to_le_bytes()),
        ElementType::I64 => raw.extend(integer::<i64>(token)?.to_le_bytes()),
        ElementType::U8 => raw.push(integer(token)?),
        ElementType::U16 => raw.extend(integer::<u16>(token)?.to_le_bytes()),
        ElementType::U32 => raw.extend(integer::<u32>(token)?.to_le_bytes()),
        ElementType::U64 => raw.extend(integer::<u64>(token)?.to_le_bytes()),
        _ => return None,
    }
    Some(())
}

fn float<T: FromStr>(token: &str) -> Option<T> {
    match token {
        r#""NaN""# | r#""Infinity""# | r#""-Infinity""# => token.trim_matches('"').parse().ok(),
        _ => token.parse().ok(),
    }
}

/// Many clients write a whole number as `3.0`.
fn integer<T: FromStr>(token: &str) -> Option<T> {
    token.strip_suffix(".0").unwrap_or(token).parse().ok()
}

/// Writes a flat array. As in Triton, it may hold `NaN` and `Infinity`, which strict JSON lacks.
pub fn write(tensor: &Tensor, json: &mut Vec<u8>) {
    fn all<T>(items: impl Iterator<Item = T>, json: &mut Vec<u8>, write: fn(T, &mut Vec<u8>)) {
        json.push(b'[');
        for item in items {
            write(item, json);
            json.push(b',');
        }
        json.pop_if(|last| *last == b',');
        json.push(b']');
    }
    fn each<const N: usize, T>(tensor: &Tensor, read: fn([u8; N]) -> T) -> impl Iterator<Item = T> {
        tensor.as_bytes().as_chunks().0.iter().copied().map(read)
    }

    match tensor.element_type() {
        _ if let Some(strings) = tensor.strings() => all(strings, json, plain),
        ElementType::Bool => all(each(tensor, |[it]| it != 0), json, plain),
        ElementType::F16 => all(
            each(tensor, |it| f16::from_le_bytes(it).to_f32()),
            json,
            real,
        ),
        ElementType::Bf16 => all(
            each(tensor, |it| bf16::from_le_bytes(it).to_f32()),
            json,
            real,
        ),
        ElementType::F32 => all(each(tensor, f32::from_le_bytes), json, real),
        ElementType::F64 => all(each(tensor, f64::from_le_bytes), json, real),
        ElementType::I8 => all(each(tensor, i8::from_le_bytes), json, plain),
        ElementType::I16 => all(each(tensor, i16::from_le_bytes), json, plain),
        ElementType::I32 => all(each(tensor, i32::from_le_bytes), json, plain),
        ElementType::I64 => all(each(tensor, i64::from_le_bytes), json, plain),
        ElementType::U16 => all(each(tensor, u16::from_le_bytes), json, plain),
        ElementType::U32 => all(each(tensor, u32::from_le_bytes), json, plain),
        ElementType::U64 => all(each(tensor, u64::from_le_bytes), json, plain),
        _ => all(tensor.as_bytes().iter(), json, plain),
    }
}

fn plain(item: impl Serialize, json: &mut Vec<u8>) {
    serde_json::to_writer(json, &item).expect("a vector takes any number or string");
}

fn real(number: impl Serialize + Into<f64> + Copy, json: &mut Vec<u8>) {
    match number.into() {
        f64::INFINITY => json.extend(b"Infinity"),
        f64::NEG_INFINITY => json.extend(b"-Infinity"),
        wide if wide.is_nan() => json.extend(b"NaN"),
        _ => plain(number, json),
    }
}
