//! Carries out one action, in steps that are each bounded in time.

use microtome_abi::Iova;
use microtome_abi::list::{CALL_ANSWERED, CALL_ASKED, Mark};
use microtome_abi::ring::{Completion, Status};
use microtome_compiler::Fault;
use microtome_convert::Conversion;
use microtome_os::clock;

use super::action::{Action, Launch};
use super::space::{Operand, Space};
use super::stage::Stage;
use crate::backend::{DeviceFailed, Outcome};
use crate::counters::{Activity, Meter};
use crate::data::{Lanes, NOT_PROCESSED, explain_fault};
use crate::dma::Access;
use crate::metrics::Collector;
use crate::quiescence::Quiescence;

/// The most bytes that one step moves.
pub(super) const SCRATCH_BYTES: usize = 256 << 10;

/// A copy of up to this size is quicker than two reads of the clock. So it is not timed, and counts
/// as computing, unless a metric query is open.
const UNTIMED_BYTES: usize = 2048;

/// What a list works with during its turn.
pub(super) struct Resources<'a> {
    pub space: Space<'a>,
    pub lanes: &'a mut Lanes,
    /// [`SCRATCH_BYTES`], aligned for every type of a conversion.
    pub scratch: &'a mut [u8],
    pub meter: &'a mut Meter,
    pub collector: &'a mut Collector,
    /// The activity that `meter` is timing, if that is known.
    pub activity: Option<Activity>,
    /// Present if the thread is quiescent while it computes.
    pub quiescence: Option<&'a Quiescence>,
}

/// How far an action has got.
#[derive(Clone, Copy, Default)]
pub(super) struct Progress {
    /// The rows, bytes or elements that are finished.
    pub done: usize,
    /// Whether the back end is working on the next of them.
    pub in_flight: bool,
    /// When the step in progress began, in ticks.
    pub step_began: u64,
    /// The length of its steps so far, and the part of that spent copying.
    pub busy_ticks: u64,
    pub copying_ticks: u64,
}

/// Where a step has left its action.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
    Done,
    /// It has more steps.
    Running,
    /// The back end is at work.
    InFlight,
    /// It is over when its [`awaited`](Action::awaited) mark is reached.
    Parked,
}

type StepResult = Result<State, Completion>;

impl Action {
    pub(super) fn awaited(&self) -> Option<Mark> {
        match *self {
            Self::Wait(mark) => Some(mark),
            Self::Call(Iova(address)) => Some(Mark {
                address,
                value: CALL_ANSWERED,
            }),
            _ => None,
        }
    }

    #[inline]
    pub(super) fn step(
        &mut self,
        progress: &mut Progress,
        stages: &mut [Stage],
        resources: &mut Resources<'_>,
    ) -> StepResult {
        match self {
            Self::Barrier => Ok(State::Done),
            Self::Launch(launch) => resources.launch(launch, progress),
            Self::Recorded(index) => stages[*index].step(progress, resources),
            Self::Copy { from, to, bytes } => resources.copy(from, to, *bytes, progress),
            Self::Fill { to, bytes, pattern } => resources.fill(to, *bytes, pattern, progress),
            Self::Convert {
                from,
                to,
                count,
                conversion,
            } => resources.convert((from, to), *count, *conversion, progress),
            Self::Wait(mark) => Ok(match resources.space.is_reached(*mark)? {
                true => State::Done,
                false => State::Parked,
            }),
            &mut Self::Call(Iova(address)) => {
                let value = CALL_ASKED;
                resources.space.signal(Mark { address, value })?;
                Ok(State::Parked)
            }
            Self::Timestamp(to) => {
                let time = clock::monotonic_nanoseconds().to_le_bytes();
                resources.space.write(to, 0, &time).map(|()| State::Done)
            }
            Self::BeginQuery(query) => {
                resources.collector.begin(query, resources.meter);
                Ok(State::Done)
            }
            Self::EndQuery(query) => {
                resources.collector.end(query, resources.meter);
                Ok(State::Done)
            }
        }
    }
}

impl Progress {
    #[inline]
    fn advance(&mut self, amount: usize, total: usize) -> StepResult {
        self.done += amount;
        Ok(match self.done == total {
            true => State::Done,
            false => State::Running,
        })
    }
}

/// What an outcome of the back end means for its command.
#[inline]
pub(super) fn judge(
    outcome: Outcome,
    space: Space<'_>,
    fault: impl FnOnce() -> Option<Fault>,
) -> Result<(), Completion> {
    match outcome {
        Outcome::Done => Ok(()),
        Outcome::RowsFaulted | Outcome::OverCapacity => {
            fault().map_or(Ok(()), |fault| Err(explain_fault(fault)))
        }
        Outcome::Cancelled => Err(NOT_PROCESSED),
        Outcome::DeviceFailed => Err(space.fail(DeviceFailed)),
    }
}

impl Resources<'_> {
    #[inline]
    pub(super) fn enter(&mut self, activity: Activity) {
        if self.activity.replace(activity) != Some(activity) {
            self.meter.switch(Some(activity));
        }
    }

    #[inline]
    pub(super) fn enter_to_move(&mut self, bytes: usize) {
        self.enter(match bytes {
            ..=UNTIMED_BYTES if self.collector.is_idle() => Activity::Compute,
            _ => Activity::Copy,
        });
    }

    /// One batch of a launch.
    #[inline]
    fn launch(&mut self, launch: &mut Launch, progress: &mut Progress) -> StepResult {
        let (space, served, first) = (self.space, &*launch.plan, progress.done);
        let (inputs, outputs) = launch.operands.split_at_mut(served.inputs.len());
        let (plan, rows) = (&*served.plan, served.max_rows.min(launch.rows - first));

        if !progress.in_flight {
            self.enter_to_move(rows * served.input_bytes);
            for (index, (input, size)) in inputs.iter_mut().zip(&served.inputs).enumerate() {
                let tensor = self.lanes.of(served).input(plan, index);
                space.read(
                    input,
                    first * size,
                    tensor.get_mut(..rows * size).unwrap_or_default(),
                )?;
            }
            self.enter(Activity::Compute);
            let (lane, halted) = (self.lanes.of(served), &space.link.halted);
            let period = self.quiescence.map(Quiescence::enter);
            match self.collector.is_idle() {
                true => lane.submit(plan, rows, halted),
                false => self.collector.submit(lane, served, rows, halted),
            }
            drop(period);
            // The runner replaces the DMA table, and then polls for the results.
            if self.quiescence.is_some_and(Quiescence::is_stale) {
                progress.in_flight = true;
                return Ok(State::InFlight);
            }
        }

        let outcome = self.lanes.of(served).poll();
        progress.in_flight = outcome.is_none();
        let Some(outcome) = outcome else {
            if space.link.is_halted() {
                self.lanes.of(served).cancel();
            }
            return Ok(State::InFlight);
        };
        judge(outcome, space, || {
            (0..rows).find_map(|row| self.lanes.of(served).fault(row))
        })
        .map_err(|completion| match completion.status {
            // A replay launches many models, and the tenant must know which to ask for the reason.
            Status::STAGE_FAILED => Completion {
                detail: served.model,
                ..completion
            },
            _ => completion,
        })?;

        self.enter_to_move(rows * served.output_bytes);
        for (index, (output, size)) in outputs.iter_mut().zip(&served.outputs).enumerate() {
            let tensor = self.lanes.of(served).output(plan, index);
            space.write(
                output,
                first * size,
                tensor.get(..rows * size).unwrap_or(tensor),
            )?;
        }
        self.lanes.staged.clear();
        progress.advance(rows, launch.rows)
    }

    fn copy(
        &mut self,
        from: &mut Operand,
        to: &mut Operand,
        total: usize,
        progress: &mut Progress,
    ) -> StepResult {
        self.enter(Activity::Copy);
        let (space, offset) = (self.space, progress.done);
        let bytes = SCRATCH_BYTES.min(total - offset);

        let source = space.window(from, offset, bytes, Access::READ);
        match source.zip(space.window(to, offset, bytes, Access::WRITE)) {
            Some((source, target)) => target.copy_from(source),
            None => {
                space.read(from, offset, &mut self.scratch[..bytes])?;
                space.write(to, offset, &self.scratch[..bytes])?;
            }
        }
        progress.advance(bytes, total)
    }

    fn fill(
        &mut self,
        to: &mut Operand,
        total: usize,
        pattern: &[u8; 16],
        progress: &mut Progress,
    ) -> StepResult {
        self.enter(Activity::Copy);
        let bytes = SCRATCH_BYTES.min(total - progress.done);
        let (repeats, _) = self.scratch.as_chunks_mut();
        repeats[..bytes.div_ceil(pattern.len())].fill(*pattern);

        self.space
            .write(to, progress.done, &self.scratch[..bytes])?;
        progress.advance(bytes, total)
    }

    fn convert(
        &mut self,
        (from, to): (&mut Operand, &mut Operand),
        total: usize,
        conversion: Conversion,
        progress: &mut Progress,
    ) -> StepResult {
        self.enter(Activity::Compute);
        let (source, target) = self.scratch.split_at_mut(SCRATCH_BYTES / 2);
        let (source_size, target_size) = (conversion.source().size(), conversion.target().size());
        let count = (source.len() / size_of::<f32>()).min(total - progress.done);
        let source = &mut source[..count * source_size];
        let target = &mut target[..count * target_size];

        if count > 0 {
            self.space.read(from, progress.done * source_size, source)?;
            conversion.apply(source, target);
            self.space.write(to, progress.done * target_size, target)?;
        }
        progress.advance(count, total)
    }
}
