//! One of ORT's graphs as plain data. Only the bytes of its weights stay in ORT's memory.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use microtome::ElementType;
use microtome_onnx::proto::{self, ValueInfo};
use microtome_onnx::tensor::STRING;
use ort_sys::OrtNode;

use super::weight::Weight;

pub struct Graph<'a> {
    pub name: String,
    /// The model's file, unless ORT was given its bytes.
    pub path: Option<PathBuf>,
    pub opsets: Vec<proto::Opset>,
    /// Each comes after those that it reads from.
    pub nodes: Vec<Node>,
    /// Every value that a node reads or gives, by name.
    pub values: HashMap<String, ValueInfo>,
    pub weights: HashMap<String, Weight<'a>>,
    /// The weights that are also inputs of the graph, so that a caller may give other values.
    pub defaults: HashSet<String>,
    pub outputs: HashSet<String>,
    /// Whether it is a branch or the body of a node that the device could run whole.
    pub is_inside_control_flow: bool,
}

pub struct Node {
    pub raw: *const OrtNode,
    /// Its inputs, and the values of this graph that its subgraphs read.
    pub reads: Vec<String>,
    pub gives: Vec<String>,
    /// The node as a file has it, or `None` if it is not free for this provider or cannot be written.
    pub proto: Option<proto::Node>,
}

impl Graph<'_> {
    /// Whether a value can pass between ORT and the device: a tensor of strings or of whole bytes.
    pub fn can_cross(&self, value: &str) -> bool {
        let code = self.values[value].element_type();
        code == STRING || ElementType::from_onnx(code).is_some_and(|it| !it.is_sub_byte())
    }

    pub fn is_constant(&self, value: &str) -> bool {
        self.weights.contains_key(value) && !self.defaults.contains(value)
    }
}
