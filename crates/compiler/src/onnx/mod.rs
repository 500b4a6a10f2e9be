//! The ONNX file format: from bytes to messages and tensors, within a budget.

pub mod columns;
mod diagnose;
mod lift;
pub mod proto;
mod scan;
pub mod skeleton;
pub mod tensor;
pub mod wire;

use prost::Message;

use crate::error::{Error, ErrorKind, Result};
use crate::{Budget, Charge};

pub use lift::{File, Lifted};
pub use scan::{Footprint, MOST_DEPTH};

/// A decoded file, with the charge that pays for it.
pub struct Decoded {
    pub graph: proto::Graph,
    /// The raw data of the large initializers, which have none in the graph.
    pub lifted: Lifted,
    pub opsets: Vec<proto::Opset>,
    pub functions: Vec<proto::Function>,
    pub footprint: Footprint,
    pub charge: Charge,
}

/// Checks that `bytes` have the form of an ONNX model, and says what they are if not.
pub fn check(bytes: &[u8]) -> Result<Footprint> {
    scan::measure(bytes).map_err(|flaw| diagnose::explain(bytes, flaw))
}

/// A message that the importer may copy.
pub trait Part: Message {
    const KIND: scan::Message;
}

impl Part for proto::Function {
    const KIND: scan::Message = scan::Message::Function;
}

impl Part for proto::Attribute {
    const KIND: scan::Message = scan::Message::Attribute;
}

/// Pays for a clone of a part of a file that has been checked.
pub fn charge_copy<P: Part>(part: &P, charge: &mut Charge) -> Result<()> {
    const PURPOSE: &str = "inlining a function";
    let length = part.encoded_len();
    charge.grow(length, PURPOSE)?;
    let bytes = scan::measure_part(P::KIND, &part.encode_to_vec());
    charge.shrink(length);
    Ok(charge.grow(bytes.unwrap_or(usize::MAX), PURPOSE)?)
}

pub fn decode(mut file: File, budget: &Budget) -> Result<Decoded> {
    let mut footprint = check(file.bytes())?;
    let lifted = file.lift_weights(budget)?;
    let narrowed = columns::narrow(file.bytes(), budget)?;
    let has_changed = narrowed.is_some() || !lifted.is_empty();
    if let Some(narrowed) = narrowed {
        file = File::Owned(narrowed);
    }
    if has_changed {
        footprint = check(file.bytes())?;
    }

    let charge = budget.charge_heap(footprint.kept + footprint.passing, "parsing the model")?;
    let model = proto::Model::decode(file.bytes()).map_err(|error| {
        Error::new(
            ErrorKind::InvalidModel,
            format!("the ONNX file is damaged: {error}"),
        )
    })?;
    Ok(Decoded {
        graph: model.graph.unwrap_or_default(),
        lifted,
        opsets: model.opsets,
        functions: model.functions,
        footprint,
        charge,
    })
}
