//! A walk through a graph: which of its nodes may run next. An unmet wait holds up only what
//! depends on it.

use std::sync::{Arc, Mutex};

use microtome_abi::Iova;
use microtome_abi::list::{Edge, Mark};
use microtome_abi::ring::{Completion, Status};
use microtome_os::clock;

use super::action::{Action, Launch, Node};
use super::perform::{Progress, Resources, State};
use super::space::Space;
use super::stage::Stage;
use crate::data::{SUCCESS, Totals};
use crate::lock;

/// A graph that is ready for replay. The list that replays it takes its walk, and puts it back.
pub(crate) struct Executable {
    walk: Mutex<Option<Box<Walk>>>,
    /// How many parts of it the back end runs as one.
    pub recordings: usize,
    /// All its signals, for a replay that is stopped while another list has the walk.
    pub(super) signals: Vec<Mark>,
}

impl Executable {
    pub(crate) fn new(nodes: Vec<Node>, edges: &[Edge], stages: Vec<Stage>) -> Self {
        Self {
            recordings: stages.len(),
            signals: nodes.iter().filter_map(|node| node.signal).collect(),
            walk: Mutex::new(Some(Box::new(Walk::new(nodes, edges, stages)))),
        }
    }

    /// Adds the same graph without recordings, for the replays whose layers a query wants to see.
    pub(crate) fn or_when_probed(self, plain: Self) -> Self {
        if let Some(walk) = lock(&self.walk).as_mut().filter(|_| self.recordings > 0) {
            walk.twin = lock(&plain.walk).take();
        }
        self
    }

    pub(super) fn take(&self, is_probed: bool) -> Option<Box<Walk>> {
        let mut walk = lock(&self.walk).take()?;
        let is_plain = walk.stages.is_empty();
        if let Some(mut twin) = walk.twin.take_if(|_| is_plain != is_probed) {
            twin.twin = Some(walk);
            return Some(twin);
        }
        Some(walk)
    }

    pub(super) fn put_back(&self, walk: Box<Walk>) {
        *lock(&self.walk) = Some(walk);
    }
}

pub(crate) struct GraphEntry {
    pub id: u32,
    /// One of its models that is stopped.
    pub stopped_model: Option<u32>,
    pub executable: Arc<Executable>,
}

/// The graphs that may be replayed, in order of id.
#[derive(Clone, Default)]
pub(crate) struct GraphTable(pub Arc<[GraphEntry]>);

impl GraphTable {
    pub(super) fn find(&self, id: u32) -> Result<&GraphEntry, Completion> {
        let found = self.0.binary_search_by_key(&id, |entry| entry.id);
        Ok(&self.0[found.map_err(|_| Completion::new(Status::UNKNOWN_GRAPH, id.into()))?])
    }
}

/// Marks a node that has ended, in place of the number of nodes that it still waits for.
const ENDED: u32 = u32::MAX;

/// Nodes, and all the memory that running them needs.
pub(super) struct Walk {
    pub nodes: Vec<Node>,
    stages: Vec<Stage>,
    /// The graph's other form: one has recorded stages, and the other runs each command by itself.
    twin: Option<Box<Walk>>,
    /// The successors of node `n` are from `first_successor[n]` up to `first_successor[n + 1]`.
    successors: Vec<u32>,
    first_successor: Vec<usize>,
    predecessors: Vec<u32>,
    roots: Vec<u32>,

    waits_for: Vec<u32>,
    /// A stack, whose top is the node in progress.
    ready: Vec<u32>,
    parked: Vec<u32>,
    progress: Progress,
    /// When the node in progress began, in ticks.
    started: u64,
    /// The first failure, or success so far.
    pub result: Completion,
}

impl Walk {
    pub(super) fn new(nodes: Vec<Node>, edges: &[Edge], stages: Vec<Stage>) -> Self {
        // The lowest successor comes last, and so runs first: commands keep their order where they can.
        let mut edges = edges.to_vec();
        edges.sort_unstable_by_key(|edge| (edge.before, std::cmp::Reverse(edge.after)));
        let count = nodes.len();
        let mut predecessors = vec![0; count];
        for edge in &edges {
            predecessors[edge.after as usize] += 1;
        }

        let first_from = |node| edges.partition_point(|edge| (edge.before as usize) < node);
        let numbered = (0..).zip(&predecessors);
        let mut roots: Vec<_> = numbered
            .filter_map(|(node, &before)| (before == 0).then_some(node))
            .collect();
        roots.reverse();
        Self {
            nodes,
            stages,
            twin: None,
            successors: edges.iter().map(|edge| edge.after).collect(),
            first_successor: (0..=count).map(first_from).collect(),
            predecessors,
            roots,
            waits_for: vec![ENDED; count],
            ready: Vec::with_capacity(count),
            parked: Vec::with_capacity(count),
            progress: Progress::default(),
            started: 0,
            result: SUCCESS,
        }
    }

    pub(super) fn restart(&mut self, now: u64) {
        self.waits_for.copy_from_slice(&self.predecessors);
        self.ready.clear();
        self.ready.extend_from_slice(&self.roots);
        self.parked.clear();
        (self.progress, self.started, self.result) = (Progress::default(), now, SUCCESS);
    }

    /// Whether [`Self::step`] would get anywhere.
    pub(super) fn can_go_on(&self, space: Space<'_>) -> bool {
        !self.ready.is_empty() || self.parked.is_empty() || self.next_unparked(space).is_some()
    }

    /// Finds a parked node whose wait is over. Gives its position among the parked nodes, and the wait's result.
    fn next_unparked(&self, space: Space<'_>) -> Option<(usize, Result<(), Completion>)> {
        self.parked.iter().enumerate().find_map(|(index, &node)| {
            match space.is_reached(self.nodes[node as usize].action.awaited()?) {
                Ok(false) => None,
                reached => Some((index, reached.map(drop))),
            }
        })
    }

    /// Takes one step of one node, and says where that leaves the whole walk. It updates `now`.
    #[inline]
    pub(super) fn step(&mut self, resources: &mut Resources<'_>, now: &mut u64) -> State {
        let space = resources.space;
        let Some(&node) = self.ready.last() else {
            return self.unpark(space, *now);
        };

        let action = &mut self.nodes[node as usize].action;
        let progress = &mut self.progress;
        if !progress.in_flight {
            progress.step_began = *now;
        }
        let copied_before = resources.meter.copy_ticks(*now);
        let stepped = action.step(progress, &mut self.stages, resources);
        let is_in_flight = stepped == Ok(State::InFlight);
        if !is_in_flight {
            *now = clock::now();
        }
        progress.copying_ticks += resources
            .meter
            .copy_ticks(*now)
            .saturating_sub(copied_before);
        if is_in_flight {
            return State::InFlight;
        }
        progress.busy_ticks += now.saturating_sub(progress.step_began);
        if stepped == Ok(State::Running) {
            return State::Running;
        }

        self.ready.pop();
        let progress = std::mem::take(progress);
        let ticks = now.saturating_sub(std::mem::replace(&mut self.started, *now));
        let mut count =
            |launch: &Launch| count(launch, resources, stepped.is_err(), ticks, &progress);
        match action {
            Action::Launch(launch) => count(launch),
            Action::Recorded(index) => self.stages[*index].launches.iter().for_each(count),
            _ => {}
        }
        match stepped {
            Ok(State::Parked) => self.parked.push(node),
            _ => self.end(node, stepped.map(drop), space),
        }

        match self.ready.is_empty() && self.parked.is_empty() {
            true => State::Done,
            false => State::Running,
        }
    }

    fn unpark(&mut self, space: Space<'_>, now: u64) -> State {
        if self.parked.is_empty() {
            return State::Done;
        }
        let Some((index, result)) = self.next_unparked(space) else {
            return State::Parked;
        };
        let node = self.parked.swap_remove(index);
        self.started = now;
        self.end(node, result, space);
        State::Running
    }

    #[inline]
    fn end(&mut self, node: u32, result: Result<(), Completion>, space: Space<'_>) {
        let node = node as usize;
        if let Err(failure) = result {
            self.fail(failure, space);
        }
        if let Some(Err(failure)) = self.nodes[node].signal.map(|mark| space.signal(mark)) {
            self.fail(failure, space);
        }

        self.waits_for[node] = ENDED;
        let successors = self.first_successor[node]..self.first_successor[node + 1];
        for &next in &self.successors[successors] {
            self.waits_for[next as usize] -= 1;
            if self.waits_for[next as usize] == 0 {
                self.ready.push(next);
            }
        }
    }

    #[cold]
    fn fail(&mut self, failure: Completion, space: Space<'_>) {
        if self.result.status == Status::SUCCESS {
            self.result = failure;
            space.warn(failure);
        }
    }

    /// Ends the walk without its remaining work. It still signals, so that nobody waits for ever.
    #[cold]
    pub(super) fn abandon(&mut self, failure: Completion, space: Space<'_>) {
        self.fail(failure, space);
        self.withdraw_calls(space);

        self.ready.clear();
        let nodes = self.nodes.iter().zip(&mut self.waits_for);
        space.signal_all(nodes.filter_map(|(node, waits_for)| {
            (node.signal).filter(|_| std::mem::replace(waits_for, ENDED) != ENDED)
        }));
    }

    /// Gives up every wait, and tells the driver that its functions are no longer wanted.
    pub(super) fn withdraw_calls(&mut self, space: Space<'_>) {
        let withdrawal = |node: u32| match self.nodes[node as usize].action {
            Action::Call(Iova(address)) => Some(Mark { address, value: 0 }),
            _ => None,
        };
        space.signal_all(self.parked.drain(..).filter_map(withdrawal));
    }
}

/// Counts a launch as an op of its model.
#[inline]
fn count(
    Launch { plan, rows, .. }: &Launch,
    resources: &mut Resources<'_>,
    failed: bool,
    ticks: u64,
    progress: &Progress,
) {
    let mut totals = Totals {
        rows: *rows as u64,
        batches: match *rows <= plan.max_rows {
            true => 1,
            false => rows.div_ceil(plan.max_rows) as u64,
        },
        ..Totals::default()
    };
    totals.add_ops(1, failed.into(), ticks);
    plan.counters.add(resources.space.queue, &totals);

    let copying = progress.copying_ticks;
    let tally = totals.split([copying, progress.busy_ticks.saturating_sub(copying)]);
    resources.meter.count(plan.counters.slot, &tally);
    resources.meter.count_latency(plan.counters.slot, ticks, 1);
    if !resources.collector.is_idle() {
        resources.collector.count(&tally);
    }
}
