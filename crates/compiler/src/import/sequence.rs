//! The sequences whose entries are known while a model is imported. An empty constant stands for each
//! in the graph. The others are left to `run`.

use std::collections::HashMap;

use microtome_convert::ElementType;

use super::control::entry;
use crate::emit::{Call, Emitter, axis_among, length};
use crate::error::{Need, Result, bail, ensure};
use crate::ir::{Length, ValueId};

#[derive(Default)]
pub struct Sequences(HashMap<ValueId, Vec<ValueId>>);

impl Sequences {
    pub fn contains(&self, value: ValueId) -> bool {
        self.0.contains_key(&value)
    }

    pub fn entries(&self, value: ValueId) -> Option<&[ValueId]> {
        self.0.get(&value).map(Vec::as_slice)
    }

    /// The output of a node that makes or reads a sequence, or `None` for any other node.
    pub fn import(&mut self, graph: &mut Emitter, call: &Call) -> Result<Option<ValueId>> {
        let given = call.optional(0).and_then(|value| self.entries(value));
        let mut others = call.inputs.iter().skip(1).flatten();
        ensure!(
            !others.any(|&value| self.contains(value)),
            Unsupported,
            "it cannot take a sequence"
        );

        let entries = match (call.step.operator.name, given) {
            ("SequenceEmpty", None) => Vec::new(),
            ("SequenceConstruct", None) => call.all_inputs()?,
            ("SplitToSequence", None) => split(graph, call)?,
            ("SequenceInsert", Some(list)) => {
                let at = position(graph, call.optional(2), list.len(), list.len() + 1)?;
                [&list[..at], &[call.input(1)?], &list[at..]].concat()
            }
            ("SequenceErase", Some(list)) => {
                let at = position(graph, call.optional(1), list.len(), list.len())?;
                [&list[..at], &list[at + 1..]].concat()
            }
            (name, Some(list)) => {
                return Ok(Some(match name {
                    "Identity" => call.input(0)?,
                    "SequenceAt" => {
                        list[position(graph, Some(call.input(1)?), list.len(), list.len())?]
                    }
                    "SequenceLength" => graph.literal(&[], [list.len() as i64])?,
                    "ConcatFromSequence" => join(graph, call, list)?,
                    _ => bail!(Unsupported, "it cannot take a sequence"),
                }));
            }
            (_, None) => return Ok(None),
        };

        (graph.graph.charge).grow(size_of_val(&entries[..]), "a sequence")?;
        graph.spend(entries.len())?;
        let value = graph.zeros(ElementType::U8, &[0])?;
        self.0.insert(value, entries);
        Ok(Some(value))
    }
}

fn position(
    graph: &mut Emitter,
    given: Option<ValueId>,
    count: usize,
    places: usize,
) -> Result<usize> {
    let index = match given {
        Some(given) if graph.depends_on_data(given) => return Err(Need::Host.into()),
        Some(given) => Some(graph.number(given, "position")?),
        None => None,
    };
    position_among(index, count, places)
}

/// One of `places` in a list of `count` entries, by default the last.
pub fn position_among(index: Option<i64>, count: usize, places: usize) -> Result<usize> {
    let index = index.unwrap_or(places as i64 - 1);
    match usize::try_from(index.saturating_add(if index < 0 { count as i64 } else { 0 })) {
        Ok(position) if position < places => Ok(position),
        _ => bail!(
            InvalidShape,
            "position {index} is out of range for {count} tensors"
        ),
    }
}

fn split(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let x = call.input(0)?;
    let axis = call.axis(0, graph.rank(x))?;
    let total = graph.shape(x).swap_remove(axis);
    let sizes: Vec<Length> = match call.optional(1) {
        Some(given) if graph.rank(given) > 0 => {
            let sizes = graph.lengths(given, "split")?.into_iter();
            (sizes.map(|size| graph.extent(size, "a length"))).collect::<Result<_>>()?
        }
        // One size repeats, and the last part takes what is left.
        given => {
            let size = given.map_or(Ok(1), |given| {
                length(graph.number(given, "split")?, "split")
            })?;
            ensure!(size > 0, InvalidShape, "cannot split into empty parts");
            let count = graph.fixed(&total.ceil_div(size))?;
            (graph.graph.charge).grow(count.saturating_mul(size_of::<Length>()), "a sequence")?;
            let mut sizes = vec![Length::from(size); count];
            if let Some(last) = sizes.last_mut() {
                *last = &total - size * (count - 1);
            }
            sizes
        }
    };
    ensure!(
        graph.same(sizes.iter().sum::<Length>(), &total),
        InvalidShape,
        "cannot split a length of {total} into parts of {sizes:?}"
    );
    let keeps_axis = call.optional(1).is_some() || call.attributes.flag("keepdims", true)?;

    let (mut parts, mut start) = (Vec::with_capacity(sizes.len()), Length::from(0));
    for size in sizes {
        parts.push(match keeps_axis {
            true => graph.narrow(x, axis, &start, &size)?,
            false => entry(graph, x, axis, parts.len())?,
        });
        start = start + size;
    }
    Ok(parts)
}

fn join(graph: &mut Emitter, call: &Call, list: &[ValueId]) -> Result<ValueId> {
    let axis = call.attributes.required_int("axis")?;
    ensure!(!list.is_empty(), InvalidShape, "its sequence is empty");
    let list = list.iter().map(|&entry| graph.widen_half(entry));
    let list = list.collect::<Result<Vec<_>>>()?;
    match call.attributes.flag("new_axis", false)? {
        true => graph.stack(&list, axis),
        false => graph.concat(&list, axis_among(axis, graph.rank(list[0]))?),
    }
}
