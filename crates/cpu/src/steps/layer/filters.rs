//! A layer's weights in the form that the kernels read.

use std::sync::Arc;

use microtome_compiler::ir::{Constant, QuantizedWeights};
use microtome_compiler::{Budget, Charge, Error};
use zerocopy::transmute;

use super::geometry::Geometry;
use crate::buffer::Buffer;
use crate::kernels::gemm::{Packed, Quads, WORD};
use crate::lower::{Lowering, Order};

/// A layer's weights as the graph has them.
#[derive(Clone, Copy)]
pub enum Weights<'a> {
    Float {
        weights: &'a Constant,
        bias: Option<&'a Constant>,
    },
    Quantized {
        weights: &'a QuantizedWeights,
        signed_input: bool,
    },
}

/// What the kernels take the elements of both operands to be.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Floats,
    /// Bytes. The input is made unsigned, and its zero point is taken off through the bias.
    Quads,
    /// `i16`, less their zero points.
    Pairs,
    /// As [`Self::Pairs`], with one element to a word.
    Singles,
}

impl Format {
    pub fn element_size(self) -> usize {
        match self {
            Self::Quads => 1,
            Self::Pairs => 2,
            Self::Floats | Self::Singles => WORD,
        }
    }
}

pub struct Filters {
    pub format: Format,
    /// One matrix for each group, or one in all for a depthwise layer.
    pub groups: Vec<Packed>,
    /// The bits of an `f32` or an `i32` for each filter.
    pub bias: Buffer<i32>,
    _charge: Charge,
}

impl Filters {
    /// Packs the weights, unless another plan has. The channels of a pixel come in `channel_order`.
    pub fn shared(
        lowering: &mut Lowering,
        weights: Weights,
        geometry: Geometry,
        channel_order: Order,
    ) -> Result<Arc<Self>, Error> {
        let packing = Packing {
            geometry,
            channel_order,
            budget: lowering.budget.clone(),
        };
        let mut recipe = vec![
            geometry.filters,
            geometry.groups,
            geometry.taps(),
            geometry.run_pixels(),
        ];
        recipe.extend(match channel_order {
            Order::Standard => [1, 1],
            Order::ChannelsLast {
                channels,
                positions,
            } => [channels, positions],
        });

        match weights {
            Weights::Float { weights, bias } => {
                let sources = [weights]
                    .into_iter()
                    .chain(bias)
                    .map(Constant::id)
                    .collect();
                let pack = || packing.floats(weights, bias);
                let filters = lowering.weights.share(sources, recipe, pack)?;
                packing.entrust(weights, filters.clone());
                Ok(filters)
            }
            Weights::Quantized {
                weights,
                signed_input,
            } => {
                let offset = unsigned_zero_point(weights, signed_input);
                let sources =
                    [&weights.weights, &weights.zero_points, &weights.bias].map(Constant::id);
                recipe.push(offset.into());
                lowering
                    .weights
                    .share(sources.into(), recipe, || packing.integers(weights, offset))
            }
        }
    }
}

/// The input's zero point once the input is moved into the range of `u8`.
pub fn unsigned_zero_point(weights: &QuantizedWeights, signed_input: bool) -> u8 {
    (weights.input_zero_point + if signed_input { 128 } else { 0 }).to_le_bytes()[0]
}

struct Packing {
    geometry: Geometry,
    channel_order: Order,
    budget: Budget,
}

impl Packing {
    /// Packed floats have every bit of the originals, which so need not stay in memory.
    fn entrust(self, weights: &Constant, filters: Arc<Filters>) {
        let size = self.depth(Format::Floats);
        let (original, [across, down]) = match weights.transposed() {
            Some(lines) => (lines, [1, self.geometry.filters]),
            None => (weights.clone(), [size, 1]),
        };
        original.entrust(move |bytes| {
            let (words, _) = bytes.as_chunks_mut();
            for depth in 0..size {
                let place = self.place(depth) * down;
                let line = filters.groups.iter().flat_map(|matrix| {
                    (0..matrix.columns()).map(move |column| matrix.word(column, depth))
                });
                for (filter, word) in line.enumerate() {
                    words[filter * across + place] = word;
                }
            }
        });
    }

    /// Where in a filter of floats the graph has this word of the depth.
    fn place(&self, depth: usize) -> usize {
        let [index] = self.indices(0, depth);
        index.expect("floats overhang no run")
    }

    fn floats(&self, weights: &Constant, bias: Option<&Constant>) -> Result<Filters, Error> {
        // Adding zero leaves no negative zero, as skipping zeros requires.
        let bias =
            |filter: usize| bias.map_or(0, |bias| transmute!(bias.elements::<f32>()[filter] + 0.0));
        let size = self.depth(Format::Floats);
        let places = Buffer::from_fn(size, &self.budget, "packing", |depth| self.place(depth))?;
        let places = &*places;

        // Only a dense layer's weights are a matrix. `MatMul` has them as the kernels want them.
        let mut filters = if let Some(lines) = weights.transposed() {
            let (lines, columns) = (lines.passing()?, self.geometry.filters);
            let (words, _) = lines.bytes().as_chunks();
            self.gather(Format::Floats, bias, |_| {
                let mut packed = Packed::zeroed(columns, size, &self.budget)?;
                packed.set_lines(|depth| &words[places[depth] * columns..]);
                Ok(packed)
            })?
        } else {
            let weights = weights.passing()?;
            let (words, _) = weights.bytes().as_chunks();
            self.pack(Format::Floats, bias, |filter, depth| {
                words[filter * size + places[depth]]
            })?
        };
        filters.groups.iter_mut().for_each(Packed::skip_zeros);
        Ok(filters)
    }

    #[allow(
        clippy::cast_possible_truncation,
        reason = "each format is chosen to hold its weights"
    )]
    fn integers(&self, source: &QuantizedWeights, input_zero_point: u8) -> Result<Filters, Error> {
        let weights = source.weights.passing()?;
        let weights = weights.elements::<i8>();
        let (zero_points, bias) = (
            source.zero_points.elements::<i32>(),
            source.bias.elements::<i32>(),
        );
        let weight = |filter: usize, index: Option<usize>| {
            index.map_or(0, |index| i32::from(weights[index]) - zero_points[filter])
        };
        let quad = |filter: usize, depth: usize| {
            self.indices::<4>(filter, depth)
                .map(|index| weight(filter, index))
        };
        let quads =
            |filter: usize| (0..self.depth(Format::Quads)).map(move |depth| quad(filter, depth));

        if self.geometry.is_depthwise() {
            self.pack(
                Format::Singles,
                |filter| bias[filter],
                |filter, depth| {
                    let [index] = self.indices(filter, depth);
                    transmute!([weight(filter, index) as i16, 0])
                },
            )
        } else if (0..self.geometry.filters)
            .flat_map(quads)
            .all(Quads::is_exact)
        {
            let corrected = |filter: usize| {
                let total = quads(filter).flatten().fold(0, i32::wrapping_add);
                bias[filter].wrapping_sub(total.wrapping_mul(input_zero_point.into()))
            };
            self.pack(Format::Quads, corrected, |filter, depth| {
                quad(filter, depth).map(|weight| weight as u8)
            })
        } else {
            self.pack(
                Format::Pairs,
                |filter| bias[filter],
                |filter, depth| {
                    transmute!(
                        self.indices::<2>(filter, depth)
                            .map(|index| weight(filter, index) as i16)
                    )
                },
            )
        }
    }

    fn pack(
        &self,
        format: Format,
        bias: impl Fn(usize) -> i32,
        word: impl Fn(usize, usize) -> [u8; WORD],
    ) -> Result<Filters, Error> {
        let columns = self.geometry.filters / self.matrices();
        self.gather(format, bias, |group| {
            let word = |column, depth| word(group * columns + column, depth);
            Packed::new(columns, self.depth(format), &self.budget, word)
        })
    }

    fn matrices(&self) -> usize {
        match self.geometry.is_depthwise() {
            true => 1,
            false => self.geometry.groups,
        }
    }

    fn gather(
        &self,
        format: Format,
        bias: impl Fn(usize) -> i32,
        matrix: impl Fn(usize) -> Result<Packed, Error>,
    ) -> Result<Filters, Error> {
        let count = self.matrices();
        let charge = self
            .budget
            .charge(count.saturating_mul(size_of::<Packed>()), "packed weights")?;

        let mut groups = Vec::with_capacity(count);
        for group in 0..count {
            groups.push(matrix(group)?);
        }
        let bias = Buffer::from_fn(self.geometry.filters, &self.budget, "a bias", bias)?;
        Ok(Filters {
            format,
            groups,
            bias,
            _charge: charge,
        })
    }

    /// The words in one filter.
    fn depth(&self, format: Format) -> usize {
        self.geometry.taps() * (self.geometry.run_length() * format.element_size()).div_ceil(WORD)
    }

    /// Where the graph's `[filter][channel][pixel]` has the elements of one word of a filter.
    /// Those that overhang a run have no place.
    fn indices<const COUNT: usize>(&self, filter: usize, depth: usize) -> [Option<usize>; COUNT] {
        let geometry = &self.geometry;
        let (channels, run) = (geometry.channels / geometry.groups, geometry.run_length());
        let (tap, word) = (depth / run.div_ceil(COUNT), depth % run.div_ceil(COUNT));

        std::array::from_fn(|part| {
            let element = word * COUNT + part;
            let pixel = tap * geometry.run_pixels() + element / channels;
            let channel = self.channel_order.standard_index(element % channels);
            (element < run)
                .then(|| (filter * channels + channel) * geometry.kernel_pixels() + pixel)
        })
    }
}
