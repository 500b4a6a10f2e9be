//! The protocol's types of element, and the raw form of a tensor.

use microtome::convert::{bf16, f16};
use microtome::{ElementType, Tensor};

use crate::failure::{Result, fail};

#[derive(Clone, Copy, PartialEq)]
pub enum Datatype {
    Number(ElementType),
    String,
}

/// Each with its name in the protocol, in the order of Triton's `DataType`, which starts at 1.
const ALL: [(Datatype, &str); 14] = [
    (Datatype::Number(ElementType::Bool), "BOOL"),
    (Datatype::Number(ElementType::U8), "UINT8"),
    (Datatype::Number(ElementType::U16), "UINT16"),
    (Datatype::Number(ElementType::U32), "UINT32"),
    (Datatype::Number(ElementType::U64), "UINT64"),
    (Datatype::Number(ElementType::I8), "INT8"),
    (Datatype::Number(ElementType::I16), "INT16"),
    (Datatype::Number(ElementType::I32), "INT32"),
    (Datatype::Number(ElementType::I64), "INT64"),
    (Datatype::Number(ElementType::F16), "FP16"),
    (Datatype::Number(ElementType::F32), "FP32"),
    (Datatype::Number(ElementType::F64), "FP64"),
    (Datatype::String, "BYTES"),
    (Datatype::Number(ElementType::Bf16), "BF16"),
];

impl Datatype {
    /// `None` if the protocol has no such type.
    pub fn of(element_type: ElementType) -> Option<Self> {
        Some(Self::Number(element_type)).filter(|&it| ALL.iter().any(|(known, _)| *known == it))
    }

    pub fn named(name: &str) -> Option<Self> {
        ALL.into_iter()
            .find_map(|(it, own)| (own == name).then_some(it))
    }

    pub fn name(self) -> &'static str {
        (ALL.into_iter().find(|(it, _)| *it == self)).map_or("INVALID", |(_, name)| name)
    }

    /// Its number in a model's configuration.
    pub fn config_number(self) -> i32 {
        ((1..).zip(ALL).find(|(_, (it, _))| *it == self)).map_or(0, |(number, _)| number)
    }

    /// Its name in a model's configuration.
    pub fn config_name(self) -> String {
        match self {
            Self::String => "TYPE_STRING".to_owned(),
            Self::Number(_) => format!("TYPE_{}", self.name()),
        }
    }

    pub fn from_config_number(number: i32) -> Option<Self> {
        ALL.into_iter()
            .map(|(it, _)| it)
            .find(|it| it.config_number() == number)
    }

    pub fn read_raw(self, shape: &[usize], mut bytes: &[u8]) -> Result<Tensor> {
        if let Self::Number(element_type) = self {
            if element_type == ElementType::Bool && bytes.iter().any(|&byte| byte > 1) {
                fail!(Invalid, "it has a byte that is neither 0 nor 1");
            }
            return Ok(Tensor::from_bytes(element_type, shape, bytes)?);
        }

        let mut strings = Vec::new();
        while !bytes.is_empty() {
            let split = (bytes.split_first_chunk()).and_then(|(length, rest)| {
                rest.split_at_checked(u32::from_le_bytes(*length) as usize)
            });
            let Some((string, rest)) = split else {
                fail!(Invalid, "its string {} is cut short", strings.len());
            };
            let Ok(string) = str::from_utf8(string) else {
                fail!(Invalid, "its string {} is not UTF-8", strings.len());
            };
            strings.push(string);
            bytes = rest;
        }
        Ok(Tensor::from_strings(shape, strings)?)
    }

    pub fn write_raw(tensor: &Tensor, raw: &mut Vec<u8>) {
        match tensor.strings() {
            Some(strings) => strings.for_each(|it| Self::write_string(it.as_bytes(), raw)),
            None => raw.extend_from_slice(tensor.as_bytes()),
        }
    }

    pub fn write_string(string: &[u8], raw: &mut Vec<u8>) {
        raw.extend(
            u32::try_from(string.len())
                .unwrap_or(u32::MAX)
                .to_le_bytes(),
        );
        raw.extend_from_slice(string);
    }

    /// A tensor's elements as floats, if they are numbers. Large integers are rounded.
    pub fn floats(tensor: &Tensor) -> Option<Vec<f64>> {
        fn all<const N: usize>(tensor: &Tensor, read: impl Fn([u8; N]) -> f64) -> Vec<f64> {
            tensor
                .as_bytes()
                .as_chunks()
                .0
                .iter()
                .copied()
                .map(read)
                .collect()
        }
        Some(match tensor.element_type() {
            _ if tensor.strings().is_some() => return None,
            ElementType::F16 => all(tensor, |it| f16::from_le_bytes(it).into()),
            ElementType::Bf16 => all(tensor, |it| bf16::from_le_bytes(it).into()),
            ElementType::F32 => all(tensor, |it| f32::from_le_bytes(it).into()),
            ElementType::F64 => all(tensor, f64::from_le_bytes),
            ElementType::I8 => all(tensor, |it| i8::from_le_bytes(it).into()),
            ElementType::I16 => all(tensor, |it| i16::from_le_bytes(it).into()),
            ElementType::I32 => all(tensor, |it| i32::from_le_bytes(it).into()),
            ElementType::I64 => all(tensor, |it| i64::from_le_bytes(it) as f64),
            ElementType::U8 => all(tensor, |[it]| it.into()),
            ElementType::U16 => all(tensor, |it| u16::from_le_bytes(it).into()),
            ElementType::U32 => all(tensor, |it| u32::from_le_bytes(it).into()),
            ElementType::U64 => all(tensor, |it| u64::from_le_bytes(it) as f64),
            _ => return None,
        })
    }
}
