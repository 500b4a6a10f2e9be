//! Transposed convolution as ordinary ones, with no multiplication by an inserted zero.
//!
//! Along an axis, taps that are a *period* apart add to the same outputs. Each of the first taps so
//! starts a *phase*: a convolution with stride 1, whose outputs lie a stride apart. Phases with as
//! many taps see the same inputs, so they are the filters of one product.

use std::ops::Range;

use microtome_compiler::Error;
use microtome_compiler::ir::{Constant, Convolution, Node, Window};

use super::filters::{Filters, Kind, Places, Weights};
use super::geometry::{Axis, Geometry, three};
use super::pass::{Context, Finish, Pass, Target};
use super::stage::{Form, Images};
use super::tail::{Tail, Takes};
use crate::batch::{Batch, Step};
use crate::buffer::{view, view_mut};
use crate::kernels::pool::Slide;
use crate::kernels::walk::Tile;
use crate::lower::{Draft, Layout, Lowering, Order};
use crate::simd::{Vectors, dispatch_vectors};
use crate::steps::Lowered;
use crate::steps::elementwise::Epilogue;
use crate::team::Shared;

/// Consecutive phases of one axis.
#[derive(Clone, Copy)]
struct Phases {
    /// The first tap of the first phase.
    first: usize,
    count: usize,
    period: usize,
    window: Window,
    /// The convolution that computes them.
    axis: Axis,
    /// Where the first result of the first phase goes, in an output of `length`.
    origin: isize,
    length: usize,
}

fn greatest_common_divisor(a: usize, b: usize) -> usize {
    if b == 0 {
        a
    } else {
        greatest_common_divisor(b, a % b)
    }
}

impl Phases {
    /// All those of an axis that reach its output, each by itself unless `merges`.
    fn of(
        Slide {
            window,
            input,
            output,
        }: Slide,
        merges: bool,
    ) -> Vec<Self> {
        let Window {
            kernel,
            stride,
            dilation,
            pad_before,
            ..
        } = window;
        let divisor = greatest_common_divisor(stride, dilation);
        let period = stride / divisor;

        let phases = |firsts: Range<usize>| {
            let (taps, spacing) = ((kernel - firsts.start).div_ceil(period), dilation / divisor);
            let offset = |first: usize| (first * dilation).cast_signed() - pad_before.cast_signed();
            // Input `i` and a phase's first tap add to output `i * stride + offset`.
            let stride = stride.cast_signed();
            let least = -offset(firsts.end - 1).div_euclid(stride);
            let greatest = (output.cast_signed() - 1 - offset(firsts.start)).div_euclid(stride);
            (least <= greatest).then(|| Self {
                first: firsts.start,
                count: firsts.len(),
                period,
                window,
                axis: Axis {
                    kernel: taps,
                    stride: 1,
                    dilation: spacing,
                    origin: least - ((taps - 1) * spacing).cast_signed(),
                    input,
                    output: greatest.abs_diff(least) + 1,
                },
                origin: least * stride + offset(firsts.start),
                length: output,
            })
        };

        let (longer, all) = (kernel % period, kernel.min(period));
        let classes: Vec<_> = match merges && dilation == 1 {
            true => vec![0..longer, longer..all],
            false => (0..all).map(|first| first..first + 1).collect(),
        };
        let classes = classes.into_iter().filter(|firsts| !firsts.is_empty());
        classes.filter_map(phases).collect()
    }

    /// Whether the phases of a window leave outputs that no tap reaches.
    fn leave_gaps(window: &Window) -> bool {
        window.kernel < window.stride || greatest_common_divisor(window.stride, window.dilation) > 1
    }

    /// Where a result of the first phase goes. Those of the others follow it.
    #[inline(always)]
    fn position(&self, result: usize) -> isize {
        self.origin + (result * self.window.stride).cast_signed()
    }
}

/// Where `[channel][filter of its group][kernel..]` has the weights of some phases.
fn places(phases: &[Phases; 3], groups: usize, [channels, filters]: [usize; 2]) -> Places {
    let kernels = phases.map(|phases| phases.window.kernel);
    let (pitches, kernel) = (
        [kernels[1] * kernels[2], kernels[2], 1],
        kernels.iter().product(),
    );
    let axes = || phases.iter().zip(pitches);
    let forward = |(extent, stride): (usize, usize)| (extent, stride.cast_signed());

    let first = axes().map(|(phases, pitch)| phases.first * pitch).sum();
    let each_phase = axes().map(|(phases, pitch)| (phases.count, pitch));
    let each_filter = [(groups, channels * filters * kernel), (filters, kernel)];

    // The last tap of a phase meets the first of its inputs.
    let taps = axes().map(|(phases, pitch)| (phases.axis.kernel, phases.period * pitch));
    let last = taps.clone().map(|(taps, step)| (taps - 1) * step).sum();
    let taps = taps.map(|(taps, step)| (taps, -step.cast_signed()));
    Places {
        filters: Layout::new(first, each_phase.chain(each_filter).map(forward)),
        elements: Layout::new(last, taps.chain([forward((channels, filters * kernel))])),
        kind: Kind::Phases,
    }
}

pub(super) fn lower(
    lowering: &mut Lowering,
    node: &Node,
    layer: &Convolution,
) -> Result<Lowered, Error> {
    let (input, output) = (lowering.shape(node.inputs[0]), lowering.shape(node.output));
    let slide = |(axis, &window)| Slide {
        window,
        input: input[2 + axis],
        output: output[2 + axis],
    };
    let Some(slides) = three(layer.windows.iter().enumerate().map(slide), Slide::FLAT) else {
        return Ok(Lowered::Declined);
    };
    let (channels, filters, groups) = (input[1], output[1], layer.groups);

    let order = Order::channels_last(output);
    let takes = Takes {
        order,
        columns: filters,
        residual: false,
        bounds: true,
        other_sizes: false,
        pool: false,
    };
    let tail = Tail::fuse(lowering, node.output, takes)?;

    let [planes, lines, columns] = slides.map(|slide| Phases::of(slide, groups == 1));
    let count = planes.len() * lines.len() * columns.len();
    let charge = (lowering.budget).charge(count * size_of::<(Pass, [Phases; 3])>(), "a plan")?;
    let weights = Weights::Float {
        weights: &layer.weights,
        bias: layer.bias.as_ref(),
    };

    let mut passes = Vec::with_capacity(count);
    for index in 0..count {
        let (line, column) = (index / columns.len(), index % columns.len());
        let phases = [
            planes[line / lines.len()],
            lines[line % lines.len()],
            columns[column],
        ];
        let geometry = Geometry {
            axes: phases.map(|phases| phases.axis),
            channels,
            filters: phases.iter().map(|phases| phases.count).product::<usize>() * filters,
            groups,
        };
        let places = places(&phases, groups, [channels / groups, filters / groups]);
        let packed = Filters::shared(lowering, weights, geometry, places)?;
        let (form, finish) = (
            Form {
                is_planar: false,
                flip: 0,
            },
            Finish::Float {
                bounds: tail.bounds,
            },
        );
        passes.push((
            Pass::new(geometry, form, packed, finish, input[0] * lowering.max_rows),
            phases,
        ));
    }

    let scratch_bytes = passes
        .iter()
        .map(|(pass, _)| pass.scratch_bytes(true))
        .max();
    let scratch_bytes = lowering
        .options
        .team
        .scratch_bytes(scratch_bytes.unwrap_or(0));
    let description = tail.describe(node.op.name());
    let step = TransposedLayer {
        passes,
        images_per_row: input[0],
        filters,
        has_gaps: layer.windows.iter().any(Phases::leave_gaps),
        bias: layer.bias.as_ref().map(Constant::settle).transpose()?,
        bounds: tail.bounds,
        epilogue: tail.epilogue,
        _charge: charge,
    };
    let mut inputs = vec![lowering.read(node.inputs[0], Order::channels_last(input))];
    inputs.extend(tail.operands);
    let draft = Draft::new(step, description, inputs).with_scratch(scratch_bytes);
    lowering.write(draft, tail.output, order);
    Ok(Lowered::Done)
}

/// Its operands are the input and those of its tail.
struct TransposedLayer {
    passes: Vec<(Pass, [Phases; 3])>,
    images_per_row: usize,
    filters: usize,
    /// Whether some outputs are only the bias.
    has_gaps: bool,
    bias: Option<Constant>,
    bounds: Option<(f32, f32)>,
    epilogue: Option<Epilogue>,
    _charge: microtome_compiler::Charge,
}

impl Step for TransposedLayer {
    fn run(&self, batch: Batch<'_>) {
        let Batch {
            set,
            team,
            cancelled,
            ..
        } = batch;
        let output = view_mut::<f32>(batch.output);
        if self.has_gaps {
            let bias = self
                .bias
                .as_ref()
                .map_or(&[0.0_f32][..], Constant::elements);
            let (low, high) = self.bounds.unwrap_or((f32::NEG_INFINITY, f32::INFINITY));
            team.pieces(output, self.filters, output.len(), |_, values| {
                for (value, bias) in values.iter_mut().zip(bias.iter().cycle()) {
                    *value = bias.clamp(low, high);
                }
            });
        }

        let images = Images {
            bytes: batch.inputs.all(0),
            count: batch.rows * self.images_per_row,
            zero_point: 0,
        };
        let (context, output) = (
            Context {
                set,
                team,
                cancelled,
            },
            Shared::from(output),
        );
        for (pass, phases) in &self.passes {
            pass.run(context, images, batch.scratch, |mut sums, spare| {
                let (bytes, stride) = ((&mut *spare).into(), sums.tile.columns.len());
                sums.write(Target {
                    bytes,
                    stride,
                    residual: None,
                });
                // SAFETY: each output is one result of one phase, and this thread has the tile.
                dispatch_vectors!(set, |vectors| unsafe {
                    self.spread(vectors, phases, (view(spare), &sums.tile), &output);
                });
            });
        }

        if let Some(epilogue) = &self.epilogue {
            epilogue.apply((set, team), batch.inputs, 0, batch.output);
        }
    }
}

impl TransposedLayer {
    /// Copies the results in a tile to their pixels. A row is `[plane][line][column][filter]` of phases.
    ///
    /// # Safety
    /// No other thread may use those pixels.
    #[inline(always)]
    unsafe fn spread<V: Vectors>(
        &self,
        vectors: V,
        [planes, down, across]: &[Phases; 3],
        (
            sums,
            Tile {
                lines: rows,
                columns,
            },
        ): (&[f32], &Tile),
        output: &Shared<f32>,
    ) {
        let (run, line_length) = (across.count * self.filters, across.length * self.filters);
        let mut row = rows.start;
        while row < rows.end {
            let (line, first) = (row / across.axis.output, row % across.axis.output);
            let (plane, line) = (line / down.axis.output, line % down.axis.output);
            let (image, plane) = (plane / planes.axis.output, plane % planes.axis.output);
            let count = (across.axis.output - first).min(rows.end - row);

            for phase in columns.start / run..columns.end.div_ceil(run) {
                let plane =
                    (planes.position(plane).cast_unsigned()).wrapping_add(phase / down.count);
                let line = (down.position(line).cast_unsigned()).wrapping_add(phase % down.count);
                if plane >= planes.length || line >= down.length {
                    continue;
                }
                let start = ((image * planes.length + plane) * down.length + line) * line_length;
                let piece = columns.start.max(phase * run)..columns.end.min((phase + 1) * run);

                for step in 0..count {
                    let place = across.position(first + step) * self.filters.cast_signed()
                        + (piece.start - phase * run).cast_signed();
                    let within =
                        |place: isize| place.clamp(0, line_length.cast_signed()).cast_unsigned();
                    let kept = within(place)..within(place + piece.len().cast_signed());
                    if kept.is_empty() {
                        continue;
                    }
                    let source =
                        (row - rows.start + step) * columns.len() + piece.start - columns.start;
                    let source =
                        &sums[source + kept.start.cast_signed().abs_diff(place)..][..kept.len()];
                    // SAFETY: the caller's promise, and both slices have the lanes.
                    unsafe {
                        let target = output
                            .part(start + kept.start..start + kept.end)
                            .as_mut_ptr();
                        for offset in (0..source.len()).step_by(V::LANES) {
                            let lanes = V::LANES.min(source.len() - offset);
                            let values = vectors.load_first(source.as_ptr().add(offset), lanes);
                            vectors.store_first(values, target.add(offset), lanes);
                        }
                    }
                }
            }
            row += count;
        }
    }
}
