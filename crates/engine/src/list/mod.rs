//! Command lists: queues whose commands run one after another, and may wait or replay a graph.
//!
//! Like the rest of the data path, a list allocates nothing while it runs, unless a metric query
//! is open.

mod action;
mod fuse;
mod perform;
mod space;
mod stage;
mod walk;

use std::sync::Arc;

use microtome_abi::doorbell::SleepFlag;
use microtome_abi::list::{Instruction, MAX_ARGUMENTS, Mark, Operation};
use microtome_abi::ring::{Completion, Descriptor, MAX_SEGMENTS, Segment, Status};
use microtome_abi::{Iova, QueueId, to_usize};
use microtome_compiler::{Budget, Charge, OverBudget};
use zerocopy::IntoBytes;

pub(crate) use self::action::{Action, Node};
pub(crate) use self::fuse::fuse;
use self::perform::{Resources, SCRATCH_BYTES, State};
use self::space::{Operand, Space, bad_address};
use self::walk::Walk;
pub(crate) use self::walk::{Executable, GraphEntry, GraphTable};
use crate::counters::{Activity, Meter};
use crate::data::Lanes;
use crate::data::{INVALID, NOT_PROCESSED, Ring};
use crate::dma::Hint;
use crate::link::{Link, View};
use crate::metrics::Collector;
use crate::quiescence::Quiescence;

/// After this many ticks, some tens of microseconds, a list lets the others have their turn.
const TURN_TICKS: u64 = 100_000;

/// How a list's turn ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Turn {
    Over,
    /// The list keeps its lane until [`List::poll`] says otherwise.
    InFlight,
}

pub(crate) struct List {
    pub id: QueueId,
    pub link: Arc<Link>,
    view: View,
    generation: u64,
    ring: Ring,
    /// The walk of the command in progress. Outside a replay it is the list's own, of one node.
    walk: Box<Walk>,
    current: Option<Current>,
    in_flight: bool,
    arguments: Vec<Mark>,
    spare_operands: Vec<Operand>,
    scratch: Box<[u32]>,
    collector: Collector,
    _charge: Charge,
}

struct Current {
    signal: Option<Mark>,
    replay: Option<Replay>,
}

struct Replay {
    id: u32,
    executable: Arc<Executable>,
    own_walk: Box<Walk>,
}

/// Borrows the fields that make a [`Space`], and leaves the others free.
macro_rules! space {
    ($list:expr) => {
        Space {
            link: &$list.link,
            queue: $list.id,
            view: &$list.view,
            ring: &$list.ring,
            arguments: &$list.arguments,
        }
    };
}

impl List {
    pub(crate) fn new(
        link: Arc<Link>,
        id: QueueId,
        ring: Ring,
        budget: &Budget,
    ) -> Result<Self, OverBudget> {
        let charge = budget.charge(SCRATCH_BYTES, "a command list")?;
        let (generation, view) = link.snapshot();
        Ok(Self {
            id,
            link,
            view,
            generation,
            ring,
            walk: Box::new(Walk::new(vec![Node::BARRIER], &[], Vec::new())),
            current: None,
            in_flight: false,
            arguments: Vec::with_capacity(MAX_ARGUMENTS),
            spare_operands: Vec::with_capacity(2 * MAX_SEGMENTS),
            scratch: vec![0; SCRATCH_BYTES / size_of::<u32>()].into(),
            collector: Collector::default(),
            _charge: charge,
        })
    }

    pub(crate) fn sleep_flag(&self) -> SleepFlag<'_> {
        SleepFlag::of_engine(&self.link.doorbells, self.id)
    }

    /// The driver rings the doorbell after a signal of its own. A signal from another engine thread rings none.
    pub(crate) fn prepare_to_sleep(&self) {
        if self.current.is_some() {
            self.link.wake_me_on_signal();
        }
    }

    #[inline]
    pub(crate) fn has_work(&mut self) -> bool {
        if self.in_flight {
            return false;
        }
        self.catch_up();
        match self.current {
            Some(_) => self.link.is_halted() || self.walk.can_go_on(space!(self)),
            None => self.ring.peek(&self.view.dma).is_some(),
        }
    }

    #[inline]
    fn catch_up(&mut self) {
        if self.link.generation() != self.generation {
            self.refresh();
        }
    }

    /// Moves to the newest view. The command in progress fails if what it runs is no longer served.
    #[cold]
    pub(crate) fn refresh(&mut self) {
        (self.generation, self.view) = self.link.snapshot();
        self.collector.prune();
        if let Err(refusal) = self.check_served() {
            self.abandon(refusal);
        }
    }

    /// Takes the newest DMA table alone, which work in flight allows.
    pub(crate) fn refresh_dma(&mut self) {
        self.view.dma = self.link.dma();
    }

    fn check_served(&self) -> Result<(), Completion> {
        let stopped = |model: u32| Err(Completion::new(Status::MODEL_NOT_STARTED, model.into()));
        // Something new under the same id comes from a recut, and the old one may run to its end.
        // New parameters need their model stopped first, which ends the command here.
        if let Some(replay) = self.current.as_ref().and_then(|now| now.replay.as_ref()) {
            let entry = self.view.graphs.find(replay.id)?;
            return entry.stopped_model.map_or(Ok(()), stopped);
        }
        match &self.walk.nodes[0].action {
            Action::Launch(launch) => self
                .view
                .models
                .find(launch.plan.model, launch.plan.id)
                .map(drop),
            _ => Ok(()),
        }
    }

    /// Runs commands until none can go on, the back end has taken one, or the turn is used up.
    pub(crate) fn run(
        &mut self,
        lanes: &mut Lanes,
        meter: &mut Meter,
        quiescence: Option<&Quiescence>,
    ) -> Turn {
        let mut activity = Some(Activity::Compute);
        let mut now = meter.switch(activity);
        let end = now + TURN_TICKS;

        while now < end && (self.current.is_some() || self.fetch(now)) {
            if self.link.is_halted() {
                self.abandon(NOT_PROCESSED);
            }
            if self.current.is_none() {
                now = microtome_os::clock::now();
                continue;
            }

            let mut resources = Resources {
                space: space!(self),
                lanes,
                scratch: self.scratch.as_mut_bytes(),
                collector: &mut self.collector,
                meter,
                activity,
                quiescence,
            };
            let mut state = self.walk.step(&mut resources, &mut now);
            while state == State::Running && now < end && !self.link.is_halted() {
                state = self.walk.step(&mut resources, &mut now);
            }
            activity = resources.activity;

            if self.settle(state) == Turn::InFlight {
                return Turn::InFlight;
            }
            if state == State::Parked {
                break;
            }
        }
        Turn::Over
    }

    /// Looks at the work in flight, and takes in its results if it has ended.
    pub(crate) fn poll(&mut self, lanes: &mut Lanes, meter: &mut Meter) -> Turn {
        let mut resources = Resources {
            space: space!(self),
            lanes,
            scratch: self.scratch.as_mut_bytes(),
            collector: &mut self.collector,
            meter,
            activity: Some(Activity::Compute),
            quiescence: None,
        };
        let state = self.walk.step(&mut resources, &mut 0);
        self.settle(state)
    }

    #[inline]
    fn settle(&mut self, state: State) -> Turn {
        if state == State::Done {
            self.finish();
        }
        self.in_flight = state == State::InFlight;
        match self.in_flight {
            true => Turn::InFlight,
            false => Turn::Over,
        }
    }

    /// Completes every command of a halted list. Bounded, because a tenant can refill its ring.
    pub(crate) fn flush(&mut self) {
        self.abandon(NOT_PROCESSED);
        for _ in 0..self.ring.depth() {
            if self.fetch(0) {
                self.abandon(NOT_PROCESSED);
            }
        }
    }

    /// Takes the next command, if there is one. One that is refused is completed at once.
    #[inline]
    fn fetch(&mut self, now: u64) -> bool {
        let Some(descriptor) = self.ring.fetch(&self.view.dma) else {
            return false;
        };
        // After the fetch, so that the view has all that the tenant set up before it wrote this.
        self.catch_up();
        if let Err(refusal) = self.admit(&descriptor, now) {
            self.abandon(refusal);
        }
        true
    }

    #[inline]
    fn admit(&mut self, descriptor: &Descriptor, now: u64) -> Result<(), Completion> {
        let instruction = Instruction::decode(descriptor);
        self.current = Some(Current {
            signal: instruction.and_then(|instruction| instruction.signal),
            replay: None,
        });
        self.arguments.clear();
        self.walk.restart(now);

        match instruction.ok_or(INVALID)?.operation {
            Operation::Replay { graph, arguments } => self.start_replay(graph, arguments, now),
            operation => {
                let View {
                    dma,
                    models,
                    queries,
                    ..
                } = &self.view;
                let find_plan = |model, plan| models.find(model, plan).cloned();
                let action =
                    Action::check(operation, dma, find_plan, queries, &mut self.spare_operands)?;
                self.walk.nodes[0].action = action;
                Ok(())
            }
        }
    }

    #[inline]
    fn start_replay(&mut self, id: u32, arguments: Segment, now: u64) -> Result<(), Completion> {
        let count = to_usize(arguments.length);
        if count > MAX_ARGUMENTS {
            return Err(INVALID);
        }
        self.arguments.resize(count, Mark::default());
        let (address, marks) = (Iova(arguments.address), self.arguments.as_mut_bytes());
        (self.view.dma.read(address, marks, &mut Hint::default()))
            .map_err(|unmapped| bad_address(unmapped.0))?;

        let executable = self.view.graphs.find(id)?.executable.clone();
        let Some(walk) = executable.take(self.collector.is_probing()) else {
            if !self.link.is_halted() {
                return Err(Completion::new(Status::GRAPH_BUSY, id.into()));
            }
            space!(self).warn(NOT_PROCESSED);
            space!(self).signal_all(executable.signals.iter().copied());
            return Err(NOT_PROCESSED);
        };
        let own_walk = std::mem::replace(&mut self.walk, walk);
        self.walk.restart(now);
        if let Some(current) = &mut self.current {
            current.replay = Some(Replay {
                id,
                executable,
                own_walk,
            });
        }
        self.check_served()
    }

    #[cold]
    fn abandon(&mut self, failure: Completion) {
        if self.current.is_some() {
            self.walk.abandon(failure, space!(self));
            self.finish();
        }
    }

    /// Completes the command in progress. The next replay of a graph may follow the signal at once.
    #[inline]
    fn finish(&mut self) {
        let mut result = self.walk.result;
        if let Some(mark) = self.release()
            && let Err(failure) = space!(self).signal(mark)
            && result.status == Status::SUCCESS
        {
            result = failure;
        }
        if !self.link.is_ending() {
            self.ring.complete(&self.view.dma, std::iter::once(result));
            self.link.notify(self.id);
        }
    }

    /// Lets go of what the command in progress holds, and returns its signal.
    #[inline]
    fn release(&mut self) -> Option<Mark> {
        let Current { signal, replay } = self.current.take()?;
        if let Some(replay) = replay {
            let walk = std::mem::replace(&mut self.walk, replay.own_walk);
            replay.executable.put_back(walk);
        }
        let action = std::mem::replace(&mut self.walk.nodes[0].action, Action::Barrier);
        if let Action::Launch(launch) = action {
            self.spare_operands = launch.operands;
        }
        signal
    }
}

impl Drop for List {
    /// Another list may replay the graph that this one was in the middle of.
    fn drop(&mut self) {
        self.walk.withdraw_calls(space!(self));
        self.release();
    }
}
