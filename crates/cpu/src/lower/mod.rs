//! Turns a graph into a plan, one group of nodes at a time.

mod layout;
mod loops;
mod order;
mod placement;
mod schedule;
mod search;
mod stacks;
mod store;

use microtome_compiler::group::{self, Group, Kernels};
use microtome_compiler::ir::{Graph, Node, TensorType, ValueId};
use microtome_compiler::{Budget, Error};
use microtome_engine::probe::Layer;

pub use layout::{Around, Layout};
pub use order::Order;
pub use placement::Placement;
pub use schedule::{Draft, Source};
use schedule::{Schedule, Slot};
pub use store::WeightStore;

use crate::lone_row::LoneRow;
use crate::plan::CpuPlan;
use crate::simd::InstructionSet;
use crate::steps;
use crate::team::Team;

/// A generous bound on the bookkeeping for one value or one operand of a node.
const ENTRY_BYTES: usize = 512;

/// The choices that a plan is made under.
#[derive(Clone, Copy)]
pub struct Options {
    pub set: InstructionSet,
    pub team: Team,
    pub winograd: bool,
    /// Whether layers round their factors to `bfloat16`.
    pub bfloat16: bool,
}

/// What the rows of a plan are.
#[derive(Clone, Copy, PartialEq)]
pub enum Rows {
    /// Runs of a whole graph, which has its inputs and outputs in its arena.
    Whole,
    /// Runs of a segment that sees whole sequences, at most so many.
    Sequences(usize),
    /// The same for a segment that treats each token alone.
    Tokens(usize),
}

pub fn lower(
    (graph, rows): (&Graph, Rows),
    options: Options,
    budget: &Budget,
    weights: &mut WeightStore,
) -> Result<CpuPlan, Error> {
    let operands: usize = graph.nodes().iter().map(|node| node.inputs.len()).sum();
    let charge = budget.charge_heap((graph.values().len() + operands) * ENTRY_BYTES, "a plan")?;
    let mut lowering = Lowering::new((graph, rows), options, budget, weights);

    let mut inputs = Vec::new();
    for &input in graph.inputs() {
        let slot = lowering.schedule.slot(graph.tensor_type(input).bytes());
        let layout = Layout::dense(lowering.elements(input));
        lowering.place(input, Source::Slot(slot), layout);
        inputs.push(slot);
    }
    for group in group::group(graph, &lowering) {
        lowering.group(&group)?;
    }
    let mut slots = inputs.clone();
    for &output in graph.outputs() {
        slots.push(lowering.output(output, &slots));
    }
    let outputs = slots.split_off(inputs.len());

    lowering.schedule.settle_constants()?;
    Ok(CpuPlan {
        lone_row: (rows == Rows::Whole)
            .then(|| LoneRow::new(graph, budget))
            .flatten(),
        ..lowering.schedule.finish(options, &inputs, &outputs, charge)
    })
}

/// A plan in the making.
pub struct Lowering<'a> {
    pub graph: &'a Graph,
    pub options: Options,
    pub budget: &'a Budget,
    pub weights: &'a mut WeightStore,
    pub max_rows: usize,
    schedule: Schedule,
    /// For each value that owns its bytes, every form that it exists in, starting with the original.
    placed: Vec<Vec<Placement>>,
    /// For each value that is read just once, by a node, that node.
    sole_readers: Vec<Option<&'a Node>>,
    /// For each value that a node writes, that node.
    writers: Vec<Option<&'a Node>>,
    /// For each value, whether another node's step does the work of its node.
    fused: Vec<bool>,
    /// The maps of the group being lowered.
    maps: Vec<&'a Node>,
    /// The nodes whose work the step being drafted does.
    drafted: Vec<&'a Node>,
}

impl<'a> Lowering<'a> {
    fn new(
        (graph, rows): (&'a Graph, Rows),
        options: Options,
        budget: &'a Budget,
        weights: &'a mut WeightStore,
    ) -> Self {
        let uses = graph.use_counts();
        let mut sole_readers = vec![None; uses.len()];
        let mut writers = vec![None; uses.len()];
        for node in graph.nodes() {
            writers[node.output.0] = Some(node);
            for input in node.inputs.iter().filter(|input| uses[input.0] == 1) {
                sole_readers[input.0] = Some(node);
            }
        }

        let max_rows = schedule::max_rows(graph, rows, budget);
        Self {
            graph,
            options,
            budget,
            weights,
            max_rows,
            schedule: Schedule::new(rows, max_rows),
            placed: vec![Vec::new(); uses.len()],
            sole_readers,
            writers,
            maps: Vec::new(),
            fused: vec![false; uses.len()],
            drafted: Vec::new(),
        }
    }

    pub fn shape(&self, value: ValueId) -> &'a [usize] {
        &self.graph.tensor_type(value).shape
    }

    /// Lowers the head of `group`, whose step may take some of the maps, and then the other maps.
    fn group(&mut self, group: &Group) -> Result<(), Error> {
        let nodes = self.graph.nodes();
        let moves = group.moves.iter().map(|&position| &nodes[position]);
        for node in moves.clone() {
            steps::lower(self, node)?;
        }
        self.maps = group
            .maps
            .iter()
            .map(|&position| &nodes[position])
            .collect();
        self.drafted = moves.collect();

        if let Some(head) = group.head.map(|position| &nodes[position]) {
            if !self.fused[head.output.0] {
                self.drafted.push(head);
                steps::lower(self, head)?;
            }
            self.drafted.clear();
        }
        steps::lower_maps(self);
        Ok(())
    }

    /// The maps of the group being lowered that no step has taken yet, in order.
    pub fn maps(&self) -> Vec<&'a Node> {
        let maps = self.maps.iter().copied();
        maps.filter(|node| !self.fused[node.output.0]).collect()
    }

    /// Appends a step that writes `output` in `order`.
    pub fn write(&mut self, draft: Draft, output: ValueId, order: Order) {
        self.write_as(draft, output, order.layout(self.elements(output)));
    }

    /// The same for any packed layout.
    pub fn write_as(&mut self, draft: Draft, output: ValueId, layout: Layout) {
        let source = self.push(draft, self.graph.tensor_type(output));
        self.place(output, source, layout);
    }

    /// Appends a step whose output is no value of the graph.
    pub fn push(&mut self, draft: Draft, tensor: &TensorType) -> Source {
        let kernel = format!("{} -> {tensor}", draft.description);
        let layer = Layer::new(kernel, self.graph, &self.drafted);
        Source::Slot(self.schedule.push(draft, layer, tensor))
    }

    /// Records that the step being drafted does the work of `node` too.
    pub fn fuse(&mut self, node: &'a Node) {
        self.fused[node.output.0] = true;
        self.drafted.push(node);
    }
}

impl Kernels for Lowering<'_> {
    const MAX_MAPS: usize = steps::MAX_MAPS;

    fn fuses(&self, node: &Node) -> bool {
        !self.fused[node.output.0] && steps::fuses(self, node)
    }

    fn has_epilogue(&self, node: &Node) -> bool {
        !self.fused[node.output.0] && steps::has_epilogue(node)
    }
}
