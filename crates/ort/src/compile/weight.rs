//! A tensor of ORT's as an initializer of an ONNX file.

use microtome_onnx::proto::{self, field};
use microtome_onnx::tensor::STRING;
use microtome_onnx::wire;
use prost::Message;
use xxhash_rust::xxh3::Xxh3Default;

use crate::boundary::{Result, Value};

pub struct Weight<'a> {
    /// All of the tensor but for `bytes`.
    header: proto::Tensor,
    /// Its numbers, which stay in ORT's memory.
    bytes: &'a [u8],
}

/// Tells whether two weights are equal, without a copy of either.
#[derive(Clone, Copy, PartialEq)]
pub struct Digest(u128);

impl<'a> Weight<'a> {
    pub fn new(name: &str, value: &Value<'a>) -> Result<Self> {
        let (string_data, bytes) = match value.element_type {
            STRING => (value.strings()?, &[][..]),
            _ => (Vec::new(), value.bytes()?),
        };
        let header = proto::Tensor {
            name: name.to_owned(),
            data_type: value.element_type,
            dimensions: value.shape.to_vec(),
            string_data,
            ..Default::default()
        };
        Ok(Self { header, bytes })
    }

    pub fn digest(&self) -> Digest {
        let mut hasher = Xxh3Default::new();
        hasher.update(&self.header.encode_to_vec());
        hasher.update(self.bytes);
        Digest(hasher.digest128())
    }

    /// The whole message, with a copy of the bytes.
    pub fn into_proto(self) -> proto::Tensor {
        proto::Tensor {
            raw_data: self.bytes.to_vec().into(),
            ..self.header
        }
    }

    /// What adds it to a file that it is appended to, in two pieces so that its bytes are copied only
    /// once. The first opens the model's graph again, which protobuf merges with the earlier one.
    pub fn appendix(&self) -> (Vec<u8>, &'a [u8]) {
        let mut prefix = self.header.encode_to_vec();
        if !self.bytes.is_empty() {
            prefix.extend(wire::prefix(field::tensor::RAW_DATA, self.bytes.len()));
        }
        for number in [field::graph::INITIALIZER, field::model::GRAPH] {
            prefix = [
                wire::prefix(number, prefix.len() + self.bytes.len()),
                prefix,
            ]
            .concat();
        }
        (prefix, self.bytes)
    }
}
