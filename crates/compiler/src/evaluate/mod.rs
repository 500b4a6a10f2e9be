//! Runs any one node on one row, without allocating.
//!
//! This is the definition of every [`Op`]. It folds constants, serves a CPU back end as its kernel for
//! rare operations, and is the reference that faster kernels are tested against.

mod attention;
mod blocks;
mod cache;
mod cast;
mod coupling;
mod elementwise;
mod fold;
mod forest;
mod fourier;
mod inverse;
mod linear;
mod movement;
mod number;
mod quantized;
mod recurrent;
mod reduce;
mod sampling;
mod walk;
mod window;

use std::sync::atomic::{AtomicBool, Ordering};

use microtome_convert::ElementType;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use self::number::{with_float, with_number, with_width};
use self::walk::Walk;
use crate::ir::{FourierLine, Graph, Node, Op, TensorType};
use crate::{Error, Fault};

pub use self::blocks::{block_code, block_scale};
pub(crate) use self::cache::Cache;
pub(crate) use self::fold::Folder;
pub use self::movement::{append_line, append_start};
pub use self::quantized::dynamic_scale;
pub(crate) use self::quantized::{integer_range, quantize_one};

/// Why an [`Evaluator`] did not finish. The output then holds arbitrary values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// The row's data is at fault.
    Fault(Fault),
    /// The caller asked for it.
    Cancelled,
}

impl From<Fault> for Stop {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

/// One node, ready to run. It keeps what it needs, so the graph may be dropped.
#[derive(Clone, Debug)]
pub struct Evaluator {
    op: Op,
    inputs: Vec<TensorType>,
    output: TensorType,
    /// How the inputs are stepped through, for the ops that broadcast or follow a view.
    walk: Walk,
}

/// What one run of a kernel sees.
struct Run<'a> {
    inputs: &'a [TensorType],
    output: &'a TensorType,
    bytes: &'a dyn Fn(usize) -> &'a [u8],
    walk: &'a Walk,
    cancelled: &'a AtomicBool,
}

impl<'a> Run<'a> {
    fn input<T: FromBytes + Immutable>(&self, index: usize) -> &'a [T] {
        <[T]>::ref_from_bytes((self.bytes)(index)).expect("the caller aligns every input")
    }

    /// Kernels whose work can outgrow their memory call this between steps.
    fn proceed(&self) -> Result<(), Stop> {
        if self.cancelled.load(Ordering::Relaxed) {
            return Err(Stop::Cancelled);
        }
        Ok(())
    }
}

fn typed<T: FromBytes + IntoBytes>(bytes: &mut [u8]) -> &mut [T] {
    <[T]>::mut_from_bytes(bytes).expect("the caller aligns the output and the scratch space")
}

impl Evaluator {
    /// Prepares `node` of `graph`.
    pub fn new(graph: &Graph, node: &Node) -> Result<Self, Error> {
        let weights = match &node.op {
            Op::Dense(layer) => vec![&layer.weights],
            Op::BlockDense(layer) => [&layer.codes, &layer.scales]
                .into_iter()
                .chain(&layer.zero_points)
                .collect(),
            Op::Convolution(layer) | Op::TransposedConvolution(layer) => vec![&layer.weights],
            Op::QuantizedDense(layer) | Op::QuantizedConvolution { weights: layer, .. } => {
                vec![&layer.weights]
            }
            Op::Recurrent(layer) => vec![&layer.input_weights, &layer.hidden_weights],
            _ => Vec::new(),
        };
        // A run must not be the first to read them.
        for weights in weights {
            weights.settle()?;
        }

        let output = graph.tensor_type(node.output).clone();
        Ok(Self::of(
            node.op.clone(),
            graph.types_of(&node.inputs),
            output,
        ))
    }

    pub(crate) fn of(op: Op, inputs: Vec<TensorType>, output: TensorType) -> Self {
        let walk = match &op {
            Op::Copy(view) => Walk::along(view),
            Op::Binary(_) | Op::Bits(_) | Op::Compare(_) | Op::Select => {
                Walk::broadcast(&inputs, &output.shape)
            }
            _ => Walk::default(),
        };
        Self {
            op,
            inputs,
            output,
            walk,
        }
    }

    pub(crate) fn op(&self) -> &Op {
        &self.op
    }

    /// The scratch space that [`Self::run`] needs.
    pub fn scratch_bytes(&self) -> usize {
        let words = match &self.op {
            Op::Recurrent(layer) => recurrent::scratch_floats(layer),
            Op::Couple => coupling::scratch_floats(self.output.shape[1]),
            Op::QuantizedConvolution { .. } => self.output.around(1)[2],
            Op::Attention(_) => self.keys(),
            Op::TopK { axis, .. } => self.inputs[0].shape[*axis] * size_of::<usize>() / 4,
            Op::Fourier(_) => {
                let line = FourierLine::new(&self.inputs[0].shape, &self.output.shape);
                fourier::scratch_bytes(line) / 4
            }
            _ => 0,
        };
        words * 4
    }

    /// How many keys each query of an attention has.
    fn keys(&self) -> usize {
        self.inputs[1].shape[self.output.shape.len() - 2]
    }

    /// Roughly how many arithmetic steps one run takes.
    pub(crate) fn work(&self) -> usize {
        let per_output = |weights: &TensorType| weights.around(0)[2];
        let (count, each) = match &self.op {
            Op::MatMul | Op::Dense(_) | Op::BlockDense(_) | Op::QuantizedDense(_) => {
                let depth = self.inputs[0].shape.last().copied().unwrap_or(1);
                (self.output.elements(), depth)
            }
            Op::Convolution(layer) => (
                self.output.elements(),
                per_output(&layer.weights.tensor_type),
            ),
            Op::QuantizedConvolution { weights, .. } => (
                self.output.elements(),
                per_output(&weights.weights.tensor_type),
            ),
            Op::TransposedConvolution(layer) => (
                self.inputs[0].elements(),
                per_output(&layer.weights.tensor_type),
            ),
            Op::Pool(pool) => {
                let kernels = pool.windows.iter().map(|window| window.kernel);
                (
                    self.output.elements(),
                    kernels.fold(1, usize::saturating_mul),
                )
            }
            Op::Recurrent(layer) => {
                let [steps, sequences, _] = self.inputs[0].around(1);
                let weights = [&layer.input_weights, &layer.hidden_weights];
                (
                    steps * sequences,
                    weights
                        .iter()
                        .map(|matrix| matrix.tensor_type.elements())
                        .sum(),
                )
            }
            Op::Forest(forest) => {
                let walks = forest
                    .trees
                    .iter()
                    .map(|tree| tree.depth + tree.targets.len());
                (self.inputs[0].shape[0], walks.sum())
            }
            Op::Attention(_) => (
                self.inputs[0].elements() + self.output.elements(),
                self.keys(),
            ),
            Op::Couple => (self.inputs[0].elements(), 4 * coupling::MAX_ROUNDS),
            Op::Scatter { .. } => (self.inputs[2].elements(), 1),
            Op::TopK { .. } | Op::Fourier(_) => {
                let count = self.inputs[0].elements().max(self.output.elements());
                (count, 8 * (1 + count.ilog2() as usize))
            }
            Op::Resize(resize) => {
                let [from, to] = [&self.inputs[0], &self.output].map(|it| it.shape[resize.axis]);
                (self.output.elements(), resize.max_taps(from, to))
            }
            Op::GridSample(sample) => {
                let taps = self.output.shape[2..].iter().map(|_| sample.filter.taps());
                (self.output.elements(), taps.product())
            }
            Op::RoiAlign(align) => {
                let (image, bins) = (&self.inputs[0].shape, &self.output.shape);
                let [down, across] = [2, 3].map(|axis| align.max_samples(bins[axis], image[axis]));
                (4 * bins[0] * bins[1], down.saturating_mul(across))
            }
            _ => (self.inputs[0].elements(), 1),
        };
        count.saturating_mul(each).max(self.output.elements())
    }

    /// Computes one row. `input(i)` gives the bytes of the node's input `i`, constants included.
    ///
    /// Inputs and output have their exact sizes and are aligned for their element types. `scratch` is
    /// aligned to 8, has at least [`Self::scratch_bytes`], and may hold anything.
    pub fn run<'a>(
        &self,
        input: &dyn Fn(usize) -> &'a [u8],
        output: &mut [u8],
        scratch: &mut [u8],
        cancelled: &AtomicBool,
    ) -> Result<(), Stop> {
        if output.is_empty() {
            return Ok(());
        }
        let run = &Run {
            inputs: &self.inputs,
            output: &self.output,
            bytes: &|index| input(index),
            walk: &self.walk,
            cancelled,
        };
        let scratch = &mut scratch[..self.scratch_bytes()];
        let source = self.inputs[0].element_type;
        let width = self.output.element_type.size();

        match &self.op {
            Op::Reshape | Op::Reinterpret => output.copy_from_slice(input(0)),
            Op::View(_) | Op::Lengths(_) | Op::Iota => unreachable!("binding removes these"),
            Op::Copy(_) => with_width!(width, movement::copy(run, output)),
            Op::Concat { axis } => movement::concat(run, *axis, output),
            Op::Append => movement::append(run, output),
            Op::Gather { axis } => match self.inputs[1].element_type {
                ElementType::I32 => movement::gather::<i32>(run, *axis, output)?,
                _ => movement::gather::<i64>(run, *axis, output)?,
            },
            Op::GatherElements { axis } => match self.inputs[1].element_type {
                ElementType::I32 => movement::gather_elements::<i32>(run, *axis, output)?,
                _ => movement::gather_elements::<i64>(run, *axis, output)?,
            },
            Op::Lookup { keys, strict } => {
                with_number!(source, movement::lookup(run, keys, *strict, output))?;
            }
            Op::Scatter { combine: None } => with_width!(width, movement::scatter(run, output))?,
            Op::Scatter {
                combine: Some(function),
            } => {
                with_number!(source, movement::scatter_with(run, *function, output))?;
            }
            Op::Function(function) => {
                with_float!(source, elementwise::rare(run, *function, output));
            }
            Op::Bits(function) => elementwise::bits(run, *function, typed(output))?,
            Op::Cast => cast::cast(run, output),
            Op::Unary(function) => with_number!(source, elementwise::unary(run, *function, output)),
            Op::Binary(function) => {
                with_number!(source, elementwise::binary(run, *function, output))?
            }
            Op::Compare(test) => with_number!(source, elementwise::compare(run, *test, output)),
            Op::Select => with_width!(width, elementwise::select(run, output)),
            Op::Reduce { reduction, axis } => {
                with_number!(source, reduce::reduce(run, *reduction, *axis, output));
            }
            Op::Softmax { axis, log } => {
                with_float!(source, reduce::softmax(run, *axis, *log, output))
            }
            Op::Standardize { epsilon } => {
                with_float!(source, reduce::normalize(run, *epsilon, true, output))
            }
            Op::RmsNorm { epsilon } => {
                with_float!(source, reduce::normalize(run, *epsilon, false, output))
            }
            Op::Attention(op) => attention::attention(run, op, typed(output), typed(scratch))?,
            Op::TopK { axis, largest } => {
                with_number!(
                    source,
                    reduce::top(run, *axis, *largest, output, typed(scratch))
                );
            }
            Op::Scan(scan) => with_number!(source, reduce::scan(run, scan, output)),
            Op::Fourier(kind) => {
                with_float!(source, fourier::transform(run, *kind, output, scratch))?
            }
            Op::Resize(resize) => with_float!(source, sampling::resize(run, resize, output)),
            Op::GridSample(sample) => {
                with_float!(source, sampling::grid_sample(run, sample, output))?
            }
            Op::RoiAlign(align) => with_float!(source, sampling::roi_align(run, align, output))?,
            Op::MatMul => with_number!(source, linear::matmul(run, output))?,
            Op::Dense(layer) => linear::dense(run, layer, typed(output))?,
            Op::BlockDense(layer) => blocks::dense(run, layer, typed(output))?,
            Op::Convolution(layer) => window::convolution(run, layer, typed(output))?,
            Op::TransposedConvolution(layer) => window::transposed(run, layer, typed(output))?,
            Op::Pool(pool) => window::pool(run, pool, typed(output))?,
            Op::Recurrent(layer) => {
                recurrent::recurrent(run, layer, typed(output), typed(scratch))?
            }
            Op::Forest(forest) => with_float!(source, forest::score(run, forest, output))?,
            Op::Couple => coupling::couple(run, typed(output), typed(scratch))?,
            Op::DynamicScale => quantized::scale(run, typed(output)),
            Op::DynamicQuantize => quantized::quantize_dynamically(run, output),
            Op::Quantize(scales) => quantized::quantize(run, scales, output),
            Op::Dequantize(scales) => quantized::dequantize(run, scales, typed(output)),
            Op::QuantizedDense(weights) => quantized::dense(run, weights, output)?,
            Op::QuantizedConvolution {
                weights,
                windows,
                groups,
            } => {
                quantized::convolution(run, weights, windows, *groups, output, scratch)?;
            }
        }
        Ok(())
    }
}

/// Runs a whole graph on one row, node by node. It allocates freely: it is the reference for tests.
///
/// # Panics
/// If `inputs` differ from the graph's in number or in size.
pub fn run_graph(graph: &Graph, inputs: &[&[u8]]) -> Result<Vec<Vec<u8>>, Fault> {
    assert_eq!(inputs.len(), graph.inputs().len(), "the number of inputs");
    let aligned = |bytes: usize| vec![0u64; bytes.div_ceil(8)];
    let mut buffers = vec![Vec::new(); graph.values().len()];
    for (&value, bytes) in graph.inputs().iter().zip(inputs) {
        let size = graph.tensor_type(value).bytes();
        buffers[value.0] = aligned(size);
        buffers[value.0].as_mut_bytes()[..size].copy_from_slice(bytes);
    }

    for node in graph.nodes() {
        let evaluator = Evaluator::new(graph, node).expect("the quota has room for the weights");
        let size = graph.tensor_type(node.output).bytes();
        let mut output = aligned(size);
        let input = |index: usize| {
            let value = node.inputs[index];
            match graph.constant(value) {
                Some(constant) => constant.bytes(),
                None => &buffers[value.0].as_bytes()[..graph.tensor_type(value).bytes()],
            }
        };
        let outcome = evaluator.run(
            &input,
            &mut output.as_mut_bytes()[..size],
            aligned(evaluator.scratch_bytes()).as_mut_bytes(),
            &AtomicBool::new(false),
        );
        if let Err(Stop::Fault(fault)) = outcome {
            return Err(fault);
        }
        buffers[node.output.0] = output;
    }

    let outputs = graph.outputs().iter();
    Ok(outputs
        .map(|&value| buffers[value.0].as_bytes()[..graph.tensor_type(value).bytes()].to_vec())
        .collect())
}
