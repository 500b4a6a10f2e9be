//! The control flow that lengths decide: an `If` becomes one branch, and a short loop is unrolled.
//! The rest is left to `run`.

use microtome_convert::ElementType;

use super::frame::Frame;
use super::{survey, vectorize};
use crate::emit::{Call, Emitter, axis_among, length};
use crate::error::{Need, Result, bail, ensure};
use crate::ir::{Length, ValueId};
use crate::program::{Block, Step};

/// The most steps that one graph takes from the bodies of loops.
const MAX_UNROLLED_STEPS: usize = 1 << 14;

/// The outputs of a node that has subgraphs.
pub fn import(frame: &mut Frame, call: &Call) -> Result<Vec<ValueId>> {
    let outputs = match call.step.operator.name {
        "If" => branch(frame, call),
        "Loop" => unroll(frame, call),
        "Scan" => scan(frame, call),
        _ => bail!(InvalidModel, "it takes no subgraph"),
    };
    let is_for_the_host = |need| match need {
        Need::Constant(value) | Need::Lengths(value) => frame.graph.depends_on_data(value),
        Need::Symbols => frame.graph.has_unknowns,
        Need::Host => true,
    };
    match outputs {
        Err(error) if frame.graph.is_surveying && error.need.is_some_and(is_for_the_host) => {
            survey::control(frame, call).map_err(|_| Need::Host.into())
        }
        outputs => outputs,
    }
}

pub fn block<'a>(step: &'a Step, name: &str) -> Result<&'a Block> {
    match step.blocks.iter().find(|block| block.name == name) {
        Some(block) => Ok(block),
        None => bail!(InvalidModel, "attribute {name} is missing"),
    }
}

/// The inputs of a node from `first` on.
pub(super) fn inputs_from(call: &Call, first: usize) -> Result<Vec<ValueId>> {
    (first..call.inputs.len())
        .map(|at| call.input(at))
        .collect()
}

fn check_tensors(frame: &Frame, values: &[ValueId]) -> Result<()> {
    ensure!(
        !values.iter().any(|&each| frame.sequences.contains(each)),
        Unsupported,
        "it has a sequence where only a tensor is supported"
    );
    Ok(())
}

/// An integer that must not depend on data.
fn settled(graph: &mut Emitter, value: ValueId, what: &str) -> Result<Length> {
    if graph.depends_on_data(value) {
        return Err(Need::Host.into());
    }
    graph.one_length(value, what)
}

fn holds(graph: &mut Emitter, condition: ValueId) -> Result<bool> {
    let condition = settled(graph, condition, "condition")?;
    Ok(!graph.is_zero(&condition)?)
}

fn branch(frame: &mut Frame, call: &Call) -> Result<Vec<ValueId>> {
    let name = match holds(&mut frame.graph, call.input(0)?)? {
        true => "then_branch",
        false => "else_branch",
    };
    frame.run_block(block(call.step, name)?, &[])
}

/// Counts `turns` of `body` against the limit on unrolling.
fn reserve(frame: &mut Frame, body: &Block, turns: usize) -> Result<()> {
    let steps = turns.saturating_mul(body.steps.len() + 1);
    match frame.unrolled.saturating_add(steps) {
        total @ ..=MAX_UNROLLED_STEPS => frame.unrolled = total,
        _ => return Err(Need::Host.into()),
    }
    Ok(())
}

fn unroll(frame: &mut Frame, call: &Call) -> Result<Vec<ValueId>> {
    let body = block(call.step, "body")?;
    let mut carried = inputs_from(call, 2)?;
    let mut lists = vec![Vec::new(); body.collected(1 + carried.len())?];
    let wants_lists = (0..lists.len()).any(|index| call.wants(carried.len() + index));

    let turns = match call.optional(0) {
        Some(limit) => {
            let limit = settled(&mut frame.graph, limit, "trip count")?;
            frame.graph.fix(&limit)?
        }
        None => i64::MAX,
    };
    let mut running = match call.optional(1) {
        Some(condition) => condition,
        None => frame.graph.scalar(1, ElementType::Bool)?,
    };
    for turn in 0..turns {
        if !holds(&mut frame.graph, running)? {
            break;
        }
        reserve(frame, body, 1)?;
        let counter = frame.graph.literal(&[], [turn])?;
        let results = frame.run_block(body, &[&[counter, running], &carried[..]].concat())?;
        check_tensors(frame, &results[1 + carried.len()..])?;
        running = results[0];
        collect(&results[1..], &mut carried, &mut lists);
    }

    for list in lists.iter().filter(|_| wants_lists) {
        carried.push(stack(frame, list, 0)?);
    }
    Ok(carried)
}

/// Deals one turn's results to the values that are carried on, and to the lists that grow.
fn collect(results: &[ValueId], carried: &mut [ValueId], lists: &mut [Vec<ValueId>]) {
    let (next, entries) = results.split_at(carried.len());
    carried.copy_from_slice(next);
    for (list, &entry) in lists.iter_mut().zip(entries) {
        list.push(entry);
    }
}

/// The attributes of a `Scan` node.
pub struct Scan<'a> {
    pub body: &'a Block,
    /// How many of its inputs are carried from turn to turn. It scans the rest.
    pub carried: usize,
    /// The axis of each input that it scans, and whether it goes backwards.
    pub scanned: Vec<(i64, bool)>,
    /// The same for each output that it collects.
    pub collected: Vec<(i64, bool)>,
}

impl<'a> Scan<'a> {
    pub fn of(step: &'a Step) -> Result<Self> {
        ensure!(
            step.opset >= 9,
            Unsupported,
            "its form before opset 9 is not supported"
        );
        let (body, attributes) = (block(step, "body")?, &step.attributes);
        let count = length(
            attributes.required_int("num_scan_inputs")?,
            "num_scan_inputs",
        )?;
        ensure!(
            (1..=step.inputs.len()).contains(&count),
            InvalidModel,
            "num_scan_inputs = {count} does not fit its inputs"
        );
        let settings = |axes: &str, directions: &str, count: usize| -> Result<_> {
            let lists = [attributes.ints(axes)?, attributes.ints(directions)?];
            let entries = |index| lists.map(|list| list.get(index).copied().unwrap_or(0));
            Ok((0..count)
                .map(entries)
                .map(|[axis, back]| (axis, back != 0))
                .collect())
        };
        let carried = step.inputs.len() - count;
        Ok(Self {
            body,
            carried,
            scanned: settings("scan_input_axes", "scan_input_directions", count)?,
            collected: settings(
                "scan_output_axes",
                "scan_output_directions",
                body.collected(carried)?,
            )?,
        })
    }
}

fn scan(frame: &mut Frame, call: &Call) -> Result<Vec<ValueId>> {
    let (scan, mut carried) = (Scan::of(call.step)?, inputs_from(call, 0)?);
    check_tensors(frame, &carried)?;
    if let Some(outputs) = vectorize::scan(frame, &scan, &carried)? {
        return Ok(outputs);
    }
    let mut sources = Vec::new();
    for (source, &(axis, backwards)) in carried
        .split_off(scan.carried)
        .into_iter()
        .zip(&scan.scanned)
    {
        let axis = axis_among(axis, frame.graph.rank(source))?;
        let turns = frame.graph.fixed(&frame.graph.shape(source)[axis])?;
        sources.push((source, axis, backwards, turns));
    }
    let turns = sources[0].3;
    ensure!(
        sources.iter().all(|source| source.3 == turns),
        InvalidShape,
        "the inputs that it scans differ in length"
    );
    reserve(frame, scan.body, turns)?;

    let mut lists = vec![Vec::new(); scan.collected.len()];
    for turn in 0..turns {
        let mut arguments = carried.clone();
        for &(source, axis, backwards, _) in &sources {
            let position = if backwards { turns - 1 - turn } else { turn };
            arguments.push(entry(&mut frame.graph, source, axis, position)?);
        }
        let results = frame.run_block(scan.body, &arguments)?;
        check_tensors(frame, &results)?;
        collect(&results, &mut carried, &mut lists);
    }

    for (list, &(axis, backwards)) in lists.iter_mut().zip(&scan.collected) {
        if backwards {
            list.reverse();
        }
        carried.push(stack(frame, list, axis)?);
    }
    Ok(carried)
}

/// One entry along `axis`, without that axis.
pub fn entry(
    graph: &mut Emitter,
    source: ValueId,
    axis: usize,
    position: usize,
) -> Result<ValueId> {
    let position = graph.literal(&[], [position as i64])?;
    graph.gather(source, position, axis)
}

fn stack(frame: &mut Frame, entries: &[ValueId], axis: i64) -> Result<ValueId> {
    // Only the host can say what no turn collects.
    if entries.is_empty() {
        return Err(Need::Host.into());
    }
    frame.graph.stack(entries, axis)
}
