//! From a graph to a [`Schedule`]. It is pure: no card and no library takes part.
//!
//! `patterns` groups the nodes that run as one launch. Each other module lowers one kind of group,
//! and asks `tensors` for its inputs in the type and order that its kernel reads. Most kernels are
//! generated: `heads` starts those with a product, a window or a norm, and `maps` finishes them.

mod attention;
mod concat;
mod coupling;
mod credit;
mod demands;
mod forest;
mod heads;
mod indexing;
mod layer;
mod lines;
mod maps;
mod patterns;
mod product;
mod quantized;
mod recurrent;
mod resident;
mod sampling;
mod sequences;
mod strides;
mod sums;
mod tensors;
mod views;
mod weights;
mod windows;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use microtome_compiler::ir::{Node, Op, ValueId, View};
use microtome_compiler::{Error, Graph, decompose};
use microtome_convert::ElementType;

use crate::Precision;
use crate::kernels::Kernel;
use crate::schedule::{Arguments, Call, Launch, Place, Schedule, Tensor, WeightKey, narrow};
use crate::variants::Family;
use concat::{Home, homes};
use demands::{Demand, demands};
use patterns::Group;
use tensors::Form;

type Result<T = ()> = std::result::Result<T, Error>;

/// Kernels index one row of a tensor with 32 bits, and may round its size up to a whole block.
const MAX_ELEMENTS: usize = 1 << 30;
/// Bounds the time for which a model keeps the compiler busy. Large models have fewer than 100.
const MAX_GENERATED_KERNELS: usize = 1024;
const WARP: usize = 32;
const BLOCK: usize = 256;

/// Chooses the fusions, layouts and kernels of `graph`, or names what the GPU cannot run.
pub fn lower(graph: &Graph, precision: Precision) -> Result<Schedule> {
    let simpler = decompose(graph, |node| {
        matches!(node.op, Op::DynamicScale | Op::DynamicQuantize | Op::Append)
            || attention::lacks_kernel(graph, node, precision)
    })?;
    let graph = simpler.as_ref().unwrap_or(graph);
    for value in graph.values() {
        require_small(value.tensor_type.elements(), "a tensor")?;
    }

    let mut lowering = Lowering {
        graph,
        precision,
        forms: HashMap::new(),
        views: HashMap::new(),
        homes: homes(graph),
        rooms: HashMap::new(),
        filled: HashSet::new(),
        known_weights: HashMap::new(),
        demands: demands(graph, precision),
        sources: HashSet::new(),
        schedule: Schedule {
            launches: Vec::new(),
            buffers: Vec::new(),
            weights: Vec::new(),
            inputs: Vec::new(),
            outputs: Vec::new(),
            work: 0,
            resident: None,
        },
    };

    for &input in graph.inputs() {
        let tensor = lowering.define(input, graph.tensor_type(input).element_type, None);
        lowering.schedule.inputs.push(buffer_of(tensor));
    }
    for (group, nodes) in patterns::group(graph, precision) {
        let first = lowering.schedule.launches.len();
        lowering.group(&group)?;
        lowering.credit(first, &nodes);
    }
    for &output in graph.outputs() {
        let tensor = lowering.plain(output, graph.tensor_type(output).element_type);
        lowering.schedule.outputs.push(buffer_of(tensor));
    }

    lowering.bundle_maps();
    let sources = lowering.schedule.launches.iter().map(|it| &it.source);
    let kernels = HashSet::<_>::from_iter(sources.flatten()).len();
    if kernels > MAX_GENERATED_KERNELS {
        return Err(Error::unsupported(format!(
            "the model needs {kernels} different kernels, and the GPU back end compiles at most \
             {MAX_GENERATED_KERNELS}"
        )));
    }

    lowering.count_bytes();
    lowering.schedule.resident = lowering.resident();
    Ok(lowering.schedule)
}

fn buffer_of(tensor: Tensor) -> usize {
    match tensor.place {
        Place::Buffer(buffer) => buffer,
        _ => unreachable!("no input or output of a graph is constant"),
    }
}

fn require_small(size: usize, what: &str) -> Result {
    if size > MAX_ELEMENTS {
        return Err(Error::unsupported(format!(
            "{what} spans {size} elements, and the GPU back end takes at most {MAX_ELEMENTS}"
        )));
    }
    Ok(())
}

struct Lowering<'a> {
    graph: &'a Graph,
    precision: Precision,
    /// By storage: first as it was computed, then as it has been converted.
    forms: HashMap<ValueId, Vec<Form>>,
    /// By storage: the values that are only walks over another's buffer.
    views: HashMap<ValueId, (Tensor, View)>,
    /// By storage: where the pieces of concatenations belong.
    homes: HashMap<ValueId, Home>,
    /// The buffers of the concatenations into which a piece has been written ahead of time.
    rooms: HashMap<ValueId, Form>,
    /// The parts of buffers to which a piece has been copied.
    filled: HashSet<(Place, View)>,
    known_weights: HashMap<WeightKey, usize>,
    /// By storage.
    demands: Vec<Demand>,
    /// Of the generated kernels so far.
    sources: HashSet<Arc<str>>,
    schedule: Schedule,
}

impl<'a> Lowering<'a> {
    fn group(&mut self, group: &Group) -> Result {
        match group {
            Group::Layer(layer) => self.layer(layer)?,
            Group::Siblings(nodes) => self.siblings(nodes)?,
            Group::Maps(maps) => self.maps(maps)?,
            Group::Single(node) => self.single(node)?,
        }
        Ok(())
    }

    fn single(&mut self, node: &Node) -> Result {
        match &node.op {
            Op::Copy(_) => self.copy(node),
            Op::Attention(op) => self.attention(node, op)?,
            &Op::Concat { axis } => self.concat(node, axis),
            &Op::Gather { axis } => self.gather(node, axis),
            &Op::GatherElements { axis } => self.gather_elements(node, axis),
            &Op::Scatter { combine } => self.scatter(node, combine),
            &Op::TopK { axis, largest } => self.top(node, axis, largest),
            Op::Scan(scan) => self.scan(node, scan),
            &Op::Fourier(fourier) => self.fourier(node, fourier)?,
            Op::Resize(resize) => self.resize(node, resize),
            Op::GridSample(sample) => self.grid_sample(node, sample),
            Op::RoiAlign(align) => self.roi_align(node, align),
            Op::Lookup { keys, strict } => self.lookup(node, keys, *strict),
            &Op::Reduce { reduction, axis } => self.reduce(node, reduction, axis),
            &Op::Softmax { axis, log } => self.softmax(node, axis, log),
            &Op::Standardize { epsilon } | &Op::RmsNorm { epsilon } => {
                self.standardize(node, epsilon)
            }
            Op::Couple => self.couple(node),
            Op::MatMul => self.product(node),
            Op::Pool(pool) => self.pool(node, pool)?,
            Op::Recurrent(layer) => self.recurrent(node, layer)?,
            Op::Forest(forest) => self.forest(node, forest)?,
            Op::QuantizedDense(weights) => self.quantized_layer(node, weights, &[], 1)?,
            Op::QuantizedConvolution {
                weights,
                windows,
                groups,
            } => self.quantized_layer(node, weights, windows, *groups)?,
            other => {
                let name = other.name();
                let place = node.origins.first().map_or_else(String::new, |origin| {
                    format!("{} node {:?}: ", origin.operator, origin.name)
                });
                return Err(Error::unsupported(format!(
                    "{place}the GPU back end has no kernel for `{name}`; run the model on the CPU"
                )));
            }
        }
        Ok(())
    }

    fn shape(&self, value: ValueId) -> &'a [usize] {
        &self.graph.tensor_type(value).shape
    }

    fn elements(&self, value: ValueId) -> usize {
        self.graph.tensor_type(value).elements()
    }

    fn declared(&self, value: ValueId) -> ElementType {
        self.graph.tensor_type(value).element_type
    }

    /// A kernel's source, kept once for all its launches.
    fn intern(&mut self, source: String) -> Arc<str> {
        self.sources.get(&*source).cloned().unwrap_or_else(|| {
            let source = Arc::<str>::from(source);
            self.sources.insert(source.clone());
            source
        })
    }

    fn demand(&self, value: ValueId) -> Demand {
        self.demands[self.graph.storage(value).0]
    }

    /// Adds a launch of about `work` operations for each row, which its live threads share.
    fn launch(&mut self, label: impl Into<String>, call: Call, work: usize) -> &mut Launch {
        self.schedule.work = self.schedule.work.saturating_add(work);
        self.schedule.launches.push_mut(Launch {
            label: label.into(),
            turns: work.div_ceil(call.live_threads.max(1)),
            call,
            source: None,
            family: Family::Fixed,
            writes: None,
            library: None,
            work,
            layer: Default::default(),
            output: None,
        })
    }
}

/// A call with a team of `team` threads for each of a row's `items`.
fn spread(kernel: Kernel, arguments: Arguments, items: usize, team: usize) -> Call {
    let threads = (items * team).next_multiple_of(WARP).clamp(WARP, BLOCK);
    Call {
        kernel,
        arguments,
        blocks: narrow((items * team).div_ceil(threads)),
        threads: narrow(threads),
        live_threads: items * team,
        shared_bytes: 0,
    }
}

/// How many lanes share a loop of `length` turns, so that each has a few.
fn team_for(length: usize) -> usize {
    (length / 4).next_power_of_two().min(WARP)
}
