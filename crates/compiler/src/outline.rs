//! What a client learns from a model's file before a device sees it.

use prost::Message;

use crate::error::Result;
use crate::ir::Constant;
use crate::onnx::{File, proto, tensor};
use crate::operators::catalogue;
use crate::program::{self, Program};
use crate::{Budget, ImportOptions, Port};

/// A model that has been read, and not compiled.
pub struct Outline {
    program: Program,
    weights: Vec<Constant>,
}

impl Outline {
    /// Whether a self-contained file declares an input or an output of strings. It reads no weight.
    pub fn has_strings(file: &[u8]) -> bool {
        let ports = proto::ModelPorts::decode(file).ok();
        let ports = ports.and_then(|model| model.graph).unwrap_or_default();
        let types = (ports.inputs.into_iter().chain(ports.outputs))
            .filter_map(|port| port.value_type?.tensor);
        { types }.any(|declared| declared.element_type == tensor::STRING)
    }

    /// Reads a self-contained file.
    pub fn read(file: &[u8], budget: &Budget) -> Result<Self> {
        let (program, weights) = program::read(
            File::Borrowed(file),
            catalogue,
            ImportOptions::default(),
            budget,
        )?;
        Ok(Self { program, weights })
    }

    /// The inputs as they are declared. One of strings takes their `I64` codes.
    pub fn inputs(&self) -> Vec<Port> {
        let inputs = self.program.inputs.iter();
        inputs.map(|input| input.port(&self.weights)).collect()
    }

    /// The names of the outputs.
    pub fn output_names(&self) -> Vec<String> {
        let outputs = self.program.outputs.iter();
        outputs.map(|output| output.name.clone()).collect()
    }

    /// The names of the inputs and outputs that hold strings.
    pub fn string_ports(&self) -> Vec<String> {
        let ports = self.program.inputs.iter().chain(&self.program.outputs);
        let ports = ports.filter(|port| port.is_text);
        ports.map(|port| port.name.clone()).collect()
    }

    /// Every string that the model knows, each at the position of its code.
    pub fn strings(&self) -> Vec<&[u8]> {
        self.program.vocabulary.strings()
    }
}
