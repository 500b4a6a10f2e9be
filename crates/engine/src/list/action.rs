//! A command that has been checked.

use std::sync::Arc;

use microtome_abi::list::{DEVICE_SPACE, MAX_ARGUMENTS, Mark, Operation};
use microtome_abi::ring::{Completion, MAX_SEGMENTS, Segment, Status};
use microtome_abi::{Iova, to_usize};
use microtome_convert::{Conversion, ElementType};
use zerocopy::IntoBytes;

use super::space::{Operand, bad_address, word};
use crate::data::{INVALID, ServedPlan};
use crate::dma::{Access, DmaTable, Hint};
use crate::memory::MemoryTable;
use crate::metrics::{Query, QueryTable};

/// An action, and the signal that follows it however it ends.
#[derive(Clone)]
pub(crate) struct Node {
    pub action: Action,
    pub signal: Option<Mark>,
}

/// What a command does. Its sizes are sound, and its addresses are checked where they are used.
#[derive(Clone)]
pub(crate) enum Action {
    Barrier,
    Launch(Launch),
    Copy {
        from: Operand,
        to: Operand,
        bytes: usize,
    },
    Fill {
        to: Operand,
        bytes: usize,
        pattern: [u8; 16],
    },
    Convert {
        from: Operand,
        to: Operand,
        count: usize,
        conversion: Conversion,
    },
    Wait(Mark),
    Call(Iova),
    Timestamp(Operand),
    BeginQuery(Arc<Query>),
    EndQuery(Arc<Query>),
    /// Many commands of a graph, as the recording at this index.
    Recorded(usize),
}

#[derive(Clone)]
pub(crate) struct Launch {
    pub plan: Arc<ServedPlan>,
    /// At least 1, and so few that their bytes do not overflow.
    pub rows: usize,
    /// The inputs, then the outputs.
    pub operands: Vec<Operand>,
}

/// Bytes that an action reads or writes.
#[derive(Clone, Copy)]
pub(crate) struct Range {
    pub address: Iova,
    pub bytes: usize,
    pub access: Access,
}

impl Action {
    /// A launch keeps its operands in `spare`, a vector that the list reuses so as not to allocate.
    pub(crate) fn check(
        operation: Operation,
        dma: &DmaTable,
        find_plan: impl FnOnce(u32, u32) -> Result<Arc<ServedPlan>, Completion>,
        queries: &QueryTable,
        spare: &mut Vec<Operand>,
    ) -> Result<Self, Completion> {
        let operand = |segment: Segment| Operand::new(Iova(segment.address));
        Ok(match operation {
            Operation::Barrier => Self::Barrier,
            Operation::Launch {
                model,
                plan,
                rows,
                inputs,
                outputs,
            } => {
                let (plan, rows) = (find_plan(model, plan)?, rows as usize);
                let row_bytes = plan.input_bytes.saturating_add(plan.output_bytes);
                if rows == 0 || rows.checked_mul(row_bytes).is_none() {
                    return Err(Completion::new(Status::INVALID_ROWS, rows as u64));
                }

                spare.clear();
                for (list, sizes, too_short) in [
                    (inputs, &plan.inputs, Status::INPUT_TOO_SHORT),
                    (outputs, &plan.outputs, Status::OUTPUT_TOO_SHORT),
                ] {
                    let needs = sizes.iter().map(|size| size * rows);
                    read_operands(dma, list, needs, too_short, spare)?;
                }
                Self::Launch(Launch {
                    plan,
                    rows,
                    operands: std::mem::take(spare),
                })
            }
            Operation::Copy { from, to } | Operation::Convert { from, to, .. }
                if overlap(from, to) =>
            {
                return Err(INVALID);
            }
            Operation::Copy { from, to } if from.length == to.length => Self::Copy {
                from: operand(from),
                to: operand(to),
                bytes: to_usize(to.length),
            },
            Operation::Fill { pattern, to } => Self::Fill {
                to: operand(to),
                bytes: to_usize(to.length),
                pattern,
            },
            Operation::Convert {
                from,
                to,
                types,
                scale,
                zero_point,
            } => {
                let [source, target] = types.map(|code| ElementType::from_onnx(code.into()));
                let (source, target) = source.zip(target).ok_or(INVALID)?;
                let conversion = Conversion::new(source, target, scale, zero_point);

                let count = to_usize(from.length) / source.size();
                let holds =
                    |range: Segment, size| count.checked_mul(size) == Some(to_usize(range.length));
                if !holds(from, source.size()) || !holds(to, target.size()) {
                    return Err(INVALID);
                }
                Self::Convert {
                    from: operand(from),
                    to: operand(to),
                    count,
                    conversion: conversion.map_err(|_| INVALID)?,
                }
            }
            Operation::Wait(mark) => Self::Wait(mark),
            Operation::Call(word) => Self::Call(word),
            Operation::Timestamp(to) => Self::Timestamp(Operand::new(to)),
            Operation::BeginQuery(id) => Self::BeginQuery(queries.find(id)?),
            Operation::EndQuery(id) => Self::EndQuery(queries.find(id)?),
            Operation::Copy { .. } | Operation::Replay { .. } => return Err(INVALID),
        })
    }

    /// The ranges that it reads, and then those that it writes. The words of signals are left out.
    pub(crate) fn ranges(&self) -> Vec<Range> {
        let range = |access| {
            move |operand: &Operand, bytes| Range {
                address: operand.address,
                bytes,
                access,
            }
        };
        let (read, write) = (range(Access::READ), range(Access::WRITE));
        match self {
            Self::Launch(Launch {
                plan,
                rows,
                operands,
            }) => {
                let (inputs, outputs) = operands.split_at(plan.inputs.len());
                let inputs = inputs.iter().zip(&plan.inputs);
                let outputs = outputs.iter().zip(&plan.outputs);
                inputs
                    .map(|(input, size)| read(input, size * rows))
                    .chain(outputs.map(|(output, size)| write(output, size * rows)))
                    .collect()
            }
            Self::Copy { from, to, bytes } => vec![read(from, *bytes), write(to, *bytes)],
            Self::Fill { to, bytes, .. } => vec![write(to, *bytes)],
            Self::Convert {
                from,
                to,
                count,
                conversion,
            } => vec![
                read(from, count * conversion.source().size()),
                write(to, count * conversion.target().size()),
            ],
            Self::Timestamp(to) => vec![write(to, size_of::<u64>())],
            Self::Barrier
            | Self::Wait(_)
            | Self::Call(_)
            | Self::BeginQuery(_)
            | Self::EndQuery(_)
            | Self::Recorded(_) => Vec::new(),
        }
    }
}

fn overlap(first: Segment, second: Segment) -> bool {
    let end = |range: Segment| range.address.saturating_add(range.length);
    first.address.max(second.address) < end(first).min(end(second))
}

/// Copies a list that has one segment for each tensor.
fn read_operands(
    dma: &DmaTable,
    list: Segment,
    needs: impl ExactSizeIterator<Item = usize>,
    too_short: Status,
    operands: &mut Vec<Operand>,
) -> Result<(), Completion> {
    if to_usize(list.length) != needs.len() || needs.len() > MAX_SEGMENTS {
        return Err(INVALID);
    }
    let mut hint = Hint::default();
    for (index, needed) in needs.enumerate() {
        let mut segment = Segment::default();
        let entry = Iova(list.address).offset(index * Segment::BYTES);
        dma.read(entry, segment.as_mut_bytes(), &mut hint)
            .map_err(|unmapped| bad_address(unmapped.0))?;
        if to_usize(segment.length) < needed {
            return Err(Completion::new(too_short, needed as u64));
        }
        operands.push(Operand::new(Iova(segment.address)));
    }
    Ok(())
}

impl Node {
    pub(super) const BARRIER: Self = Self {
        action: Action::Barrier,
        signal: None,
    };

    /// The memory that it takes.
    pub(crate) fn bytes(&self) -> usize {
        size_of::<Self>()
            + match &self.action {
                Action::Launch(launch) => launch.operands.capacity() * size_of::<Operand>(),
                _ => 0,
            }
    }

    /// Checks that all the memory and plans which it names exist now.
    pub(crate) fn check_reach(
        &self,
        dma: &DmaTable,
        memory: &MemoryTable,
    ) -> Result<(), Completion> {
        for range in self.action.ranges() {
            let (address, bytes, hint) = (range.address, range.bytes, &mut Hint::default());
            if address < DEVICE_SPACE {
                if address.offset(bytes) > DEVICE_SPACE {
                    return Err(bad_address(DEVICE_SPACE));
                }
                dma.walk(address, bytes, range.access, hint, |_, _| {})
                    .map_err(|unmapped| bad_address(unmapped.0))?;
            } else if memory.find(address, bytes, hint).is_none() {
                return Err(bad_address(address));
            }
        }

        let awaited = match self.action {
            Action::Wait(mark) => Some(mark),
            Action::Call(Iova(address)) => Some(Mark { address, value: 0 }),
            _ => None,
        };
        for mark in awaited.into_iter().chain(self.signal) {
            match mark.as_argument() {
                Some(MAX_ARGUMENTS..) => return Err(INVALID),
                Some(_) => {}
                None => drop(word(dma, Iova(mark.address))?),
            }
        }
        Ok(())
    }
}
