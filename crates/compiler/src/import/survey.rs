//! Derives the shapes that come out of a branch or a loop which data decides. Nothing here runs.

use microtome_convert::ElementType;

use super::control::{Scan, block, inputs_from};
use super::frame::Frame;
use crate::emit::{Call, axis_among};
use crate::error::{Need, Result};
use crate::ir::{Length, TensorType, ValueId};
use crate::program::Block;

type Types = Vec<TensorType<Length>>;

/// Stand-ins for the outputs of a node that has subgraphs.
pub fn control(frame: &mut Frame, call: &Call) -> Result<Vec<ValueId>> {
    frame.graph.has_unknowns = true;
    let types = match call.step.operator.name {
        "If" => {
            let mut types = visit(frame, block(call.step, "then_branch")?, &[])?;
            let others = visit(frame, block(call.step, "else_branch")?, &[])?;
            merge(frame, &mut types, &others)?;
            types
        }
        "Loop" => {
            let scalar = |element_type| (&TensorType::new(element_type, [])).into();
            let mut carried = vec![scalar(ElementType::Bool)];
            carried.extend(types_of(frame, &inputs_from(call, 2)?)?);
            let counter = [scalar(ElementType::I64)];
            let collected = iterate(
                frame,
                block(call.step, "body")?,
                [&counter, &[]],
                &mut carried,
            )?;
            let turns = frame.graph.unknown_length();
            carried.remove(0);
            for mut entry in collected {
                entry.shape.insert(0, turns.clone());
                carried.push(entry);
            }
            carried
        }
        _ => scan(frame, call)?,
    };
    stand_ins(frame, &types)
}

fn scan(frame: &mut Frame, call: &Call) -> Result<Types> {
    let scan = Scan::of(call.step)?;
    let mut carried = types_of(frame, &inputs_from(call, 0)?)?;
    let (mut entries, mut turns) = (carried.split_off(scan.carried), Length::from(0));
    for (entry, &(axis, _)) in entries.iter_mut().zip(&scan.scanned) {
        turns = entry.shape.remove(axis_among(axis, entry.shape.len())?);
    }
    let collected = iterate(frame, scan.body, [&[], &entries], &mut carried)?;
    for (mut entry, &(axis, _)) in collected.into_iter().zip(&scan.collected) {
        let axis = axis_among(axis, entry.shape.len() + 1)?;
        entry.shape.insert(axis, turns.clone());
        carried.push(entry);
    }
    Ok(carried)
}

/// Opens the axes of `carried` that a turn changes, and gives the types of what a turn collects.
fn iterate(
    frame: &mut Frame,
    body: &Block,
    [before, after]: [&[TensorType<Length>]; 2],
    carried: &mut Types,
) -> Result<Types> {
    body.collected(carried.len())?;
    loop {
        let mut results = visit(frame, body, &[before, carried, after].concat())?;
        let collected = results.split_off(carried.len());
        if !merge(frame, carried, &results)? {
            return Ok(collected);
        }
    }
}

/// Makes `types` cover `others` too. Says whether that opened an axis.
fn merge(frame: &mut Frame, types: &mut Types, others: &Types) -> Result<bool> {
    let mut has_opened = false;
    for (own, other) in types.iter_mut().zip(others) {
        if own.element_type != other.element_type || own.shape.len() != other.shape.len() {
            return Err(Need::Host.into());
        }
        for (own, other) in own.shape.iter_mut().zip(&other.shape) {
            if own != other {
                let labels = &frame.graph.symbols.labels;
                has_opened |= own.symbol().is_none_or(|it| labels[it.index].is_some());
                *own = frame.graph.unknown_length();
            }
        }
    }
    Ok(has_opened)
}

/// The types of a block's outputs. What it assumes of lengths need not hold outside it.
fn visit(frame: &mut Frame, block: &Block, arguments: &[TensorType<Length>]) -> Result<Types> {
    let symbols = &frame.graph.symbols;
    let outside = (symbols.conditions.clone(), symbols.equalities.clone());
    frame.graph.spend(outside.0.borrow().len() << 8)?;
    let arguments = stand_ins(frame, arguments)?;
    let types = (frame.run_block(block, &arguments)).and_then(|outputs| types_of(frame, &outputs));
    (
        frame.graph.symbols.conditions,
        frame.graph.symbols.equalities,
    ) = outside;
    types
}

fn types_of(frame: &mut Frame, values: &[ValueId]) -> Result<Types> {
    let type_of = |&value: &ValueId| {
        if frame.sequences.contains(value) {
            return Err(Need::Host.into());
        }
        let value = frame.graph.widen_half(value)?;
        Ok(frame.graph.tensor_type(value))
    };
    values.iter().map(type_of).collect()
}

fn stand_ins(frame: &mut Frame, types: &[TensorType<Length>]) -> Result<Vec<ValueId>> {
    let stand_in = |it: &TensorType<Length>| frame.graph.unknown(it.element_type, it.shape.clone());
    types.iter().map(stand_in).collect()
}
