//! The fields that we use of `inference.GRPCInferenceService`, other than the descriptions.

use std::collections::BTreeMap;

use bytes::Bytes;
use prost::{Message, Oneof};

pub type Parameters = BTreeMap<String, Parameter>;

/// The request for a model's readiness, metadata, configuration or statistics.
#[derive(Message)]
pub struct ModelRequest {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(string, tag = 2)]
    pub version: String,
}

/// The answer to each question of health.
#[derive(Message)]
pub struct Verdict {
    #[prost(bool, tag = 1)]
    pub is_so: bool,
}

#[derive(Message)]
pub struct ConfigResponse {
    #[prost(message, required, tag = 1)]
    pub config: crate::inference::descriptions::ModelConfig,
}

#[derive(Message)]
pub struct IndexRequest {
    #[prost(bool, tag = 2)]
    pub ready: bool,
}

#[derive(Message)]
pub struct IndexResponse {
    #[prost(message, repeated, tag = 1)]
    pub models: Vec<crate::inference::descriptions::IndexEntry>,
}

/// The request both to load and to unload.
#[derive(Message)]
pub struct LoadRequest {
    #[prost(string, tag = 2)]
    pub model_name: String,
    #[prost(btree_map = "string, message", tag = 3)]
    pub parameters: BTreeMap<String, ()>,
}

#[derive(Message)]
pub struct InferRequest {
    #[prost(string, tag = 1)]
    pub model_name: String,
    #[prost(string, tag = 2)]
    pub model_version: String,
    #[prost(string, tag = 3)]
    pub id: String,
    #[prost(btree_map = "string, message", tag = 4)]
    pub parameters: Parameters,
    /// Each is a [`Tensor`], which is decoded only once they have been counted.
    #[prost(bytes = "bytes", repeated, tag = 5)]
    pub inputs: Vec<Bytes>,
    /// Each is a [`RequestedOutput`], in the same way.
    #[prost(bytes = "bytes", repeated, tag = 6)]
    pub outputs: Vec<Bytes>,
    #[prost(bytes = "bytes", repeated, tag = 7)]
    pub raw_input_contents: Vec<Bytes>,
}

/// An input, or an output.
#[derive(Message)]
pub struct Tensor {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(string, tag = 2)]
    pub datatype: String,
    #[prost(int64, repeated, tag = 3)]
    pub shape: Vec<i64>,
    #[prost(btree_map = "string, message", tag = 4)]
    pub parameters: Parameters,
    #[prost(message, optional, tag = 5)]
    pub contents: Option<Contents>,
}

#[derive(Message)]
pub struct Contents {
    #[prost(bool, repeated, tag = 1)]
    pub bools: Vec<bool>,
    #[prost(int32, repeated, tag = 2)]
    pub ints: Vec<i32>,
    #[prost(int64, repeated, tag = 3)]
    pub longs: Vec<i64>,
    #[prost(uint32, repeated, tag = 4)]
    pub unsigned_ints: Vec<u32>,
    #[prost(uint64, repeated, tag = 5)]
    pub unsigned_longs: Vec<u64>,
    #[prost(float, repeated, tag = 6)]
    pub floats: Vec<f32>,
    #[prost(double, repeated, tag = 7)]
    pub doubles: Vec<f64>,
    #[prost(bytes = "bytes", repeated, tag = 8)]
    pub strings: Vec<Bytes>,
}

#[derive(Message)]
pub struct RequestedOutput {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(btree_map = "string, message", tag = 2)]
    pub parameters: Parameters,
}

#[derive(PartialEq, Message)]
pub struct Parameter {
    #[prost(oneof = "Value", tags = "1, 2, 3, 5")]
    pub value: Option<Value>,
}

#[derive(PartialEq, Oneof)]
pub enum Value {
    #[prost(bool, tag = 1)]
    Bool(bool),
    #[prost(int64, tag = 2)]
    Signed(i64),
    #[prost(string, tag = 3)]
    Text(String),
    #[prost(uint64, tag = 5)]
    Unsigned(u64),
}

#[derive(Message)]
pub struct InferResponse {
    #[prost(string, tag = 1)]
    pub model_name: String,
    #[prost(string, tag = 2)]
    pub model_version: String,
    #[prost(string, tag = 3)]
    pub id: String,
    #[prost(btree_map = "string, message", tag = 4)]
    pub parameters: Parameters,
    #[prost(message, repeated, tag = 5)]
    pub outputs: Vec<Tensor>,
    #[prost(bytes = "vec", repeated, tag = 6)]
    pub raw_output_contents: Vec<Vec<u8>>,
}

#[derive(Message)]
pub struct StreamResponse {
    #[prost(string, tag = 1)]
    pub error_message: String,
    #[prost(message, required, tag = 2)]
    pub infer_response: InferResponse,
}
