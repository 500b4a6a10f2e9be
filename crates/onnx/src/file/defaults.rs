//! Inputs that have an initializer, which is their value unless the caller gives another.

use std::collections::HashSet;

use prost::Message;

use crate::proto::{ValueInfo, field};
use crate::{Result, wire};

/// Before this version of the format, every weight had to be listed as an input.
const FIRST_IR_VERSION_WITH_DEFAULTS: u8 = 4;

/// The inputs of a model that have an initializer.
pub fn inputs_with_defaults(bytes: &[u8]) -> Result<Vec<ValueInfo>> {
    let mut fields = wire::fields(bytes).map_while(Result::ok);
    let version = fields.find(|it| it.number == field::model::IR_VERSION);
    if version.is_some_and(|it| it.payload < &[FIRST_IR_VERSION_WITH_DEFAULTS][..]) {
        return Ok(Vec::new());
    }
    let initializers = wire::in_graph(bytes, field::graph::INITIALIZER);
    let weights: HashSet<_> = initializers.flat_map(names).collect();
    let inputs = wire::in_graph(bytes, field::graph::INPUT).map(ValueInfo::decode);
    let mut inputs = inputs.collect::<Result<Vec<_>, _>>()?;
    inputs.retain(|input| weights.contains(input.name.as_bytes()));
    Ok(inputs)
}

/// The file without the initializers of these inputs. All else stays byte for byte.
pub fn without_defaults(bytes: &[u8], inputs: &[&str]) -> Result<Vec<u8>> {
    let inputs: HashSet<_> = inputs.iter().map(|name| name.as_bytes()).collect();
    wire::rewrite(bytes, field::model::GRAPH, |graph| {
        let mut kept = Vec::new();
        kept.try_reserve(graph.len())?;
        for field in wire::fields(graph) {
            let field = field?;
            let is_default = field.number == field::graph::INITIALIZER
                && names(field.payload).any(|name| inputs.contains(name));
            if !is_default {
                kept.extend(field.encoded);
            }
        }
        Ok(kept)
    })
}

fn names(tensor: &[u8]) -> impl Iterator<Item = &[u8]> {
    wire::all(tensor, field::tensor::NAME)
}
