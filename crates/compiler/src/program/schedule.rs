//! Orders a model's nodes and drops those that no output needs.

use std::collections::{HashMap, HashSet};

use super::{Program, Slot, Step};
use crate::error::{Result, bail};

#[derive(Clone, Copy, PartialEq)]
enum Visit {
    Unseen,
    Open,
    Done,
}

pub fn needed_in_order(steps: Vec<Step>, outputs: &[Slot]) -> Result<Vec<Step>> {
    let mut producers = HashMap::new();
    for (index, step) in steps.iter().enumerate() {
        producers.extend(step.outputs.iter().flatten().map(|&slot| (slot, index)));
    }

    // Depth first, with a stack of our own: a chain of nodes can be as long as the file allows.
    let mut needed = HashSet::new();
    let mut visits = vec![Visit::Unseen; steps.len()];
    let mut order = Vec::new();
    let mut stack: Vec<_> = outputs.iter().rev().map(|&slot| (slot, false)).collect();
    while let Some((slot, inputs_done)) = stack.pop() {
        needed.insert(slot);
        let Some(&index) = producers.get(&slot) else {
            continue;
        };
        match visits[index] {
            Visit::Unseen => {
                visits[index] = Visit::Open;
                stack.push((slot, true));
                stack.extend(steps[index].reads().rev().map(|input| (input, false)));
            }
            Visit::Open if inputs_done => {
                visits[index] = Visit::Done;
                order.push(index);
            }
            Visit::Open => bail!(InvalidModel, "{} depends on its own output", steps[index]),
            Visit::Done => {}
        }
    }

    let mut steps: Vec<_> = steps.into_iter().map(Some).collect();
    let mut ordered: Vec<Step> = order
        .into_iter()
        .filter_map(|index| steps[index].take())
        .collect();
    for output in ordered.iter_mut().flat_map(|step| &mut step.outputs) {
        *output = output.filter(|slot| needed.contains(slot));
    }
    Ok(ordered)
}

impl Program {
    /// The positions of the steps that only the `skipped` outputs need.
    pub fn steps_only_for(&self, skipped: &[usize]) -> HashSet<usize> {
        let mut unneeded = HashSet::new();
        if skipped.is_empty() {
            return unneeded;
        }
        let mut is_needed = vec![false; self.slots];
        for (index, output) in self.outputs.iter().enumerate() {
            is_needed[output.slot] |= !skipped.contains(&index);
        }
        for step in self.steps.iter().rev() {
            match step.outputs.iter().flatten().any(|&slot| is_needed[slot]) {
                true => step.reads().for_each(|slot| is_needed[slot] = true),
                false => _ = unneeded.insert(step.position),
            }
        }
        unneeded
    }
}

/// Gives each step its position, from `next` on.
pub fn number(steps: &mut [Step], next: &mut usize) {
    for step in steps {
        for block in &mut step.blocks {
            number(&mut block.steps, next);
        }
        step.position = *next;
        *next += 1;
    }
}

/// For each slot, the position of the last step that reads it. An output is read after all steps.
///
/// A step reads what its blocks capture, and comes after their steps, so that outlasts every turn.
pub fn last_reads(steps: &[Step], outputs: &[Slot], slots: usize) -> Vec<usize> {
    fn visit(steps: &[Step], outputs: &[Slot], last_reads: &mut [usize]) {
        for step in steps {
            for block in &step.blocks {
                visit(&block.steps, &block.outputs, last_reads);
            }
            for slot in step.reads() {
                last_reads[slot] = last_reads[slot].max(step.position);
            }
        }
        outputs
            .iter()
            .for_each(|&slot| last_reads[slot] = usize::MAX);
    }
    let mut last_reads = vec![0; slots];
    visit(steps, outputs, &mut last_reads);
    last_reads
}
