//! Decodes a file within a budget.

pub mod columns;
mod lift;
pub mod tensor;

use microtome_onnx::check;
pub use microtome_onnx::proto;
pub use microtome_onnx::scan::MAX_DEPTH;
use microtome_onnx::scan::{self, Footprint};
use microtome_onnx::strings::Table;
use prost::Message;

use crate::error::{Error, Result};
use crate::{Budget, Charge};

pub use lift::{File, Lifted};

/// A decoded file, with the charge that pays for it.
pub struct Decoded {
    pub graph: proto::Graph,
    /// The raw data of the large initializers, which have none in the graph.
    pub lifted: Lifted,
    pub opsets: Vec<proto::Opset>,
    pub functions: Vec<proto::Function>,
    pub strings: Table,
    pub footprint: Footprint,
    pub charge: Charge,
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

    let mut charge = budget.charge_heap(footprint.kept + footprint.passing, "parsing the model")?;
    let model = proto::Model::decode(file.bytes()).map_err(microtome_onnx::Error::from)?;
    let strings = Table::of::<Error>(file.bytes(), |text| {
        let bytes = Table::ENTRY_BYTES + text.len();
        footprint.passing += bytes;
        Ok(charge.grow(bytes, "the model's strings")?)
    })?;
    Ok(Decoded {
        strings,
        graph: model.graph.unwrap_or_default(),
        lifted,
        opsets: model.opsets,
        functions: model.functions,
        footprint,
        charge,
    })
}
