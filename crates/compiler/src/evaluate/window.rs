//! Kernels that slide a window over any number of spatial axes.

use std::ops::Range;

use super::number::Number;
use super::{Run, Stop};
use crate::ir::{Constant, Convolution, Pool, PoolKind, Window};

/// A window's pass over one channel.
pub(super) struct Slide<'a, 'b> {
    run: &'a Run<'b>,
    windows: &'a [Window],
    /// The number of window positions along each axis.
    steps: &'a [usize],
    /// The shape of the plane that the taps touch.
    lengths: &'a [usize],
}

impl<'a, 'b> Slide<'a, 'b> {
    /// A pass with a step for each output, whose taps touch the input.
    pub fn over_input(run: &'a Run<'b>, windows: &'a [Window]) -> Self {
        Self {
            run,
            windows,
            steps: &run.output.shape[2..],
            lengths: &run.inputs[0].shape[2..],
        }
    }

    /// Calls `visit(tap, step, position)` for every tap that falls inside the plane. All three are
    /// flat indices.
    pub fn for_each(&self, mut visit: impl FnMut(usize, usize, usize)) -> Result<(), Stop> {
        self.descend(0, [0; 3], &mut visit)
    }

    fn descend(
        &self,
        axis: usize,
        [tap_base, step_base, position_base]: [usize; 3],
        visit: &mut impl FnMut(usize, usize, usize),
    ) -> Result<(), Stop> {
        let (window, steps, length) = (self.windows[axis], self.steps[axis], self.lengths[axis]);
        let inside = window.pad_before..window.pad_before + length;
        for tap in 0..window.kernel {
            self.run.proceed()?;
            let reach = tap * window.dilation;
            for step in terms_within(reach, window.stride, steps, &inside) {
                let position = step * window.stride + reach - window.pad_before;
                let tap = tap_base * window.kernel + tap;
                let (step, position) =
                    (step_base * steps + step, position_base * length + position);
                if axis + 1 == self.windows.len() {
                    visit(tap, step, position);
                } else {
                    self.descend(axis + 1, [tap, step, position], visit)?;
                }
            }
        }
        Ok(())
    }
}

/// Those `i` below `count` for which `first + i * spacing` lies in `range`.
fn terms_within(first: usize, spacing: usize, count: usize, range: &Range<usize>) -> Range<usize> {
    let terms_below = |limit: usize| limit.saturating_sub(first).div_ceil(spacing).min(count);
    terms_below(range.start)..terms_below(range.end)
}

/// The planes of the input that feed plane `index` of the output.
pub(super) fn feeding_planes(run: &Run, groups: usize, index: usize) -> Range<usize> {
    let (inputs, outputs) = (
        run.inputs[0].shape[1] / groups,
        run.output.shape[1] / groups,
    );
    let first = index / outputs * inputs;
    first..first + inputs
}

fn bias_of(bias: Option<&Constant>, channel: usize) -> f32 {
    bias.map_or(0.0, |bias| bias.elements()[channel])
}

pub(super) fn convolution(run: &Run, layer: &Convolution, output: &mut [f32]) -> Result<(), Stop> {
    let slide = Slide::over_input(run, &layer.windows);
    let ([_, _, source_size], [_, channels, size]) =
        (run.inputs[0].around(1), run.output.around(1));
    let [_, depth, taps] = layer.weights.tensor_type.around(1);
    let (source, weights) = (run.input::<f32>(0), layer.weights.elements::<f32>());

    for (index, output) in output.chunks_exact_mut(size).enumerate() {
        let channel = index % channels;
        output.fill(bias_of(layer.bias.as_ref(), channel));
        let kernels = weights[channel * depth * taps..].chunks_exact(taps);
        for (plane, kernel) in feeding_planes(run, layer.groups, index).zip(kernels) {
            let source = &source[plane * source_size..];
            slide.for_each(|tap, step, position| output[step] += kernel[tap] * source[position])?;
        }
    }
    Ok(())
}

pub(super) fn transposed(run: &Run, layer: &Convolution, output: &mut [f32]) -> Result<(), Stop> {
    let slide = Slide {
        run,
        windows: &layer.windows,
        steps: &run.inputs[0].shape[2..],
        lengths: &run.output.shape[2..],
    };
    let [_, source_channels, source_size] = run.inputs[0].around(1);
    let [_, channels, size] = run.output.around(1);
    let [_, width, taps] = layer.weights.tensor_type.around(1);
    let (source, weights) = (run.input::<f32>(0), layer.weights.elements::<f32>());

    for (index, output) in output.chunks_exact_mut(size).enumerate() {
        output.fill(bias_of(layer.bias.as_ref(), index % channels));
        for plane in feeding_planes(run, layer.groups, index) {
            let source = &source[plane * source_size..];
            let kernel = &weights[(plane % source_channels * width + index % width) * taps..];
            slide.for_each(|tap, step, position| output[position] += kernel[tap] * source[step])?;
        }
    }
    Ok(())
}

pub(super) fn pool(run: &Run, pool: &Pool, output: &mut [f32]) -> Result<(), Stop> {
    let slide = Slide::over_input(run, &pool.windows);
    let planes = run.input::<f32>(0).chunks_exact(run.inputs[0].around(1)[2]);
    for (output, source) in output.chunks_exact_mut(run.output.around(1)[2]).zip(planes) {
        if pool.kind == PoolKind::Max {
            output.fill(f32::NEG_INFINITY);
            slide.for_each(|_, step, position| {
                output[step] = output[step].greatest(source[position])
            })?;
            continue;
        }
        output.fill(0.0);
        slide.for_each(|_, step, position| output[step] += source[position])?;
        for (step, y) in output.iter_mut().enumerate() {
            *y /= counted_taps(&slide, pool.kind, step).max(1) as f32;
        }
    }
    Ok(())
}

fn counted_taps(slide: &Slide, kind: PoolKind, mut step: usize) -> usize {
    let mut count = 1;
    for (axis, window) in slide.windows.iter().enumerate().rev() {
        let end = window.pad_before + slide.lengths[axis];
        let counted = match kind {
            PoolKind::AverageWithPadding => 0..end + window.pad_after,
            _ => window.pad_before..end,
        };
        let first = step % slide.steps[axis] * window.stride;
        count *= terms_within(first, window.dilation, window.kernel, &counted).len();
        step /= slide.steps[axis];
    }
    count
}
