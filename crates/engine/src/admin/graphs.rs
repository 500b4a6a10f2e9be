//! Commands that check graphs and prepare them for replay.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use microtome_abi::admin::{Failure, FailureKind, Instantiate, Payload, Reply};
use microtome_abi::list::{Edge, Instruction, MAX_COMMANDS, MAX_EDGES};
use microtome_abi::ring::{Completion, Descriptor, Status};
use microtome_abi::{Iova, to_usize};
use microtome_compiler::Charge;
use zerocopy::FromBytes;

use super::replies::{failure, invalid, wrong_state};
use super::tenancy::Tenancy;
use crate::data::{INVALID, ServedPlan};
use crate::dma::{DmaTable, Hint};
use crate::list::{Action, Executable, GraphEntry, GraphTable, Node, fuse};
use crate::memory::MemoryTable;

const MAX_GRAPHS: usize = 4096;

/// A graph, and the checked commands that it can be prepared from again.
pub(super) struct Instance {
    nodes: Vec<Node>,
    edges: Vec<Edge>,
    /// Ids of a model and one of its plans.
    plans: BTreeSet<(u32, u32)>,
    allocations: BTreeSet<Iova>,
    recordings: usize,
    executable: Arc<Executable>,
    _charge: Charge,
}

impl Instance {
    pub(super) fn uses_model(&self, id: u32) -> bool {
        self.plans.iter().any(|&(model, _)| model == id)
    }

    pub(super) fn uses_plan(&self, model: u32, plan: u32) -> bool {
        self.plans.contains(&(model, plan))
    }

    pub(super) fn uses_allocation(&self, address: Iova) -> bool {
        self.allocations.contains(&address)
    }
}

/// The graph's part of a dump.
impl fmt::Display for Instance {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (commands, recordings) = (self.nodes.len(), self.recordings);
        write!(formatter, "commands: {commands}, recordings: {recordings}")
    }
}

impl Tenancy {
    pub(super) fn instantiate(&mut self, request: &Instantiate) -> Result<Reply, Failure> {
        if self.graphs.len() == MAX_GRAPHS {
            let message = format!("the device has {MAX_GRAPHS} graphs, which is the most");
            return Err(Failure::new(FailureKind::OutOfMemory, message));
        }
        let descriptors: Vec<Descriptor> =
            self.array(request.commands, "commands", MAX_COMMANDS)?;
        let edges: Vec<Edge> = self.array(request.edges, "edges", MAX_EDGES)?;
        let is_sound =
            |edge: &&Edge| edge.before < edge.after && (edge.after as usize) < descriptors.len();
        if let Some(Edge { before, after }) = edges.iter().find(|edge| !is_sound(edge)) {
            return Err(invalid(format!(
                "the edge from {before} to {after} does not lead to a later command"
            )));
        }

        let memory = self.allocations.table();
        let mut charge = self.engine.budget.charge(0, "a graph").map_err(failure)?;
        let mut nodes = Vec::with_capacity(descriptors.len());
        self.link.with_dma(|dma| {
            for (index, descriptor) in descriptors.iter().enumerate() {
                let node = self.check(descriptor, dma, &memory);
                let node = node.map_err(|refusal| explain(index, refusal))?;
                charge.grow(node.bytes(), "a graph").map_err(failure)?;
                nodes.push(node);
            }
            Ok(())
        })?;
        drop(charge);

        let instance = self.prepare_graph(nodes, edges)?;
        let id = self.new_id()?;
        self.graphs.insert(id, instance);
        self.offer();
        Ok(Reply::Id(id.into()))
    }

    fn array<T: FromBytes>(
        &self,
        payload: Payload,
        what: &str,
        most: usize,
    ) -> Result<Vec<T>, Failure> {
        let (bytes, size) = (to_usize(payload.length), size_of::<T>());
        if !bytes.is_multiple_of(size) {
            return Err(invalid(format!(
                "the graph's {what} take {size} bytes each, and there are {bytes}"
            )));
        }
        if bytes / size > most {
            let count = bytes / size;
            let message = format!("the graph has {count} {what}, and the most is {most}");
            return Err(Failure::new(FailureKind::Unsupported, message));
        }

        let copy = self.complete(None, payload, &format!("the array of {what}"))?;
        let entries = copy.bytes().chunks_exact(size).flat_map(T::read_from_bytes);
        Ok(entries.collect())
    }

    /// Unlike a list, a graph may name a model that is stopped.
    fn check(
        &self,
        descriptor: &Descriptor,
        dma: &DmaTable,
        memory: &MemoryTable,
    ) -> Result<Node, Completion> {
        let find_plan = |model, plan: u32| {
            let loaded = self.models.get(&model);
            let loaded = loaded.ok_or(Completion::new(Status::UNKNOWN_MODEL, model.into()))?;
            let served = loaded.plan(plan).cloned();
            served.ok_or(Completion::new(Status::UNKNOWN_PLAN, plan.into()))
        };
        let Instruction { operation, signal } = Instruction::decode(descriptor).ok_or(INVALID)?;
        let action = Action::check(
            operation,
            dma,
            find_plan,
            &self.query_table(),
            &mut Vec::new(),
        )?;
        let node = Node { action, signal };
        node.check_reach(dma, memory)?;
        Ok(node)
    }

    fn prepare_graph(&self, nodes: Vec<Node>, edges: Vec<Edge>) -> Result<Instance, Failure> {
        let (budget, memory) = (&self.engine.budget, self.allocations.table());
        // The executable has up to two copies of both, and some numbers for each node.
        let bytes = nodes.iter().map(Node::bytes).sum::<usize>() + size_of_val(&edges[..]);
        let charge = budget.charge(4 * bytes, "a graph").map_err(failure)?;

        let (mut plans, mut allocations) = (BTreeSet::new(), BTreeSet::new());
        for node in &nodes {
            if let Action::Launch(launch) = &node.action {
                plans.insert((launch.plan.model, launch.plan.id));
            }
            for range in node.action.ranges() {
                let found = memory.find(range.address, range.bytes, &mut Hint::default());
                allocations.extend(found.map(|(allocation, _)| allocation.address));
            }
        }

        // A query cannot see the layers inside a recording.
        let probes = |node: &Node| matches!(&node.action, Action::BeginQuery(query) if query.probe().is_some());
        let plain = Executable::new(nodes.clone(), &edges, Vec::new());
        let executable = match self.engine.backend.recorder() {
            Some(recorder) if !nodes.iter().any(probes) => {
                let fused = fuse(&nodes, &edges, recorder, &memory, budget).map_err(failure)?;
                fused.or_when_probed(plain)
            }
            _ => plain,
        };
        Ok(Instance {
            nodes,
            edges,
            plans,
            allocations,
            recordings: executable.recordings,
            executable: Arc::new(executable),
            _charge: charge,
        })
    }

    /// The graphs that use a model, prepared again with other plans for it. With no model, all graphs.
    pub(super) fn graphs_with_plans(
        &self,
        model: Option<u32>,
        new_plan: impl Fn(u32, u32) -> Option<Arc<ServedPlan>>,
    ) -> Result<Vec<(u32, Instance)>, Failure> {
        let prepare_again = |(&id, old): (&u32, &Instance)| {
            let mut nodes = old.nodes.clone();
            for node in &mut nodes {
                if let Action::Launch(launch) = &mut node.action
                    && model.is_none_or(|model| launch.plan.model == model)
                {
                    launch.plan = new_plan(launch.plan.model, launch.plan.id)
                        .expect("an update keeps every plan");
                }
            }
            Ok((id, self.prepare_graph(nodes, old.edges.clone())?))
        };
        let users = self
            .graphs
            .iter()
            .filter(|(_, old)| model.is_none_or(|model| old.uses_model(model)));
        users.map(prepare_again).collect()
    }

    pub(super) fn release_graph(&mut self, id: u32) -> Result<(), Failure> {
        let removed = self.graphs.remove(&id);
        removed.ok_or_else(|| invalid(format!("no graph has id {id}")))?;
        self.withdraw();
        Ok(())
    }

    pub(super) fn require_unused(
        &self,
        what: &str,
        uses: impl Fn(&Instance) -> bool,
    ) -> Result<(), Failure> {
        match self.graphs.values().any(uses) {
            true => Err(wrong_state(format!(
                "an executable graph uses the {what}: drop that first"
            ))),
            false => Ok(()),
        }
    }

    pub(super) fn graph_table(&self) -> GraphTable {
        let entry = |(&id, instance): (&u32, &Instance)| {
            let mut models = instance.plans.iter().map(|&(model, _)| model);
            GraphEntry {
                id,
                stopped_model: models.find(|model| !self.models[model].is_started()),
                executable: instance.executable.clone(),
            }
        };
        GraphTable(self.graphs.iter().map(entry).collect())
    }
}

/// Puts into words what a list would have completed a command with.
fn explain(index: usize, Completion { status, value, .. }: Completion) -> Failure {
    let problem = match status {
        Status::UNKNOWN_MODEL => format!("names model {value}, which is not loaded"),
        Status::UNKNOWN_PLAN => format!("names plan {value}, which its model does not have"),
        Status::UNKNOWN_QUERY => format!("names query {value}, which does not exist"),
        Status::INVALID_ROWS => format!("cannot run {value} rows"),
        Status::INPUT_TOO_SHORT => format!("has an input of fewer than {value} bytes"),
        Status::OUTPUT_TOO_SHORT => format!("has an output of fewer than {value} bytes"),
        Status::BAD_ADDRESS => format!("names {value:#x}, which is not mapped or allocated"),
        _ => "is malformed, or cannot be part of a graph".to_owned(),
    };
    invalid(format!("command {index} of the graph {problem}"))
}
