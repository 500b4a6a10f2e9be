//! One row through a model that is only a few small dense layers, as a single kernel.
//!
//! Such a row takes less time than stepping through a plan does. Its bits are those of the plan: each
//! sum starts at zero and runs through the depth in order, and then takes its bias and its bounds.

use microtome_compiler::Budget;
use microtome_compiler::ir::{Dense, Graph, Op};
use microtome_convert::ElementType;
use zerocopy::{IntoBytes, transmute};

use crate::buffer::Buffer;
use crate::kernels::maps;
use crate::simd::{InstructionSet, LANES, Narrow, Simd, Vectors, dispatch};

const MAX_LAYERS: usize = 8;
/// The most values in any tensor of the model.
const MAX_VALUES: usize = 256;
/// Beyond this the plan's own cost no longer shows, and a second copy of the weights would.
const MAX_BYTES: usize = 96 << 10;

/// Vectors of sums that stay in registers.
const STRIP: usize = 8;
/// Values whose zeros one mask marks.
const BLOCK: usize = u64::BITS as usize;

type Vector = [f32; LANES];
type Values = [Vector; MAX_VALUES / LANES];

pub struct LoneRow {
    /// For each strip of each layer, a line of vectors for each input and one for the bias.
    weights: Buffer<Vector>,
    count: usize,
    layers: [Layer; MAX_LAYERS],
}

#[derive(Clone, Copy, Default)]
struct Layer {
    depth: usize,
    columns: usize,
    bounds: Option<(f32, f32)>,
}

impl Layer {
    fn vectors(self) -> usize {
        self.columns.div_ceil(LANES)
    }
}

impl LoneRow {
    /// `None` unless the graph is a line of small dense layers, and the quota has room.
    pub fn new(graph: &Graph, budget: &Budget) -> Option<Self> {
        let found = find_layers(graph)?;
        let vectors = |(layer, _): &(Layer, _)| (layer.depth + 1) * layer.vectors();
        let length: usize = found.iter().map(vectors).sum();
        // A zero can be skipped only if no weight would have made NaN of it.
        let is_finite = |(_, dense): &(_, &Dense)| {
            (dense.weights.elements::<f32>().iter()).all(|weight| weight.is_finite())
        };
        if length * size_of::<Vector>() > MAX_BYTES || !found.iter().all(is_finite) {
            return None;
        }

        let mut weights = Buffer::zeroed(length, budget, "packed weights").ok()?;
        let mut layers = [Layer::default(); MAX_LAYERS];
        let mut rest = &mut weights[..];
        for (entry, slot) in found.iter().zip(&mut layers) {
            pack(entry.0, entry.1, rest.split_off_mut(..vectors(entry))?);
            *slot = entry.0;
        }
        Some(Self {
            weights,
            count: found.len(),
            layers,
        })
    }

    /// Reads the row at `input` in the arena, and writes its result at `output`.
    #[inline]
    pub fn run(&self, set: InstructionSet, arena: &mut [u8], input: usize, output: usize) {
        #[cfg(target_arch = "x86_64")]
        if let InstructionSet::Avx2(_, Some(wide)) = set {
            return wide.vectorize(
                #[inline(always)]
                || self.run_with(wide, arena, input, output),
            );
        }
        dispatch!(set, |simd| self.run_with(
            Narrow(simd),
            arena,
            input,
            output
        ));
    }

    #[inline(always)]
    fn run_with<V: Vectors>(&self, vectors: V, arena: &mut [u8], input: usize, output: usize) {
        let simd = vectors.simd();
        let layers = &self.layers[..self.count];
        let mut values = Values::default();
        let bytes = layers[0].depth * size_of::<f32>();
        values.as_mut_bytes()[..bytes].copy_from_slice(&arena[input..][..bytes]);

        let (mut weights, mut results) = (&self.weights[..], Values::default());
        let (mut values, mut results) = (&mut values, &mut results);
        for &layer in layers {
            let masks = nonzero(simd, values, layer.depth);
            for sums in results[..layer.vectors()].chunks_mut(STRIP) {
                let lines;
                (lines, weights) = weights.split_at((layer.depth + 1) * sums.len());
                macro_rules! widths {
                    ($($width:literal)*) => {
                        match sums.len() {
                            $($width => strip::<V, $width>(vectors, (values, &masks), lines, layer, sums),)*
                            _ => unreachable!("no strip is wider"),
                        }
                    };
                }
                widths!(1 2 3 4 5 6 7 8);
            }
            (values, results) = (results, values);
        }

        let bytes = layers[layers.len() - 1].columns * size_of::<f32>();
        arena[output..][..bytes].copy_from_slice(&values.as_bytes()[..bytes]);
    }
}

fn find_layers(graph: &Graph) -> Option<Vec<(Layer, &Dense)>> {
    let (&[input], &[output]) = (graph.inputs(), graph.outputs()) else {
        return None;
    };
    let mut found: Vec<(Layer, &Dense)> = Vec::new();
    let mut last = input;
    for node in graph.nodes() {
        if graph.storage(node.output) != node.output {
            continue;
        }
        let (&[source], tensor) = (&node.inputs[..], graph.tensor_type(node.output)) else {
            return None;
        };
        if graph.storage(source) != last || tensor.element_type != ElementType::F32 {
            return None;
        }

        match &node.op {
            Op::Dense(dense) => {
                let layer = Layer {
                    depth: graph.tensor_type(source).elements(),
                    columns: tensor.elements(),
                    bounds: None,
                };
                let sizes = [layer.columns, layer.depth];
                let is_small = sizes.iter().all(|size| (1..=MAX_VALUES).contains(size));
                if !is_small || dense.weights.shape() != sizes || found.len() == MAX_LAYERS {
                    return None;
                }
                found.push((layer, dense));
            }
            Op::Unary(function) => {
                let (layer, _) = found
                    .last_mut()
                    .filter(|(layer, _)| layer.bounds.is_none())?;
                layer.bounds = Some(maps::bounds(*function)?);
            }
            _ => return None,
        }
        last = node.output;
    }
    (graph.storage(output) == last && !found.is_empty()).then_some(found)
}

fn pack(layer: Layer, dense: &Dense, packed: &mut [Vector]) {
    let rows = dense.weights.elements::<f32>().chunks(layer.depth);
    for (column, row) in rows.enumerate() {
        let (vector, lane) = (column / LANES, column % LANES);
        let first = vector - vector % STRIP;
        let width = STRIP.min(layer.vectors() - first);

        // Adding zero leaves no negative zero, so the bias hides the sign of a sum that is zero.
        let bias = dense.bias.as_ref();
        let bias = bias.map_or(0.0, |bias| bias.elements::<f32>()[column] + 0.0);
        for (line, &weight) in row.iter().chain([&bias]).enumerate() {
            packed[first * (layer.depth + 1) + line * width + vector % STRIP][lane] = weight;
        }
    }
}

/// A bit for each of the first `depth` values that is not zero. Half are, after a ReLU.
#[inline(always)]
fn nonzero<S: Simd>(simd: S, values: &Values, depth: usize) -> [u64; MAX_VALUES / BLOCK] {
    let mut masks = [0; MAX_VALUES / BLOCK];
    let blocks = values[..depth.div_ceil(LANES)].chunks(BLOCK / LANES);
    for (index, (slot, block)) in masks.iter_mut().zip(blocks).enumerate() {
        let mut mask = 0;
        for &vector in block.iter().rev() {
            mask = mask << LANES | u64::from(simd.nonzero_lanes(simd.integers(transmute!(vector))));
        }
        *slot = mask & u64::MAX >> ((index + 1) * BLOCK).saturating_sub(depth);
    }
    masks
}

#[inline(always)]
fn strip<V: Vectors, const WIDTH: usize>(
    vectors: V,
    (values, masks): (&Values, &[u64]),
    lines: &[Vector],
    layer: Layer,
    results: &mut [Vector],
) {
    let (values, (lines, _)) = (values.as_flattened(), lines.as_chunks::<WIDTH>());
    let (simd, pieces) = (vectors.simd(), V::LANES / LANES);

    // Whole registers take most of a line, and a short vector takes what is left.
    let whole = WIDTH / pieces;
    let (mut sums, mut last) = ([vectors.zero(); WIDTH], simd.splat(0.0));
    for (block, &(mut mask)) in masks.iter().enumerate() {
        while mask != 0 {
            let position = block * BLOCK + mask.trailing_zeros() as usize;
            mask &= mask - 1;
            let (value, line) = (values[position], &lines[position]);
            let spread = vectors.splat(value.to_ne_bytes());
            for (sum, pieces) in sums.iter_mut().zip(line.chunks_exact(pieces)) {
                // SAFETY: these vectors are as long as one register.
                let weights = unsafe { vectors.load(pieces.as_ptr()) };
                *sum = vectors.multiply_add(spread, weights, *sum);
            }
            if whole * pieces < WIDTH {
                last = simd.multiply_add(simd.splat(value), simd.floats(line[WIDTH - 1]), last);
            }
        }
    }

    for (index, (&bias, result)) in lines[layer.depth]
        .iter()
        .zip(&mut results[..WIDTH])
        .enumerate()
    {
        let sum = match index < whole * pieces {
            true => vectors.piece(sums[index / pieces], index % pieces),
            false => last,
        };
        let sum = simd.add(sum, simd.floats(bias));
        *result = simd.float_lanes(match layer.bounds {
            Some((low, high)) => simd.clamp(sum, low, high),
            None => sum,
        });
    }
}
