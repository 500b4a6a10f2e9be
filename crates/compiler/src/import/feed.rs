//! Says where each input of a stage's graph comes from.
//!
//! A loop often picks a small part of a large tensor at each turn. The host does that itself, so
//! that only the part is copied to the device, and one plan serves wherever the part lies.

use super::{Guard, Role};
use crate::ir::{Graph, Length, Op, TensorType, ValueId};
use crate::program::Slot;

pub struct Feed {
    /// The slots that it reads: one, or the inputs of `pick`.
    pub slots: Vec<Slot>,
    /// A view or a gather that the host applies, with the type of its result.
    pub pick: Option<(Op, TensorType<Length>)>,
}

/// Makes inputs of the picks in `graph`, drops the inputs that nothing reads, and says what feeds the rest.
pub fn feeds(graph: &mut Graph<Length>, guard: &Guard) -> Vec<Feed> {
    let operands = guard
        .operands
        .iter()
        .filter(|it| matches!(it.role, Role::Input));
    let slots: Vec<(ValueId, Slot)> = graph
        .inputs
        .iter()
        .copied()
        .zip(operands.map(|it| it.slot))
        .collect();
    let slot_of = |value: &ValueId| {
        slots
            .iter()
            .find(|(own, _)| own == value)
            .map(|&(_, slot)| slot)
    };

    let whole = |&(value, slot): &(ValueId, Slot)| {
        let (slots, pick) = (vec![slot], None);
        (value, Feed { slots, pick })
    };
    let mut feeds: Vec<_> = slots.iter().map(whole).collect();
    let values = &graph.values;
    graph.nodes.retain(|node| {
        let is_pick = match &node.op {
            Op::View(view) => view.offset.any_symbol(&mut |symbol| !symbol.is_axis),
            Op::Gather { .. } => values[node.inputs[1].0].tensor_type.count().is(1),
            _ => false,
        };
        let slots = is_pick.then(|| node.inputs.iter().map(slot_of).collect::<Option<Vec<_>>>());
        let Some(slots) = slots.flatten() else {
            return true;
        };
        let pick = Some((node.op.clone(), values[node.output.0].tensor_type.clone()));
        feeds.push((node.output, Feed { slots, pick }));
        false
    });

    let uses = graph.use_counts();
    feeds.retain(|(value, _)| uses[value.0] > 0);
    graph.inputs = feeds.iter().map(|&(value, _)| value).collect();
    graph.compact();
    feeds.into_iter().map(|(_, feed)| feed).collect()
}

/// The distinct expressions in `graph`. Their values are all that binding it depends on.
pub fn expressions(graph: &Graph<Length>) -> Vec<Length> {
    let shapes = graph
        .values()
        .iter()
        .flat_map(|value| &value.tensor_type.shape);
    let parameters = graph.nodes().iter().flat_map(|node| node.op.lengths());
    let varying = shapes
        .chain(parameters)
        .filter(|length| length.number().is_none());
    let mut expressions: Vec<_> = varying.cloned().collect();
    expressions.sort_unstable();
    expressions.dedup();
    expressions
}
