//! Takes filters over images in one launch. Each thread stages the input of its own rectangle of the
//! output, and hands over the sums a tile at a time, while they are in its cache.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use microtome_compiler::ir::Constant;
use zerocopy::IntoBytes;

use super::filters::{Filters, Format, Matrices};
use super::geometry::Geometry;
use super::stage::{Form, Images, Stage};
use crate::buffer::{LINE, view, view_mut};
use crate::kernels::depthwise::depthwise;
use crate::kernels::gemm::{
    self, Addend, Arithmetic, Epilogue, Float, FloatOutput, IntegerOutput, IntegerTarget, Pairs,
    Panels, Patches, Product, STRIP, WORD,
};
use crate::kernels::grid::{Cycles, Work};
use crate::kernels::pool::Slide;
use crate::kernels::sliding::Sliding;
use crate::kernels::walk::Tile;
use crate::simd::{InstructionSet, dispatch_vectors};
use crate::team::{Shared, Team};

/// The columns that a tile may always have.
const TILE_COLUMNS: usize = 4 * STRIP;

/// The sums in a tile that has few rows, and in one that has many.
const TILE_SUMS: [usize; 2] = [8 << 10, 40 << 10];

/// What follows the sums in the registers.
pub enum Finish {
    Float {
        bounds: Option<(f32, f32)>,
    },
    Integer {
        scales: Constant,
        target: IntegerTarget,
    },
}

/// What a launch runs on.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub set: InstructionSet,
    pub team: Team,
    pub cancelled: &'a AtomicBool,
}

pub struct Pass {
    stage: Stage,
    /// The windows of a depthwise layer that needs no stage, and the flip of its bytes.
    sliding: Option<([Slide; 2], u8)>,
    filters: Arc<Filters>,
    finish: Finish,
    /// For one image.
    work: Work,
    /// The filters in each matrix, and the channels that they read.
    group: [usize; 2],
    max_tile_sums: usize,
    /// A thread's scratch has these bytes for the stage and for the kernel, and then room for a tile.
    scratch: [usize; 2],
}

/// A tile whose input is ready.
pub struct Sums<'a> {
    pub tile: Tile,
    pass: &'a Pass,
    context: Context<'a>,
    zero_point: u8,
    input: &'a [u8],
    patches: &'a Patches<'a>,
    /// The channel at which `input` starts.
    first_channel: usize,
    /// Whether it is the first tile of its part.
    is_first: bool,
    scratch: &'a mut [u8],
}

impl Pass {
    /// One that takes at most `images` at a time.
    pub fn new(
        geometry: Geometry,
        form: Form,
        filters: Arc<Filters>,
        finish: Finish,
        images: usize,
    ) -> Self {
        let stage = Stage::new(geometry, &filters, form);
        let (pixels, columns) = (geometry.output_pixels(), geometry.filters);
        let group = [columns, geometry.channels].map(|count| count / geometry.groups);
        let depth =
            (geometry.kernel_pixels() * group[1] * filters.format.element_size()).div_ceil(WORD);

        let mut work = gemm::work(pixels, columns, depth);
        let fresh_words = stage.fresh_bytes() as f32 / WORD as f32;
        work.max_rows = gemm::block_rows(stage.fresh_bytes());
        if geometry.is_depthwise() {
            // Every multiply-add has a load of its own, and each line of a part is staged whole.
            let [_, down, across] = geometry.axes;
            let halo = (down.kernel - 1) * across.output;
            work.cycles = Cycles {
                per_element: (geometry.kernel_pixels() as f32 + 12.0) / 8.0,
                // Threads that share a pixel read it in short pieces, and may write the same cache line.
                per_row: 150.0,
                per_column: halo as f32 / 4.0,
            };
            if down.output > 1 && across.output <= work.max_rows {
                work.row_unit = across.output;
                work.max_rows = work.max_rows.max(2 * halo);
            }
        } else {
            work.cycles.per_element += 0.5;
            work.cycles.per_row = if geometry.groups > 1 {
                30.0
            } else {
                fresh_words
            };
            if geometry.groups > 1 {
                work.column_unit = STRIP.next_multiple_of(group[0]);
            }
        }

        let tile_columns = columns.min(TILE_COLUMNS.next_multiple_of(work.column_unit));
        let tile_rows = (TILE_SUMS[1] / tile_columns).clamp(gemm::block_rows(usize::MAX), 2048);
        work.max_rows = work.max_rows.min(tile_rows.max(work.row_unit));
        let rows = work.max_rows.min(images * pixels);

        let kernel_bytes = match &filters.matrices {
            Matrices::Narrow(weights) => weights.scratch_bytes(rows),
            Matrices::Groups(groups) if filters.format == Format::Quads => {
                (rows * WORD).next_multiple_of(LINE) + gemm::tile_scratch_bytes(groups[0].depth())
            }
            Matrices::Groups(groups) if filters.format == Format::Bfloats => {
                gemm::tile_scratch_bytes(groups[0].depth())
            }
            Matrices::Groups(_) => 0,
        };
        let is_readable = geometry.is_depthwise() && group[0] == 1 && !form.is_planar;
        let is_float = filters.format == Format::Floats;
        let slides = (geometry.slides())
            .filter(|&slides| is_readable && Sliding::suits(slides, columns, is_float));
        let stage_bytes = slides.map_or_else(|| stage.scratch_bytes(rows, images), |_| 0);
        let lines = |bytes: usize| bytes.div_ceil(LINE).saturating_mul(LINE);
        Self {
            scratch: [stage_bytes, kernel_bytes].map(lines),
            sliding: slides.map(|slides| (slides, form.flip)),
            max_tile_sums: (rows * tile_columns).max(TILE_SUMS[0].min(rows * columns)),
            stage,
            filters,
            finish,
            work,
            group,
        }
    }

    pub fn geometry(&self) -> &Geometry {
        &self.stage.geometry
    }

    /// What each thread needs, with or without room for a tile.
    pub fn scratch_bytes(&self, holds_tile: bool) -> usize {
        let tile_bytes = if holds_tile {
            self.max_tile_sums * WORD
        } else {
            0
        };
        self.scratch[0].saturating_add(self.scratch[1] + tile_bytes)
    }

    /// Its weights, if it is one product of floats with its input as that lies.
    pub fn plain(&self) -> Option<Arc<Filters>> {
        let is_one =
            matches!(&self.filters.matrices, Matrices::Groups(groups) if groups.len() == 1);
        let is_plain = is_one && self.filters.format == Format::Floats && self.stage.is_matrix();
        is_plain.then(|| self.filters.clone())
    }

    /// Has `take` write each tile. It also gets what is left of its thread's scratch.
    #[inline]
    pub fn run(
        &self,
        context: Context,
        images: Images,
        scratch: &mut [u8],
        take: impl Fn(Sums, &mut [u8]) + Sync,
    ) {
        let rows = images.count * self.work.rows;
        let grid = Work { rows, ..self.work }.grid(context.team);

        grid.team.each_with(grid.parts(), scratch, |part, scratch| {
            if context.cancelled.load(Ordering::Relaxed) {
                return;
            }
            let Tile { lines, columns } = grid.part(part);
            let (staged, scratch) = scratch.split_at_mut(self.scratch[0]);
            let (scratch, spare) = scratch.split_at_mut(self.scratch[1]);

            let channels = self.channels(&columns);
            let first_channel = channels.start;
            let (input, patches) = match self.sliding {
                Some(_) => (images.bytes, Patches::matrix(0, 0)),
                None => {
                    (self.stage).patches(context.set, images, [lines.clone(), channels], staged)
                }
            };
            if let Matrices::Narrow(weights) = &self.filters.matrices {
                weights.prepare(
                    context.set,
                    &view(input)[..lines.len() * weights.depth()],
                    scratch,
                );
            }

            let unit = self.work.column_unit;
            let width = match lines.len() * columns.len() <= self.max_tile_sums {
                true => columns.len(),
                false => self.max_tile_sums / lines.len() / unit * unit,
            };
            let mut first = columns.start;
            while first < columns.end {
                let sums = Sums {
                    tile: Tile {
                        lines: lines.clone(),
                        columns: first..columns.end.min(first + width),
                    },
                    pass: self,
                    context,
                    zero_point: images.zero_point,
                    input,
                    patches: &patches,
                    first_channel,
                    is_first: first == columns.start,
                    scratch,
                };
                take(sums, spare);
                first += width;
            }
        });
    }

    /// The channels of the stage that some filters read.
    #[inline]
    fn channels(&self, filters: &Range<usize>) -> Range<usize> {
        let (geometry, [columns, channels]) = (self.geometry(), self.group);
        match geometry.groups {
            1 => 0..channels,
            _ if geometry.is_depthwise() => filters.clone(),
            _ => filters.start / columns * channels..filters.end / columns * channels,
        }
    }
}

/// Where a tile goes. Both matrices start at its corner, and strides are in elements.
pub struct Target<'a> {
    pub bytes: Shared<'a, u8>,
    pub stride: usize,
    pub residual: Option<(&'a [f32], usize)>,
}

impl Target<'_> {
    /// The output for the filters from `first` on, which are `skipped` columns into the tile.
    #[inline(always)]
    fn floats<'a>(
        &'a mut self,
        filters: &'a Filters,
        [first, skipped]: [usize; 2],
        bounds: Option<(f32, f32)>,
    ) -> FloatOutput<'a> {
        FloatOutput {
            // SAFETY: the target is borrowed exclusively.
            values: unsafe { self.bytes.tail(skipped * WORD) }.view(),
            stride: self.stride,
            bias: view(filters.bias[first..].as_bytes()),
            addend: (self.residual).map_or(Addend::None, |(values, stride)| {
                Addend::Matrix(&values[skipped..], stride)
            }),
            bounds,
        }
    }
}

impl Sums<'_> {
    pub fn write(&mut self, mut target: Target) {
        let (pass, columns) = (self.pass, self.tile.columns.clone());
        let (geometry, size) = (pass.geometry(), pass.filters.format.element_size());

        match (&pass.filters.matrices, &pass.finish) {
            (Matrices::Narrow(weights), &Finish::Float { bounds }) => {
                let Context { set, cancelled, .. } = self.context;
                let input = &view(self.input)[..self.tile.lines.len() * weights.depth()];
                let mut output = target.floats(&pass.filters, [columns.start, 0], bounds);
                weights.multiply(set, (input, self.scratch), columns, &mut output, cancelled);
            }
            (Matrices::Narrow(_), _) => unreachable!("narrow weights give floats"),
            (Matrices::Groups(groups), _) if groups.len() == 1 => {
                let skipped = if geometry.is_depthwise() {
                    columns.start - self.first_channel
                } else {
                    0
                };
                let weights = groups[0].panels().part(columns.clone());
                self.multiply(skipped * size, weights, columns.start, &mut target);
            }
            (Matrices::Groups(groups), _) => {
                let [width, channels] = pass.group;
                let own = columns.start / width..columns.end / width;
                for (group, weights) in own.clone().zip(&groups[own]) {
                    let skipped = group * channels - self.first_channel;
                    let weights = weights.panels().part(0..width);
                    self.multiply(skipped * size, weights, group * width, &mut target);
                }
            }
        }
    }

    /// Multiplies the input, from `offset` bytes on, by the filters from `first` on.
    #[inline(always)]
    fn multiply(&mut self, offset: usize, weights: Panels, first: usize, target: &mut Target) {
        let (Context { set, cancelled, .. }, pass) = (self.context, self.pass);
        let (filters, rows) = (&*pass.filters, self.tile.lines.len());
        let skipped = first - self.tile.columns.start;
        let product = Product {
            input: &self.input[offset..],
            patches: self.patches,
            rows,
            weights,
            cancelled,
        };

        let tile = Depthwise {
            pass,
            set,
            input: self.input,
            zero_point: self.zero_point,
            pixels: self.tile.lines.clone(),
        };

        let (scales, kind) = match pass.finish {
            Finish::Integer { ref scales, target } => (scales.elements(), target),
            Finish::Float { bounds } => {
                let mut output = target.floats(filters, [first, skipped], bounds);
                return match filters.format {
                    Format::Bfloats => product.run_bfloats(set, self.scratch, &mut output),
                    _ if pass.geometry().is_depthwise() => {
                        tile.run::<Float>(product, first, &mut output);
                    }
                    _ => product.run_whole::<Float, _>(set, &mut output),
                };
            }
        };

        let sum_bytes = (rows * WORD).next_multiple_of(LINE).min(self.scratch.len());
        let (sums, scratch) = self.scratch.split_at_mut(sum_bytes);
        let weight_term = filters.zero_points.as_ref().map(|zero_points| {
            let sums = &mut view_mut(sums)[..rows];
            // A lone matrix has the same rows for every tile of a part.
            if pass.geometry().groups > 1 || self.is_first {
                sum_rows(set, &product, pass.geometry().run_length(), sums);
            }
            (&zero_points[first..], &*sums)
        });
        let zero_point = if filters.format.element_size() == 1 {
            self.zero_point
        } else {
            0
        };
        let totals = filters.totals.as_ref().expect("integers have totals");
        let mut output = IntegerOutput {
            // SAFETY: the target is borrowed exclusively.
            bytes: unsafe { target.bytes.tail(skipped * kind.element_size()) },
            stride: target.stride,
            bias: &filters.bias[first..],
            input_term: (&totals[first..], -i32::from(zero_point)),
            weight_term,
            scales: &scales[first..],
            target: kind,
        };
        match filters.format {
            Format::Singles => tile.run::<Pairs>(product, first, &mut output),
            Format::Quads => product.run_quads(set, scratch, &mut output),
            _ => product.run_whole::<Pairs, _>(set, &mut output),
        }
    }
}

/// A tile of a depthwise layer.
struct Depthwise<'a> {
    pass: &'a Pass,
    set: InstructionSet,
    input: &'a [u8],
    zero_point: u8,
    pixels: Range<usize>,
}

impl Depthwise<'_> {
    /// Computes the filters from `first` on, which are those of `product`.
    #[inline(always)]
    fn run<A: Arithmetic>(self, product: Product, first: usize, output: &mut impl Epilogue) {
        let Some((slides, flip)) = self.pass.sliding else {
            let skipped = (self.input.len() - product.input.len()) / WORD;
            let patches = &product.patches.with_run(product.patches.run() - skipped);
            return depthwise::<A, _>(self.set, Product { patches, ..product }, output);
        };
        let sliding = Sliding {
            slides,
            input: self.input,
            channels: [self.pass.geometry().channels, first],
            bytes: [flip, self.zero_point],
            weights: product.weights,
            cancelled: product.cancelled,
        };
        sliding.run::<A, _>(self.set, self.pixels, output);
    }
}

/// Sums the bytes of each row of a product, whose runs have `length` that are no overhang.
fn sum_rows(set: InstructionSet, product: &Product, length: usize, sums: &mut [i32]) {
    dispatch_vectors!(
        set,
        |_vectors| for (row, sum) in sums.iter_mut().enumerate() {
            let start = product.patches.start(row);
            *sum = 0;
            for tap in product.patches.taps() {
                for &byte in &product.input[start + tap..][..length] {
                    *sum = sum.wrapping_add(byte.into());
                }
            }
        }
    );
}
