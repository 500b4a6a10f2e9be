//! A set of nodes as an ONNX model of its own.

use std::path::PathBuf;

use microtome::{ModelSource, Session};
use microtome_onnx::proto::{self, ValueInfo};
use prost::Message;

use super::graph::Graph;
use super::partition::Boundary;
use super::weight::{Digest, Weight};
use crate::boundary::{Failure, Result};

/// The first version in which a weight need not be an input, and one that is an input is a default.
const IR_VERSION: i64 = 4;

/// A part of a graph. It holds no weights: ORT keeps those, and passes them to each run.
pub struct Part {
    /// The ONNX file without its weights.
    skeleton: Vec<u8>,
    path: Option<PathBuf>,
    /// All that the fused node is given, weights too.
    pub inputs: Vec<Input>,
    pub outputs: Vec<String>,
}

pub struct Input {
    pub name: String,
    /// Whether it is a weight that no caller can replace.
    pub is_constant: bool,
}

/// A part on its device.
pub struct Loaded {
    pub session: Session,
    /// For each of the part's inputs, the value that the device holds as a weight, if any.
    pub digests: Vec<Option<Digest>>,
}

impl Part {
    pub fn new(graph: &Graph<'_>, nodes: &[usize], boundary: &Boundary<'_>) -> Self {
        let input = |&name: &&str| Input {
            name: name.to_owned(),
            is_constant: graph.is_constant(name),
        };
        let inputs = Vec::from_iter(boundary.inputs.iter().map(input));
        let declared = inputs.iter().filter(|input| !input.is_constant);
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
                inputs: declared
                    .map(|input| graph.values[&input.name].clone())
                    .collect(),
                outputs: boundary.outputs.iter().map(output).collect(),
                ..Default::default()
            }),
            functions: Vec::new(),
        };
        Self {
            skeleton: model.encode_to_vec(),
            path: graph.path.clone(),
            inputs,
            outputs: boundary
                .outputs
                .iter()
                .map(|&name| name.to_owned())
                .collect(),
        }
    }

    /// The file with these weights, which must include every constant.
    pub fn source<'a>(&self, weights: impl Iterator<Item = &'a Weight<'a>>) -> Result<ModelSource> {
        let pieces = Vec::from_iter(weights.map(Weight::appendix));
        let added: usize = pieces
            .iter()
            .map(|(prefix, bytes)| prefix.len() + bytes.len())
            .sum();
        let mut file = self.skeleton.clone();
        file.try_reserve_exact(added).map_err(|_| {
            Failure::new(format!("there is no memory for {added} bytes of weights"))
        })?;
        for (prefix, bytes) in pieces {
            file.extend(prefix);
            file.extend(bytes);
        }

        let source = ModelSource::from_bytes(file);
        Ok(match &self.path {
            Some(path) => source.named_after(path),
            None => source,
        })
    }
}
