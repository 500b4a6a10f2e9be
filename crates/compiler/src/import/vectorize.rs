//! Computes all turns of a `Scan` at once, where no turn depends on another.
//!
//! That is how exporters write the distances to every row of a table. The body is imported once, for
//! stand-ins of the entries. Each node that reads one is then emitted again with one more axis, along
//! which the turns lie. It is the last axis, so that all others keep their numbers and broadcast as before.

use std::collections::HashMap;

use super::control::Scan;
use super::frame::Frame;
use crate::emit::{Emitter, axis_among};
use crate::error::{ErrorKind, Need, Result};
use crate::ir::{Length, Node, Op, ValueId};

/// Turns are taken in blocks whose tensors have about this many elements, and so stay in the cache.
const BLOCK_ELEMENTS: usize = 1 << 16;
const MIN_BLOCK_TURNS: usize = 64;
const MAX_BLOCKS: usize = 256;

/// The outputs of a `Scan` with these inputs, or `None` if it must go turn by turn.
pub fn scan(frame: &mut Frame, scan: &Scan, inputs: &[ValueId]) -> Result<Option<Vec<ValueId>>> {
    match attempt(frame, scan, inputs) {
        Err(error) if error.kind() == ErrorKind::OutOfMemory => Err(error),
        // Going turn by turn meets any fault of the model's again.
        outputs => Ok(outputs.ok()),
    }
}

fn attempt(frame: &mut Frame, scan: &Scan, inputs: &[ValueId]) -> Result<Vec<ValueId>> {
    let (carried, scanned) = inputs.split_at(scan.carried);
    let (mut stand_ins, mut sources) = (Vec::new(), Vec::new());
    let mut turns = None;
    for (&source, &(axis, backwards)) in scanned.iter().zip(&scan.scanned) {
        let axis = axis_among(axis, frame.graph.rank(source))?;
        let mut entry = frame.graph.tensor_type(source);
        let own_turns = entry.shape.remove(axis);
        require(
            !frame.graph.is_empty(source) && *turns.get_or_insert(own_turns.clone()) == own_turns,
        )?;
        stand_ins.push(frame.graph.stand_in(entry)?);
        sources.push((source, axis, backwards));
    }
    let turns = turns.ok_or(Need::Host)?;

    let first = frame.graph.graph.nodes().len();
    let results = frame.run_block(scan.body, &[carried, &stand_ins].concat())?;
    let (next, entries) = results.split_at(carried.len());
    require(next == carried && !entries.iter().any(|&entry| frame.sequences.contains(entry)))?;
    let (graph, mut outputs) = (&mut frame.graph, carried.to_vec());
    let body = graph.graph.nodes()[first..].to_vec();
    // What a survey has guessed at has no node, so nothing shows whether it differs between turns.
    require(!graph.has_unknowns)?;

    let mut parts = vec![Vec::new(); entries.len()];
    for (start, length) in blocks(graph, &body, &turns) {
        let mut batch = Batch {
            turns: length,
            values: HashMap::new(),
        };
        for (&stand_in, &(source, axis, backwards)) in stand_ins.iter().zip(&sources) {
            let source = if backwards {
                graph.reverse(source, axis)?
            } else {
                source
            };
            let block = graph.narrow(source, axis, start, &batch.turns)?;
            let order: Vec<_> = (0..graph.rank(source))
                .filter(|&other| other != axis)
                .chain([axis])
                .collect();
            batch
                .values
                .insert(stand_in, graph.transpose(block, &order)?);
        }
        body.iter().try_for_each(|node| batch.emit(graph, node))?;
        for (parts, &entry) in parts.iter_mut().zip(entries) {
            let (operand, shape) = (batch.operand(graph, entry)?, batch.shape(graph, entry));
            parts.push(graph.expand(operand, &shape)?);
        }
    }

    for (parts, &(axis, backwards)) in parts.iter().zip(&scan.collected) {
        let last = graph.rank(parts[0]) - 1;
        let mut whole = graph.concat(parts, last)?;
        if backwards {
            whole = graph.reverse(whole, last)?;
        }
        let mut order: Vec<_> = (0..last).collect();
        order.insert(axis_among(axis, last + 1)?, last);
        outputs.push(graph.transpose(whole, &order)?);
    }
    Ok(outputs)
}

fn require(holds: bool) -> Result<()> {
    if holds {
        Ok(())
    } else {
        Err(Need::Host.into())
    }
}

/// The first turn of each block, and how many it has.
fn blocks(graph: &Emitter, body: &[Node], turns: &Length) -> Vec<(usize, Length)> {
    let number = |length: &Length| usize::try_from(length.number()?).ok();
    let Some(turns) = number(turns) else {
        return vec![(0, turns.clone())];
    };
    let elements = |node: &Node| graph.shape(node.output).iter().filter_map(number).product();
    let widest: usize = body.iter().map(elements).max().unwrap_or(1);
    let size = (BLOCK_ELEMENTS / widest.max(1))
        .max(MIN_BLOCK_TURNS)
        .max(turns.div_ceil(MAX_BLOCKS));
    (0..turns)
        .step_by(size)
        .map(|start| (start, size.min(turns - start).into()))
        .collect()
}

/// One block of turns.
struct Batch {
    turns: Length,
    /// For each value of the body that differs from turn to turn, what it is in all of them.
    values: HashMap<ValueId, ValueId>,
}

impl Batch {
    fn shape(&self, graph: &Emitter, value: ValueId) -> Vec<Length> {
        [graph.shape(value), vec![self.turns.clone()]].concat()
    }

    /// A value of the body with the axis of the turns, which has length 1 if they share it.
    fn operand(&self, graph: &mut Emitter, value: ValueId) -> Result<ValueId> {
        match self.values.get(&value) {
            Some(&all) => Ok(all),
            None => graph.reshape(value, &[graph.shape(value), vec![1.into()]].concat()),
        }
    }

    fn emit(&mut self, graph: &mut Emitter, node: &Node) -> Result<()> {
        if !node
            .inputs
            .iter()
            .any(|input| self.values.contains_key(input))
        {
            return Ok(());
        }
        let inputs = node.inputs.iter().map(|&input| self.operand(graph, input));
        let (inputs, shape) = (
            inputs.collect::<Result<Vec<_>>>()?,
            self.shape(graph, node.output),
        );
        let output = match &node.op {
            Op::Reshape => graph.reshape(inputs[0], &shape)?,
            Op::View(view) => {
                let strides = view.strides.iter().map(|stride| stride * &self.turns);
                let strides: Vec<_> = strides.chain([1.into()]).collect();
                graph.view(inputs[0], &view.offset * &self.turns, &shape, &strides)?
            }
            Op::Cast
            | Op::Unary(_)
            | Op::Function(_)
            | Op::Bits(_)
            | Op::Binary(_)
            | Op::Compare(_)
            | Op::Select
            | Op::Reduce { .. }
            | Op::Softmax { .. } => graph.emit(
                node.op.clone(),
                &inputs,
                graph.element_type(node.output),
                shape,
            )?,
            _ => return require(false),
        };
        self.values.insert(node.output, output);
        Ok(())
    }
}
