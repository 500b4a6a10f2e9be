//! A layer's weights in the form that the kernels read.

use std::sync::Arc;

use microtome_compiler::ir::{BlockWeights, Constant, QuantizedWeights};
use microtome_compiler::{Budget, Charge, Error};
use microtome_convert::bf16;
use zerocopy::transmute;

use super::geometry::Geometry;
use crate::buffer::{Buffer, view};
use crate::kernels::gemm::{PANEL, Packed, Quads, WIDE_COLUMNS, WORD, suits_bfloats};
use crate::kernels::maps::brain_float;
use crate::kernels::narrow::{BlocksSource, Half, NarrowWeights};
use crate::lower::{Layout, Lowering};

/// Fewer weights stay in the cache as floats, where widening them would only cost time.
const MIN_HALVED_WEIGHTS: usize = 64 << 10;

/// A dense layer with fewer weights stays `f32`, as it is in a [`LoneRow`](crate::lone_row::LoneRow).
const MIN_BFLOAT_WEIGHTS: usize = 32 << 10;

/// A layer's weights as the graph has them.
#[derive(Clone, Copy)]
pub enum Weights<'a> {
    Float {
        weights: &'a Constant,
        bias: Option<&'a Constant>,
    },
    Quantized(&'a QuantizedWeights),
    Blocks(&'a BlockWeights),
}

/// Where the graph has each weight: at its filter's place plus its element's.
pub struct Places {
    pub filters: Layout,
    /// Through the pixels of the kernel, and within each through the channels as they are stored.
    pub elements: Layout,
    pub kind: Kind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Dense,
    Convolution,
    /// The filters have only some of the weights.
    Phases,
}

/// What the kernels take the elements of both operands to be.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Floats,
    /// Floats that are rounded to `bfloat16`.
    Bfloats,
    /// Bytes. The input is made unsigned, and the zero points are taken off the sums.
    Quads,
    /// `i16`, less their zero points.
    Pairs,
    /// For a depthwise layer: the input of [`Self::Quads`], and a weight of [`Self::Pairs`] in each word.
    Singles,
}

impl Format {
    #[inline]
    pub fn element_size(self) -> usize {
        match self {
            Self::Quads | Self::Singles => 1,
            Self::Pairs | Self::Bfloats => 2,
            Self::Floats => WORD,
        }
    }
}

pub struct Filters {
    pub format: Format,
    pub matrices: Matrices,
    /// The bits of an `f32` or an `i32` for each filter.
    pub bias: Buffer<i32>,
    /// For integers: the sum of each filter's weights, less their zero points.
    pub totals: Option<Buffer<i32>>,
    /// Each filter's zero point, negated, if its packed weights still have it.
    pub zero_points: Option<Buffer<i32>>,
    /// Whether a tap over the padding may be left out. That is known only where a run is one pixel.
    pub skips_padding: bool,
    _charge: Charge,
}

pub enum Matrices {
    /// One for each group, or one in all for a depthwise layer. They may have columns to spare.
    Groups(Vec<Packed>),
    Narrow(NarrowWeights),
}

impl Filters {
    /// Packs the weights, unless another plan has.
    pub fn shared(
        lowering: &mut Lowering,
        weights: Weights,
        geometry: Geometry,
        places: Places,
    ) -> Result<Arc<Self>, Error> {
        let mut recipe = vec![
            places.kind as usize,
            geometry.groups,
            geometry.taps(),
            geometry.run_pixels(),
        ];
        for layout in [&places.filters, &places.elements] {
            recipe.extend([layout.offset, layout.axes().len()]);
            recipe.extend(
                (layout.axes().iter())
                    .flat_map(|&(extent, stride)| [extent, stride.cast_unsigned()]),
            );
        }
        let packing = Packing {
            geometry,
            places,
            has_vnni: lowering.options.set.has_vnni(),
            may_round: lowering.options.bfloat16,
            budget: lowering.budget.clone(),
        };
        let ids = |constants: &[Option<&Constant>]| {
            constants.iter().flatten().map(|it| it.id()).collect()
        };

        match weights {
            Weights::Float { weights, bias } => {
                let pack = || packing.floats(weights, bias);
                let filters = lowering
                    .weights
                    .share(ids(&[Some(weights), bias]), recipe, pack)?;
                if packing.places.kind != Kind::Phases && filters.format == Format::Floats {
                    packing.entrust(weights, filters.clone());
                }
                Ok(filters)
            }
            Weights::Quantized(layer) => {
                let sources = ids(&[&layer.weights, &layer.zero_points, &layer.bias].map(Some));
                lowering
                    .weights
                    .share(sources, recipe, || packing.integers(layer))
            }
            Weights::Blocks(layer) => {
                let optional = [layer.zero_points.as_ref(), layer.bias.as_ref()];
                let sources = ids(&[
                    Some(&layer.codes),
                    Some(&layer.scales),
                    optional[0],
                    optional[1],
                ]);
                recipe.extend([
                    layer.bits,
                    layer.block,
                    layer.quantizes_input.into(),
                    layer.bias.is_some().into(),
                ]);
                lowering
                    .weights
                    .share(sources, recipe, || packing.blocks(layer))
            }
        }
    }
}

struct Packing {
    geometry: Geometry,
    places: Places,
    has_vnni: bool,
    /// Whether floats may become `bfloat16`.
    may_round: bool,
    budget: Budget,
}

impl Packing {
    /// Packed floats have every bit of the originals, which so need not stay in memory.
    fn entrust(self, weights: &Constant, filters: Arc<Filters>) {
        let (size, columns) = (self.depth(Format::Floats), self.columns());
        let (original, [across, down]) = match weights.transposed() {
            Some(lines) => (lines, [1, self.geometry.filters]),
            None => (weights.clone(), [size, 1]),
        };
        original.entrust(move |bytes| {
            let (words, _) = bytes.as_chunks_mut();
            for depth in 0..size {
                let place = self.places.elements.place(depth) * down;
                for filter in 0..self.geometry.filters {
                    words[filter * across + place] = match &filters.matrices {
                        Matrices::Groups(groups) => {
                            groups[filter / columns].word(filter % columns, depth)
                        }
                        Matrices::Narrow(narrow) => narrow.float(filter, depth).to_ne_bytes(),
                    };
                }
            }
        });
    }

    fn table(&self, layout: &Layout) -> Result<Buffer<usize>, Error> {
        Buffer::from_fn(layout.elements(), &self.budget, "packing", |index| {
            layout.place(index)
        })
    }

    fn floats(&self, weights: &Constant, bias: Option<&Constant>) -> Result<Filters, Error> {
        let (places, columns) = (self.table(&self.places.elements)?, self.geometry.filters);
        let (places, size) = (&*places, places.len());

        // Only a dense layer's weights are a matrix. `MatMul` has them as the kernels want them.
        let lines = weights.transposed();
        let source = lines.as_ref().unwrap_or(weights).passing()?;
        let (values, (words, _)) = (view::<f32>(source.bytes()), source.bytes().as_chunks());
        if self.rounds(values) {
            let starts = self.table(&self.places.filters)?;
            let weight = |filter: usize, depth: usize| match lines {
                Some(_) => values[places[depth] * columns + filter],
                None => values[starts[filter] + places[depth]],
            };
            let groups = self.pack(Format::Bfloats, |filter, word| {
                transmute!([0, 1].map(|half| brain_float(weight(filter, 2 * word + half))))
            })?;
            return Ok(Filters {
                format: Format::Bfloats,
                ..self.of_floats(Matrices::Groups(groups), bias)?
            });
        }

        let may_halve = self.places.kind == Kind::Dense && values.len() >= MIN_HALVED_WEIGHTS;

        if let Some(half) = may_halve.then(|| Half::holding(values)).flatten() {
            let strides = if lines.is_some() {
                [columns, 1]
            } else {
                [1, size]
            };
            let narrow = NarrowWeights::from_floats(
                half,
                (values, strides),
                (places, columns),
                &self.budget,
            )?;
            return self.of_floats(Matrices::Narrow(narrow), bias);
        }

        let mut groups = if lines.is_some() {
            let mut packed = Packed::zeroed(columns, size, &self.budget)?;
            packed.set_lines(|depth| &words[places[depth] * columns..]);
            vec![packed]
        } else {
            let starts = self.table(&self.places.filters)?;
            let starts = &*starts;
            self.pack(Format::Floats, |filter, depth| {
                words[starts[filter] + places[depth]]
            })?
        };
        groups.iter_mut().for_each(Packed::skip_zeros);
        let is_finite = || {
            values
                .iter()
                .fold(true, |all, value| all & value.is_finite())
        };
        Ok(Filters {
            skips_padding: self.geometry.run_pixels() == 1
                && self.geometry.taps() > 1
                && is_finite(),
            ..self.of_floats(Matrices::Groups(groups), bias)?
        })
    }

    /// Whether these weights become `bfloat16`. A run must be whole words, since zero times what
    /// overhangs it may be NaN.
    fn rounds(&self, weights: &[f32]) -> bool {
        let pays = match self.places.kind {
            Kind::Dense => weights.len() >= MIN_BFLOAT_WEIGHTS,
            Kind::Convolution => !self.geometry.is_depthwise(),
            Kind::Phases => false,
        };
        let stays_finite = |weight: &f32| weight.abs() <= bf16::MAX.to_f32();
        self.may_round
            && pays
            && self.geometry.run_length().is_multiple_of(2)
            && suits_bfloats(self.columns(), self.depth(Format::Bfloats))
            && weights.iter().fold(true, |all, it| all & stays_finite(it))
    }

    fn blocks(&self, layer: &BlockWeights) -> Result<Filters, Error> {
        let (weights, scales) = (layer.codes.passing()?, layer.scales.passing()?);
        let zero_points = layer
            .zero_points
            .as_ref()
            .map(Constant::passing)
            .transpose()?;
        let source = BlocksSource {
            bytes: weights.bytes(),
            scales: scales.elements(),
            zero_points: zero_points.as_ref().map(Constant::bytes),
            bits: layer.bits,
            length: layer.block,
            depth: self.geometry.channels,
            quantizes_input: layer.quantizes_input,
        };
        let narrow = NarrowWeights::from_blocks(&source, &self.budget)?;
        self.of_floats(Matrices::Narrow(narrow), layer.bias.as_ref())
    }

    /// The phases of a transposed convolution each repeat the bias.
    fn of_floats(&self, matrices: Matrices, bias: Option<&Constant>) -> Result<Filters, Error> {
        let bias = bias.map(Constant::passing).transpose()?;
        let mut bias = bias
            .as_ref()
            .map_or(&[0.0_f32][..], Constant::elements)
            .iter()
            .cycle();
        // Adding zero leaves no negative zero, as skipping zeros requires.
        let bias = |_| transmute!(bias.next().map_or(0.0, |bias| bias + 0.0));
        self.assemble(Format::Floats, matrices, bias)
    }

    fn assemble(
        &self,
        format: Format,
        matrices: Matrices,
        bias: impl FnMut(usize) -> i32,
    ) -> Result<Filters, Error> {
        let bytes = self.matrices().saturating_mul(size_of::<Packed>());
        Ok(Filters {
            format,
            matrices,
            bias: self.per_filter(bias)?,
            totals: None,
            zero_points: None,
            skips_padding: false,
            _charge: self.budget.charge(bytes, "packed weights")?,
        })
    }

    fn per_filter(&self, value: impl FnMut(usize) -> i32) -> Result<Buffer<i32>, Error> {
        Buffer::from_fn(self.geometry.filters, &self.budget, "a bias", value)
    }

    #[allow(
        clippy::cast_possible_truncation,
        reason = "each format is chosen to hold its weights"
    )]
    fn integers(&self, source: &QuantizedWeights) -> Result<Filters, Error> {
        let (weights, size) = (source.weights.passing()?, self.places.elements.elements());
        let filter = |filter: usize| &weights.elements::<i8>()[filter * size..][..size];
        let (zero_points, bias) = (
            source.zero_points.elements::<i32>(),
            source.bias.elements::<i32>(),
        );
        let (weights, filters) = (weights.elements::<i8>(), 0..self.geometry.filters);

        // An element that overhangs its run has no weight.
        let weight = |filter: usize, place: usize, offset: i32| match place {
            usize::MAX => 0,
            _ => i32::from(weights[filter * size + place]) - offset,
        };
        let quads = self.word_places::<4>()?;
        let quads = &*quads;
        let quad = |filter: usize, depth: usize, offset: i32| {
            quads[depth].map(|place| weight(filter, place, offset))
        };
        let is_exact = |index: usize, offset: i32| {
            let extremes =
                |(least, most): (i8, i8), &weight: &i8| (least.min(weight), most.max(weight));
            let (least, most) = filter(index).iter().fold((i8::MAX, i8::MIN), extremes);
            let [least, most] = [least, most].map(|weight| i32::from(weight) - offset);
            match self.has_vnni {
                true => i8::try_from(least).is_ok() && i8::try_from(most).is_ok(),
                false => {
                    Quads::is_exact([least, least, most, most])
                        || (0..quads.len()).all(|depth| Quads::is_exact(quad(index, depth, offset)))
                }
            }
        };

        // Zero points that stay in the weights cost a sum over each row, which only many columns repay.
        let is_centred = filters
            .clone()
            .all(|filter| is_exact(filter, zero_points[filter]));
        let is_quads = is_centred
            || (self.columns() >= PANEL && filters.clone().all(|filter| is_exact(filter, 0)));
        let format = match is_quads {
            _ if self.geometry.is_depthwise() => Format::Singles,
            true => Format::Quads,
            false => Format::Pairs,
        };

        let groups = match format {
            Format::Quads => self.pack(format, |filter, depth| {
                let offset = if is_centred { zero_points[filter] } else { 0 };
                quad(filter, depth, offset).map(|weight| weight as u8)
            })?,
            Format::Pairs => {
                let pairs = self.word_places::<2>()?;
                self.pack(format, |filter, depth| {
                    transmute!(
                        pairs[depth].map(|place| weight(filter, place, zero_points[filter]) as i16)
                    )
                })?
            }
            _ => self.pack(format, |filter, depth| {
                transmute!([weight(filter, depth, zero_points[filter]) as i16, 0])
            })?,
        };

        let total = |index: usize| {
            let centred = filter(index)
                .iter()
                .map(|&weight| i32::from(weight) - zero_points[index]);
            centred.fold(0, i32::wrapping_add)
        };
        let keeps_zero_points = format == Format::Quads && !is_centred;
        let negated = keeps_zero_points.then(|| self.per_filter(|filter| -zero_points[filter]));
        Ok(Filters {
            totals: Some(self.per_filter(total)?),
            zero_points: negated.transpose()?,
            ..self.assemble(format, Matrices::Groups(groups), |filter| bias[filter])?
        })
    }

    /// The places of the elements in each word of a filter. Those that overhang a run are `usize::MAX`.
    fn word_places<const COUNT: usize>(&self) -> Result<Buffer<[usize; COUNT]>, Error> {
        let run = self.geometry.run_length();
        let words = run.div_ceil(COUNT);
        Buffer::from_fn(
            self.geometry.taps() * words,
            &self.budget,
            "packing",
            |depth| {
                std::array::from_fn(|part| match depth % words * COUNT + part {
                    element if element < run => {
                        self.places.elements.place(depth / words * run + element)
                    }
                    _ => usize::MAX,
                })
            },
        )
    }

    fn pack(
        &self,
        format: Format,
        word: impl Fn(usize, usize) -> [u8; WORD],
    ) -> Result<Vec<Packed>, Error> {
        let (columns, depth) = (self.columns(), self.depth(format));
        let is_wide = self.geometry.is_depthwise() || (format == Format::Quads && self.has_vnni);
        let padded = if is_wide {
            columns.max(WIDE_COLUMNS)
        } else {
            columns
        };

        let matrix = |group: usize| {
            Packed::new(padded, depth, &self.budget, |column, depth| {
                match column < columns {
                    true => word(group * columns + column, depth),
                    false => [0; WORD],
                }
            })
        };
        (0..self.matrices()).map(matrix).collect()
    }

    fn matrices(&self) -> usize {
        match self.geometry.is_depthwise() {
            true => 1,
            false => self.geometry.groups,
        }
    }

    /// The filters in each matrix.
    fn columns(&self) -> usize {
        self.geometry.filters / self.matrices()
    }

    /// The words in one filter.
    fn depth(&self, format: Format) -> usize {
        self.geometry.taps() * (self.geometry.run_length() * format.element_size()).div_ceil(WORD)
    }
}
