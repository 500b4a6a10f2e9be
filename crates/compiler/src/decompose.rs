//! Spells out the composites of a bound graph for which a back end has no kernel.

use crate::bind::bind;
use crate::emit::Emitter;
use crate::error::Result;
use crate::evaluate::{Cache, Folder};
use crate::ir::{Graph, Node, Op, ValueId};
use crate::rewrite::compose_views;

/// `graph`, with simpler nodes for each composite that is `unwanted`. `None` if there is none.
pub fn decompose(graph: &Graph, unwanted: impl Fn(&Node) -> bool) -> Result<Option<Graph>> {
    if !graph.nodes().iter().any(&unwanted) {
        return Ok(None);
    }
    let (cache, budget) = (Cache::default(), graph.charge.budget());
    let mut emitter = Emitter::new(&cache, budget)?;
    let mut copies = vec![ValueId(0); graph.values().len()];
    for &input in graph.inputs() {
        copies[input.0] = emitter.input(graph.tensor_type(input).into())?;
    }
    for (copy, value) in copies.iter_mut().zip(graph.values()) {
        if let Some(constant) = &value.constant {
            *copy = emitter.constant(constant.clone())?;
        }
    }

    for node in graph.nodes() {
        let inputs: Vec<_> = node.inputs.iter().map(|input| copies[input.0]).collect();
        emitter.origin = node.origins.first().cloned();
        copies[node.output.0] = match &node.op {
            Op::DynamicScale if unwanted(node) => emitter.spell_out_dynamic_scale(inputs[0])?,
            Op::DynamicQuantize if unwanted(node) => {
                emitter.spell_out_dynamic_quantize(inputs[0], inputs[1])?
            }
            Op::Attention(op) if unwanted(node) => emitter.spell_out_attention(op, &inputs)?,
            Op::Append if unwanted(node) => {
                let length = graph.tensor_type(node.output).shape[2].into();
                emitter.spell_out_append([inputs[0], inputs[1], inputs[2]], &length)?
            }
            Op::Copy(view) => {
                let strides = Vec::from_iter(view.strides.iter().map(|&stride| stride as i64));
                let viewed = emitter.view(inputs[0], view.offset, &view.shape, &strides)?;
                emitter.reshape(viewed, &graph.tensor_type(node.output).shape)?
            }
            op => {
                let tensor_type = graph.tensor_type(node.output).into();
                (emitter.graph).add_node(op.clone(), inputs, tensor_type, node.origins.clone())?
            }
        };
    }
    emitter.graph.outputs = graph.outputs().iter().map(|it| copies[it.0]).collect();
    bind(&compose_views(emitter)?, &[], &Folder::new(&cache, budget)).map(Some)
}
