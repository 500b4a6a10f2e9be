//! Commands of a graph that the back end runs as one, and the copies that stand in for tenant memory.

use std::ops::Range;

use microtome_abi::Iova;
use microtome_abi::list::DEVICE_SPACE;
use microtome_abi::ring::Completion;
use microtome_compiler::{Budget, Error};

use super::action::{self, Action, Launch};
use super::perform::{Progress, Resources, State, judge};
use super::space::Operand;
use crate::backend::{Operation, Outcome, Place, Recorder, Recording, Step};
use crate::counters::Activity;
use crate::dma::Hint;
use crate::memory::MemoryTable;

/// Staged bytes keep their address's remainder by this, so aligned data stays aligned.
const ALIGNMENT: usize = 256;

/// The most steps in a recording. A launch takes one for each batch.
const MAX_STEPS: usize = 1 << 16;

pub(crate) struct Stage {
    recording: Box<dyn Recording>,
    inputs: Vec<Transfer>,
    outputs: Vec<Transfer>,
    /// The launches among its commands, for their models' counters.
    pub(super) launches: Vec<Launch>,
}

struct Transfer {
    tenant: Operand,
    staging: Range<usize>,
}

impl Stage {
    /// `commands` each come with the positions of the earlier ones that they follow.
    pub(super) fn record(
        commands: &[(&Action, Vec<usize>)],
        recorder: &dyn Recorder,
        memory: &MemoryTable,
        budget: &Budget,
    ) -> Result<Self, Error> {
        let ranges: Vec<_> = commands
            .iter()
            .flat_map(|(action, _)| action.ranges())
            .filter(|range| range.address < DEVICE_SPACE && range.bytes > 0)
            .collect();
        let places = Places::new(&ranges, memory);
        let transfers = |written: bool| {
            let wanted = ranges.iter().filter(|range| range.access.write == written);
            let transfer = |(address, bytes)| {
                let start = places.in_staging(address);
                Transfer {
                    tenant: Operand::new(address),
                    staging: start..start + bytes,
                }
            };
            merge(wanted).into_iter().map(transfer).collect()
        };

        let (mut steps, mut last_steps) = (Vec::new(), Vec::new());
        let mut charge = budget.charge(0, "recording a graph")?;
        for (action, before) in commands {
            let step_bytes = 2 * size_of::<Step>() + action.ranges().len() * size_of::<Place>();
            let mut after: Vec<_> = before.iter().map(|&command| last_steps[command]).collect();
            for operation in places.operations(action) {
                if steps.len() == MAX_STEPS {
                    return Err(Error::unsupported(format!(
                        "the graph takes more than {MAX_STEPS} batches and other steps in a row"
                    )));
                }
                charge.grow(step_bytes, "recording a graph")?;
                let after = std::mem::replace(&mut after, vec![steps.len()]);
                steps.push(Step { operation, after });
            }
            last_steps.push(steps.len() - 1);
        }

        let launch = |(action, _): &(&Action, _)| match action {
            Action::Launch(launch) => Some(launch.clone()),
            _ => None,
        };
        Ok(Self {
            recording: recorder.record(&steps, places.staging_bytes, budget)?,
            inputs: transfers(false),
            outputs: transfers(true),
            launches: commands.iter().filter_map(launch).collect(),
        })
    }

    pub(super) fn step(
        &mut self,
        progress: &mut Progress,
        resources: &mut Resources<'_>,
    ) -> Result<State, Completion> {
        let (space, recording) = (resources.space, &mut *self.recording);
        if !progress.in_flight {
            resources.enter(Activity::Copy);
            for Transfer { tenant, staging } in &mut self.inputs {
                space.read(tenant, 0, &mut recording.staging()[staging.clone()])?;
            }
            resources.enter(Activity::Compute);
            recording.submit();
        }

        let outcome = recording.poll();
        progress.in_flight = outcome.is_none();
        let Some(outcome) = outcome else {
            if space.link.is_halted() {
                recording.cancel();
            }
            return Ok(State::InFlight);
        };

        // A fault spoils the outputs of its own command, and not those of the others.
        if matches!(outcome, Outcome::Done | Outcome::RowsFaulted) {
            resources.enter(Activity::Copy);
            for Transfer { tenant, staging } in &mut self.outputs {
                space.write(tenant, 0, &recording.staging()[staging.clone()])?;
            }
        }
        judge(outcome, space, || recording.fault()).map(|()| State::Done)
    }
}

/// The fewest runs of addresses that cover exactly these ranges, in order.
fn merge<'a>(ranges: impl Iterator<Item = &'a action::Range>) -> Vec<(Iova, usize)> {
    let mut runs: Vec<_> = ranges.map(|range| (range.address, range.bytes)).collect();
    runs.sort_unstable();
    runs.dedup_by(|(address, bytes), (start, length)| {
        let touches = *address <= start.offset(*length);
        if touches {
            *length = (*length).max(distance(*start, *address) + *bytes);
        }
        touches
    });
    runs
}

fn distance(from: Iova, to: Iova) -> usize {
    microtome_abi::to_usize(to.0 - from.0)
}

/// Where the back end finds each address.
struct Places<'a> {
    memory: &'a MemoryTable,
    /// The start of each run of tenant memory, and its offset in the staging, in order.
    runs: Vec<(Iova, usize)>,
    staging_bytes: usize,
}

impl<'a> Places<'a> {
    fn new(ranges: &[action::Range], memory: &'a MemoryTable) -> Self {
        let mut end = 0_usize;
        let place = |(address, bytes): (Iova, usize)| {
            let start = end.next_multiple_of(ALIGNMENT) + distance(Iova(0), address) % ALIGNMENT;
            end = start + bytes;
            (address, start)
        };
        Self {
            memory,
            runs: merge(ranges.iter()).into_iter().map(place).collect(),
            staging_bytes: end,
        }
    }

    fn in_staging(&self, address: Iova) -> usize {
        let after = self.runs.partition_point(|&(start, _)| start <= address);
        let (start, offset) = self.runs[after - 1];
        offset + distance(start, address)
    }

    fn of(&self, operand: &Operand, offset: usize, bytes: usize) -> Place {
        let address = operand.address.offset(offset);
        if bytes == 0 {
            return Place::Staging(0);
        }
        if address < DEVICE_SPACE {
            return Place::Staging(self.in_staging(address));
        }
        let found = self.memory.find(address, bytes, &mut Hint::default());
        let (allocation, offset) = found.expect("a graph's allocations outlive it");
        Place::Device(allocation.memory.clone(), offset)
    }

    /// At least one operation, to run in turn.
    fn operations<'b>(&'b self, action: &'b Action) -> Box<dyn Iterator<Item = Operation> + 'b> {
        let operation = match *action {
            Action::Launch(ref launch) => {
                let firsts = (0..launch.rows).step_by(launch.plan.max_rows);
                return Box::new(firsts.map(|first| self.batch(launch, first)));
            }
            Action::Copy { from, to, bytes } if bytes > 0 => Operation::Copy {
                from: self.of(&from, 0, bytes),
                to: self.of(&to, 0, bytes),
                bytes,
            },
            Action::Fill { to, bytes, pattern } if bytes > 0 => Operation::Fill {
                to: self.of(&to, 0, bytes),
                bytes,
                pattern,
            },
            Action::Convert {
                from,
                to,
                count,
                conversion,
            } if count > 0 => Operation::Convert {
                from: self.of(&from, 0, count * conversion.source().size()),
                to: self.of(&to, 0, count * conversion.target().size()),
                count,
                conversion,
            },
            _ => Operation::Nothing,
        };
        Box::new(std::iter::once(operation))
    }

    fn batch(&self, launch: &Launch, first: usize) -> Operation {
        let served = &launch.plan;
        let rows = served.max_rows.min(launch.rows - first);
        let places = |operands: &[Operand], sizes: &[usize]| {
            let place = |(operand, size): (_, &usize)| self.of(operand, first * size, rows * size);
            operands.iter().zip(sizes).map(place).collect()
        };

        let (inputs, outputs) = launch.operands.split_at(served.inputs.len());
        Operation::Launch {
            plan: served.plan.clone(),
            rows,
            inputs: places(inputs, &served.inputs),
            outputs: places(outputs, &served.outputs),
        }
    }
}
