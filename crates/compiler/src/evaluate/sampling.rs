//! Kernels that read between the pixels of an image.
#![allow(
    clippy::cast_possible_truncation,
    reason = "coordinates are rounded on purpose, then clamped"
)]

use super::number::{Float, Number};
use super::{Run, Stop, typed};
use crate::Fault;
use crate::ir::{Filter, GridSample, Padding, Resize, RoiAlign};

pub(super) fn resize<T: Float>(run: &Run, resize: &Resize, output: &mut [u8]) {
    let [outer, from, inner] = run.inputs[0].around(resize.axis);
    let to = run.output.shape[resize.axis];
    let parameters = run.input::<f32>(1).try_into().expect("there are three");
    let stretch = resize.stretch(from, to, parameters);
    let (source, output) = (run.input::<T>(0), typed::<T>(output));

    for position in 0..to {
        let places = || (0..outer).flat_map(|block| (0..inner).map(move |offset| (block, offset)));
        let mut is_first = true;
        let is_inside = stretch.visit_taps(position, |entry, weight| {
            for (block, offset) in places() {
                let x = source[(block * from + entry) * inner + offset];
                let term = x * T::from_f64(weight.into());
                let y = &mut output[(block * to + position) * inner + offset];
                *y = if is_first { term } else { *y + term };
            }
            is_first = false;
        });
        for (block, offset) in places().filter(|_| !is_inside) {
            output[(block * to + position) * inner + offset] =
                T::from_f64(resize.extrapolation.into());
        }
    }
}

pub(super) fn grid_sample<T: Float>(
    run: &Run,
    sample: &GridSample,
    output: &mut [u8],
) -> Result<(), Stop> {
    let sizes = &run.inputs[0].shape[2..];
    let ([_, channels, pixels], points) = (run.inputs[0].around(1), run.output.around(1)[2]);
    let planes = run.input::<T>(0).chunks_exact(pixels);

    for (index, (output, plane)) in
        (typed::<T>(output).chunks_exact_mut(points).zip(planes)).enumerate()
    {
        run.proceed()?;
        let grid = &run.input::<T>(1)[index / channels * points * sizes.len()..];
        for (y, point) in output.iter_mut().zip(grid.chunks_exact(sizes.len())) {
            *y = T::from_f64(interpolate(sample, plane, sizes, point));
        }
    }
    Ok(())
}

/// The value of an image of `sizes` at a `point`, whose last coordinate is along the first axis.
fn interpolate<T: Float>(sample: &GridSample, image: &[T], sizes: &[usize], point: &[T]) -> f64 {
    let (Some((&size, sizes)), Some((&coordinate, point))) =
        (sizes.split_first(), point.split_last())
    else {
        return image.first().map_or(0.0, |pixel| pixel.to_f64());
    };
    let (edge, span) = sample.extent(size);
    let (edge, span) = (f64::from(edge), f64::from(span));
    let at =
        ((coordinate + T::from_f64(1.0)) * T::from_f64(span / 2.0) + T::from_f64(edge)).to_f64();
    let first = match sample.filter {
        Filter::Nearest => at.round_ties_even(),
        Filter::Linear => at.floor(),
        Filter::Cubic => at.floor() - 1.0,
    };

    let term = |tap: usize| {
        let mut pixel = first + tap as f64;
        let (x, a) = ((pixel - at).abs(), f64::from(GridSample::CUBIC_COEFFICIENT));
        let weight = match sample.filter {
            Filter::Nearest => 1.0,
            Filter::Linear => 1.0 - x,
            Filter::Cubic if x <= 1.0 => ((a + 2.0) * x - (a + 3.0)) * x * x + 1.0,
            Filter::Cubic => a * (((x - 5.0) * x + 8.0) * x - 4.0),
        };
        if sample.padding == Padding::Reflection && span > 0.0 {
            pixel = edge + span - ((pixel - edge).abs() % (2.0 * span) - span).abs();
        }
        let inside = (pixel as usize).min(size - 1);
        let is_zero = sample.padding == Padding::Zeros && inside as f64 != pixel;
        let stride = if is_zero { 0 } else { image.len() / size };
        weight * interpolate(sample, &image[inside * stride..][..stride], sizes, point)
    };
    (0..sample.filter.taps()).map(term).sum()
}

pub(super) fn roi_align<T: Float>(
    run: &Run,
    align: &RoiAlign,
    output: &mut [u8],
) -> Result<(), Stop> {
    let (&[images, channels, height, width], &[.., rows, columns]) =
        (&run.inputs[0].shape[..], &run.output.shape[..])
    else {
        unreachable!("images have two axes");
    };

    for (index, output) in typed::<T>(output)
        .chunks_exact_mut(rows * columns)
        .enumerate()
    {
        let (roi, channel) = (index / channels, index % channels);
        let index = run.input::<i64>(2)[roi];
        let image = usize::try_from(index).ok().filter(|&image| image < images);
        let image = image.ok_or(Fault::IndexOutOfRange {
            index,
            size: images,
        })?;
        let plane = &run.input::<T>(0)[(image * channels + channel) * height * width..];
        let corners = &run.input::<f32>(1)[4 * roi..];
        let down = align.side([corners[1], corners[3]], rows, height);
        let across = align.side([corners[0], corners[2]], columns, width);
        let samples = down.samples.saturating_mul(across.samples);

        for (bin, result) in output.iter_mut().enumerate() {
            run.proceed()?;
            let (row, column) = (bin / columns, bin % columns);
            let (mut sum, mut peak, mut inside) = (0.0, f64::NEG_INFINITY, 0);
            for ys in down.candidates(row).filter_map(|it| down.taps(row, it)) {
                for xs in (across.candidates(column)).filter_map(|it| across.taps(column, it)) {
                    inside += 1;
                    for (y, x) in ys.into_iter().flat_map(|y| xs.map(|x| (y, x))) {
                        let term = plane[y.0 * width + x.0].to_f64() * f64::from(y.1 * x.1);
                        (sum, peak) = (sum + term, peak.greatest(term));
                    }
                }
            }
            // A sample outside the image counts as zero.
            *result = T::from_f64(match align.takes_max {
                true if inside < samples.max(1) => peak.greatest(0.0),
                true => peak,
                false => sum / samples.max(1) as f64,
            });
        }
    }
    Ok(())
}
