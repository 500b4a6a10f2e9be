//! Concatenation. Where it can, the kernel that makes a piece writes it into its place, and then
//! nothing is left to do. The other pieces are copied, many in one launch.

use std::collections::HashMap;

use microtome_compiler::Graph;
use microtome_compiler::ir::{Node, Op, ValueId, View};
use microtome_convert::ElementType;

use super::Lowering;
use super::maps::Program;
use super::tensors::{ChannelsLast, Form, PACK};
use super::views::{compose, stored, stride_at, suits, walk};
use crate::schedule::Tensor;

/// Where a value's elements are among those of a concatenation that is no piece of another.
#[derive(Clone, PartialEq)]
pub(super) struct Home {
    whole: ValueId,
    view: View,
}

/// The walk over `[outer, length]` elements that start at `offset`, in lines of `pitch`.
fn columns(offset: usize, [outer, length]: [usize; 2], pitch: usize) -> View {
    View {
        offset,
        ..walk(&[outer, length], &[pitch, 1])
    }
}

/// Each piece of a concatenation that has elements, with its walk over the result.
fn pieces(graph: &Graph, node: &Node, axis: usize) -> Vec<(ValueId, View)> {
    let [outer, size, inner] = graph.tensor_type(node.output).around(axis);
    let mut start = 0;
    let piece = |&input: &ValueId| {
        let length = graph.tensor_type(input).shape[axis] * inner;
        let view = columns(start, [outer, length], size * inner);
        start += length;
        (outer * length > 0).then_some((input, view))
    };
    node.inputs.iter().filter_map(piece).collect()
}

/// By storage. A piece of several concatenations belongs to the last, which is usually the largest.
pub(super) fn homes(graph: &Graph) -> HashMap<ValueId, Home> {
    let copies: HashMap<_, _> = (graph.nodes().iter())
        .filter_map(|node| match &node.op {
            Op::Copy(view) => Some((node.output, (node.inputs[0], view))),
            _ => None,
        })
        .collect();

    let mut homes = HashMap::<ValueId, Home>::new();
    for node in graph.nodes().iter().rev() {
        let Op::Concat { axis } = node.op else {
            continue;
        };
        let (pieces, result) = (pieces(graph, node, axis), graph.tensor_type(node.output));
        let [outer, size, inner] = result.around(axis);
        if !homes.contains_key(&node.output)
            && let Some(home) = covering_home(graph, &homes, &pieces, [outer, size * inner])
        {
            homes.insert(node.output, home);
        }
        let own = homes.get(&node.output).cloned().unwrap_or(Home {
            whole: node.output,
            view: stored(None, result.elements()),
        });

        for (position, (piece, view)) in pieces.iter().enumerate() {
            // A value that is split, and joined again with others, is one piece.
            let rejoined = copies.get(&graph.storage(*piece)).and_then(|&(source, _)| {
                let (length, mut covered) = (graph.tensor_type(source).elements() / outer, 0);
                for (piece, _) in &pieces[position..] {
                    let own_length = graph.tensor_type(*piece).elements() / outer;
                    let expected = (source, &columns(covered, [outer, own_length], length));
                    if copies.get(&graph.storage(*piece)) != Some(&expected) {
                        break;
                    }
                    covered += own_length;
                }
                let is_whole = outer * covered == graph.tensor_type(source).elements();
                is_whole.then(|| (source, columns(view.offset, [outer, length], size * inner)))
            });
            let (value, view) = rejoined.unwrap_or((*piece, view.clone()));
            if let Some(view) = compose(&view, &own.view) {
                homes
                    .entry(graph.storage(value))
                    .or_insert(Home { view, ..own });
            }
        }
    }
    homes
}

/// The home of a concatenation whose pieces are neighbours in a later one.
fn covering_home(
    graph: &Graph,
    homes: &HashMap<ValueId, Home>,
    pieces: &[(ValueId, View)],
    shape: [usize; 2],
) -> Option<Home> {
    let first = homes.get(&graph.storage(pieces.first()?.0))?;
    let pitch = graph.tensor_type(first.whole).elements() / shape[0];
    let home = Home {
        whole: first.whole,
        view: columns(first.view.offset, shape, pitch),
    };
    let is_there = |(piece, view): &(ValueId, View)| {
        let expected = compose(view, &home.view).map(|view| Home { view, ..home });
        expected.is_some() && expected.as_ref() == homes.get(&graph.storage(*piece))
    };
    pieces.iter().all(is_there).then_some(home)
}

impl Lowering<'_> {
    /// Where `program` is to write `value`, which it makes in `order`: at home, or in a new buffer.
    pub(super) fn place(
        &mut self,
        value: ValueId,
        element_type: ElementType,
        order: Option<ChannelsLast>,
        program: &mut Program,
    ) -> (Tensor, View) {
        self.place_at_home(value, element_type, order, |view| program.admit(view))
            .unwrap_or_else(|| {
                let tensor = self.define(value, element_type, order);
                (tensor, stored(order, tensor.row_elements))
            })
    }

    fn place_at_home(
        &mut self,
        value: ValueId,
        element_type: ElementType,
        order: Option<ChannelsLast>,
        admit: impl FnOnce(&View) -> bool,
    ) -> Option<(Tensor, View)> {
        let Home { whole, view } = self.homes.get(&self.graph.storage(value))?.clone();
        let (elements, demand) = (self.elements(whole), self.demand(whole));
        let whole_order = order.and(ChannelsLast::of(self.shape(whole)));
        let view = compose(&view, &stored(whole_order, elements))?;

        // Neighbours must stay neighbours, in whole packs.
        let neighbour = order.map_or(1, |ChannelsLast([_, _, pixels])| pixels);
        let outer = view.strides.iter().filter(|&&stride| stride != 1);
        let mut starts = outer
            .map(|it| it.unsigned_abs())
            .chain([view.offset, elements]);
        let is_alike =
            |room: &Form| (room.tensor.element_type, room.order) == (element_type, whole_order);
        let fits = self.demand(value).takes_strides
            && stride_at(&view, neighbour) == 1
            && starts.all(|start| start.is_multiple_of(PACK))
            && demand.order.is_none_or(|wanted| wanted == whole_order)
            && (!demand.is_output || element_type == self.declared(whole))
            && self.rooms.get(&whole).is_none_or(is_alike)
            && admit(&view);
        if !fits {
            return None;
        }

        if !self.rooms.contains_key(&whole) {
            let tensor = self.buffer(element_type, elements);
            self.rooms.insert(
                whole,
                Form {
                    tensor,
                    order: whole_order,
                },
            );
        }
        let tensor = self.rooms[&whole].tensor;
        self.bind_view(value, tensor, view.clone());
        Some((tensor, view))
    }

    pub(super) fn concat(&mut self, node: &Node, axis: usize) {
        let (output, demand) = (node.output, self.demand(node.output));
        let element_type = match demand.is_half {
            true => ElementType::F16,
            false if demand.is_output => self.declared(output),
            false => self.result_type(output, &node.inputs),
        };
        let (room, pieces) = (
            self.rooms.get(&output).copied(),
            pieces(self.graph, node, axis),
        );
        let (tensor, whole) = match room.filter(|it| it.tensor.element_type == element_type) {
            Some(form) => {
                self.bind(output, form);
                (form.tensor, stored(form.order, form.tensor.row_elements))
            }
            None => {
                let order = self.order_of_pieces(node);
                let has_room = |whole: &View| {
                    pieces
                        .iter()
                        .all(|(_, view)| compose(view, whole).is_some())
                };
                let home = self.place_at_home(output, element_type, order, has_room);
                home.unwrap_or_else(|| {
                    let tensor = self.define(output, element_type, order);
                    (tensor, stored(order, tensor.row_elements))
                })
            }
        };

        for (piece, view) in pieces {
            let view = compose(&view, &whole).expect("a piece cuts one axis of any order");
            let (source, target) = (self.whole(piece), (tensor, view));
            if source != target && self.filled.insert((tensor.place, target.1.clone())) {
                self.move_elements("concat", source, target);
            }
        }
    }

    /// Channels last if its readers want that, or else if they take any order and a piece lies so.
    fn order_of_pieces(&mut self, node: &Node) -> Option<ChannelsLast> {
        let order = ChannelsLast::of(self.shape(node.output))?;
        let lies_so = |&input: &ValueId| {
            let own = ChannelsLast::of(self.shape(input));
            own.is_some_and(|own| suits(&self.whole(input).1, own))
        };
        let is_found = node.inputs.iter().any(lies_so);
        // A reader that reshapes it first may want an order that cuts across the pieces.
        let wanted = self.demand(node.output).order;
        wanted
            .map_or(is_found, |wanted| wanted == Some(order))
            .then_some(order)
    }
}
