//! Writes a set of nodes as an ONNX file, and loads it on the device.

use std::ops::Range;

use microtome::{ModelSource, Session};
use microtome_onnx::proto::{self, ValueInfo, field};
use microtome_onnx::wire;
use prost::Message;

use super::graph::{Graph, Weight};
use super::partition::Boundary;

/// The first version in which a weight need not be an input, and one that is an input is a default.
const IR_VERSION: i64 = 4;

/// A part of a graph that the device has loaded.
pub struct Part {
    pub file: PartFile,
    pub session: Session,
}

/// A part of a graph as a model of its own.
pub struct PartFile {
    pub source: ModelSource,
    /// Those that have a default too.
    pub inputs: Vec<Input>,
    pub outputs: Vec<String>,
}

pub struct Input {
    pub name: String,
    pub default: Option<DefaultValue>,
}

/// The value of an input for which the caller gives none. The device takes it as a weight.
pub struct DefaultValue {
    pub shape: Vec<i64>,
    /// Where its elements lie in the file.
    pub bytes: Range<usize>,
}

impl PartFile {
    pub fn write(graph: &Graph<'_>, nodes: &[usize], boundary: &Boundary<'_>) -> Self {
        let is_input = |name: &&&str| !graph.is_constant(name);
        let output = |&name: &&str| ValueInfo::new(name, graph.values[name].element_type(), None);
        let model = proto::Model {
            ir_version: IR_VERSION,
            opsets: graph.opsets.clone(),
            graph: Some(proto::Graph {
                name: graph.name.clone(),
                nodes: nodes
                    .iter()
                    .filter_map(|&index| graph.nodes[index].proto.clone())
                    .collect(),
                inputs: boundary
                    .inputs
                    .iter()
                    .filter(is_input)
                    .map(|&name| graph.values[name].clone())
                    .collect(),
                outputs: boundary.outputs.iter().map(output).collect(),
                ..Default::default()
            }),
            functions: Vec::new(),
        };

        let mut file = model.encode_to_vec();
        let weights = boundary
            .inputs
            .iter()
            .filter_map(|&name| graph.weights.get(name));
        file.reserve_exact(
            weights
                .map(|weight| prefix(weight).len() + weight.bytes.len())
                .sum(),
        );
        let mut inputs = Vec::new();
        for &name in &boundary.inputs {
            let default = graph.weights.get(name).map(|weight| {
                file.extend(prefix(weight));
                file.extend(weight.bytes);
                let bytes = file.len() - weight.bytes.len()..file.len();
                DefaultValue {
                    shape: weight.header.dimensions.clone(),
                    bytes,
                }
            });
            if !graph.is_constant(name) {
                inputs.push(Input {
                    name: name.to_owned(),
                    default,
                });
            }
        }

        let source = ModelSource::from_bytes(file);
        Self {
            source: match &graph.path {
                Some(path) => source.named_after(path),
                None => source,
            },
            inputs,
            outputs: boundary
                .outputs
                .iter()
                .map(|&name| name.to_owned())
                .collect(),
        }
    }
}

/// What comes before a weight's bytes when it is added to the end of a file, so that they are copied
/// only once. It opens the model's graph again, which protobuf merges with the first.
fn prefix(weight: &Weight<'_>) -> Vec<u8> {
    let mut prefix = weight.header.encode_to_vec();
    if !weight.bytes.is_empty() {
        prefix.extend(wire::prefix(field::tensor::RAW_DATA, weight.bytes.len()));
    }
    for number in [field::graph::INITIALIZER, field::model::GRAPH] {
        prefix = [
            wire::prefix(number, prefix.len() + weight.bytes.len()),
            prefix,
        ]
        .concat();
    }
    prefix
}
