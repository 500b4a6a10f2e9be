//! The ONNX messages, with only the fields that we read. Decoding skips the rest.
//!
//! A graph can contain graphs, so a file's depth is checked before it is decoded.
#![allow(missing_docs, reason = "onnx.proto documents them")]

use prost::Message;

use microtome_convert::ElementType;

use crate::{Result, ensure};

/// The numbers of the fields that are also read without decoding.
pub mod field {
    pub mod model {
        pub const IR_VERSION: u32 = 1;
        pub const GRAPH: u32 = 7;
        pub const FUNCTION: u32 = 25;
    }

    pub mod function {
        pub const NAME: u32 = 1;
        pub const NODE: u32 = 7;
        pub const DEFAULT: u32 = 11;
    }

    pub mod graph {
        pub const NODE: u32 = 1;
        pub const INITIALIZER: u32 = 5;
        pub const INPUT: u32 = 11;
        pub const OUTPUT: u32 = 12;
    }

    pub mod node {
        pub const INPUT: u32 = 1;
        pub const OUTPUT: u32 = 2;
        pub const OPERATOR: u32 = 4;
        pub const ATTRIBUTE: u32 = 5;
        pub const DOMAIN: u32 = 7;
    }

    pub mod attribute {
        pub const NAME: u32 = 1;
        pub const STRING: u32 = 4;
        pub const TENSOR: u32 = 5;
        pub const GRAPH: u32 = 6;
        pub const FLOATS: u32 = 7;
        pub const INTS: u32 = 8;
        pub const STRINGS: u32 = 9;
        pub const KIND: u32 = 20;
    }

    pub mod tensor {
        pub const STRING_DATA: u32 = 6;
        pub const NAME: u32 = 8;
        pub const RAW_DATA: u32 = 9;
        pub const DATA_LOCATION: u32 = 14;
    }
}

#[derive(Clone, PartialEq, Message)]
pub struct Model {
    #[prost(int64, tag = "1")]
    pub ir_version: i64,
    #[prost(message, optional, tag = "7")]
    pub graph: Option<Graph>,
    #[prost(message, repeated, tag = "8")]
    pub opsets: Vec<Opset>,
    #[prost(message, repeated, tag = "25")]
    pub functions: Vec<Function>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Opset {
    #[prost(string, tag = "1")]
    pub domain: String,
    #[prost(int64, tag = "2")]
    pub version: i64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Function {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, repeated, tag = "4")]
    pub inputs: Vec<String>,
    #[prost(string, repeated, tag = "5")]
    pub outputs: Vec<String>,
    #[prost(message, repeated, tag = "7")]
    pub nodes: Vec<Node>,
    #[prost(message, repeated, tag = "9")]
    pub opsets: Vec<Opset>,
    #[prost(string, tag = "10")]
    pub domain: String,
    #[prost(message, repeated, tag = "11")]
    pub defaults: Vec<Attribute>,
    #[prost(string, tag = "13")]
    pub overload: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct Graph {
    #[prost(message, repeated, tag = "1")]
    pub nodes: Vec<Node>,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(message, repeated, tag = "5")]
    pub initializers: Vec<Tensor>,
    #[prost(message, repeated, tag = "11")]
    pub inputs: Vec<ValueInfo>,
    #[prost(message, repeated, tag = "12")]
    pub outputs: Vec<ValueInfo>,
    #[prost(message, repeated, tag = "15")]
    pub sparse_initializers: Vec<Opaque>,
}

impl Graph {
    pub fn check_dense(&self) -> Result<()> {
        ensure!(
            self.sparse_initializers.is_empty(),
            Unsupported,
            "sparse weights are not supported"
        );
        Ok(())
    }
}

/// A message whose presence is all that matters.
#[derive(Clone, PartialEq, Message)]
pub struct Opaque {}

#[derive(Clone, PartialEq, Message)]
pub struct Node {
    #[prost(string, repeated, tag = "1")]
    pub inputs: Vec<String>,
    #[prost(string, repeated, tag = "2")]
    pub outputs: Vec<String>,
    #[prost(string, tag = "3")]
    pub name: String,
    #[prost(string, tag = "4")]
    pub operator: String,
    #[prost(message, repeated, tag = "5")]
    pub attributes: Vec<Attribute>,
    #[prost(string, tag = "7")]
    pub domain: String,
    #[prost(string, tag = "8")]
    pub overload: String,
}

impl Node {
    /// A `Constant` that gives the tensor under its own name.
    pub fn constant(tensor: Tensor) -> Self {
        Self {
            outputs: vec![tensor.name.clone()],
            operator: "Constant".to_owned(),
            attributes: vec![Attribute {
                name: "value".to_owned(),
                tensor: Some(Box::new(tensor)),
                ..Default::default()
            }],
            ..Default::default()
        }
    }

    /// Its name or, failing that, its first output's.
    pub fn label(&self) -> &str {
        let mut names = std::iter::once(&self.name).chain(&self.outputs);
        names.find(|name| !name.is_empty()).map_or("", |name| name)
    }
}

#[derive(Clone, PartialEq, Message)]
pub struct Attribute {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(float, optional, tag = "2")]
    pub float: Option<f32>,
    #[prost(int64, optional, tag = "3")]
    pub int: Option<i64>,
    #[prost(bytes = "vec", optional, tag = "4")]
    pub string: Option<Vec<u8>>,
    #[prost(message, optional, boxed, tag = "5")]
    pub tensor: Option<Box<Tensor>>,
    #[prost(message, optional, boxed, tag = "6")]
    pub graph: Option<Box<Graph>>,
    #[prost(float, repeated, tag = "7")]
    pub floats: Vec<f32>,
    #[prost(int64, repeated, tag = "8")]
    pub ints: Vec<i64>,
    #[prost(bytes = "vec", repeated, tag = "9")]
    pub strings: Vec<Vec<u8>>,
    #[prost(int32, tag = "20")]
    pub kind: i32,
    /// In a function, the attribute of the call that gives this one its value.
    #[prost(string, tag = "21")]
    pub reference: String,
}

/// The values of [`Attribute::kind`].
pub mod kind {
    pub const FLOAT: i32 = 1;
    pub const INT: i32 = 2;
    pub const STRING: i32 = 3;
    pub const TENSOR: i32 = 4;
    pub const GRAPH: i32 = 5;
    pub const FLOATS: i32 = 6;
    pub const INTS: i32 = 7;
    pub const STRINGS: i32 = 8;
}

#[derive(Clone, PartialEq, Message)]
pub struct Tensor {
    #[prost(int64, repeated, tag = "1")]
    pub dimensions: Vec<i64>,
    #[prost(int32, tag = "2")]
    pub data_type: i32,
    #[prost(float, repeated, tag = "4")]
    pub float_data: Vec<f32>,
    #[prost(int32, repeated, tag = "5")]
    pub int32_data: Vec<i32>,
    #[prost(bytes = "vec", repeated, tag = "6")]
    pub string_data: Vec<Vec<u8>>,
    #[prost(int64, repeated, tag = "7")]
    pub int64_data: Vec<i64>,
    #[prost(string, tag = "8")]
    pub name: String,
    #[prost(bytes = "bytes", tag = "9")]
    pub raw_data: prost::bytes::Bytes,
    #[prost(double, repeated, tag = "10")]
    pub double_data: Vec<f64>,
    #[prost(uint64, repeated, tag = "11")]
    pub uint64_data: Vec<u64>,
    #[prost(message, repeated, tag = "13")]
    pub external_data: Vec<Entry>,
    /// In ONNX an enumeration, in which 1 is external.
    #[prost(bool, tag = "14")]
    pub external: bool,
}

impl Tensor {
    pub fn raw(name: &str, element_type: ElementType, shape: &[usize], bytes: &[u8]) -> Self {
        Self {
            name: name.to_owned(),
            dimensions: (shape.iter().map(|&length| length as i64)).collect(),
            data_type: element_type.to_onnx(),
            raw_data: bytes.to_vec().into(),
            ..Default::default()
        }
    }
}

#[derive(Clone, PartialEq, Message)]
pub struct Entry {
    #[prost(string, tag = "1")]
    pub key: String,
    #[prost(string, tag = "2")]
    pub value: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct ValueInfo {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(message, optional, tag = "2")]
    pub value_type: Option<Type>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Type {
    #[prost(message, optional, tag = "1")]
    pub tensor: Option<TensorType>,
}

/// A [`ValueInfo`] as a map, which only a client takes.
#[derive(Clone, PartialEq, Message)]
pub struct MapInfo {
    #[prost(message, optional, tag = "2")]
    pub value_type: Option<TypeOfMap>,
}

#[derive(Clone, PartialEq, Message)]
pub struct TypeOfMap {
    #[prost(message, optional, tag = "5")]
    pub map: Option<MapType>,
}

#[derive(Clone, PartialEq, Message)]
pub struct MapType {
    #[prost(int32, tag = "1")]
    pub key_type: i32,
    #[prost(message, optional, tag = "2")]
    pub values: Option<Type>,
}

#[derive(Clone, PartialEq, Message)]
pub struct TensorType {
    #[prost(int32, tag = "1")]
    pub element_type: i32,
    #[prost(message, optional, tag = "2")]
    pub shape: Option<Shape>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Shape {
    #[prost(message, repeated, tag = "1")]
    pub dimensions: Vec<Dimension>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Dimension {
    #[prost(int64, optional, tag = "1")]
    pub length: Option<i64>,
    #[prost(string, optional, tag = "2")]
    pub name: Option<String>,
}
