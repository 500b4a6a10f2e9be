//! Kernels on quantized integers.
#![allow(
    clippy::cast_possible_truncation,
    reason = "values are clamped before they narrow"
)]

use microtome_convert::{Element, ElementType};

use super::number::Number;
use super::window::{Slide, feeding_planes};
use super::{Run, Stop, typed};
use crate::ir::{QuantizedWeights, Scales, TensorType, Window};

/// The least and greatest values of a type that can be quantized to.
pub(crate) fn integer_range(element_type: ElementType) -> Option<[i32; 2]> {
    match element_type {
        ElementType::I8 => Some([i8::MIN.into(), i8::MAX.into()]),
        ElementType::U8 => Some([0, u8::MAX.into()]),
        ElementType::I16 => Some([i16::MIN.into(), i16::MAX.into()]),
        ElementType::U16 => Some([0, u16::MAX.into()]),
        _ => None,
    }
}

/// Rounds a value that is already in units of its scale.
pub(crate) fn quantize_one(scaled: f32, zero_point: i32, [min, max]: [i32; 2]) -> i32 {
    // `f32::max` turns NaN into the bound.
    (scaled.round_ties_even() + zero_point as f32)
        .max(min as f32)
        .min(max as f32) as i32
}

/// The scale and zero point of each element of a tensor, in order.
fn each_scale<'a>(
    scales: &'a Scales,
    tensor: &TensorType,
) -> impl Iterator<Item = (f32, i32)> + 'a {
    let repeats = scales
        .axis
        .map_or(tensor.elements(), |axis| tensor.around(axis)[2]);
    let pairs = scales
        .scales
        .elements()
        .iter()
        .zip(scales.zero_points.elements());
    pairs
        .cycle()
        .flat_map(move |(&scale, &zero_point)| std::iter::repeat_n((scale, zero_point), repeats))
}

pub(super) fn quantize(run: &Run, scales: &Scales, output: &mut [u8]) {
    let element_type = run.output.element_type;
    let range = integer_range(element_type).unwrap_or_default();
    let source = run
        .input::<f32>(0)
        .iter()
        .zip(each_scale(scales, run.output));
    let integers =
        source.map(|(x, (scale, zero_point))| quantize_one(x / scale, zero_point, range));
    if element_type.size() == 1 {
        output
            .iter_mut()
            .zip(integers)
            .for_each(|(y, integer)| *y = integer as u8);
    } else {
        typed::<u16>(output)
            .iter_mut()
            .zip(integers)
            .for_each(|(y, integer)| *y = integer as u16);
    }
}

/// The scale and the zero point that spread a range with zero in it over `u8`.
pub fn dynamic_scale(least: f32, greatest: f32) -> [f32; 2] {
    let span = greatest - least;
    let scale = if span == 0.0 { 1.0 } else { span / 255.0 };
    let scale = if scale.is_nan() { f32::NAN } else { scale };
    [scale, quantize_one(-least / scale, 0, [0, 255]) as f32]
}

pub(super) fn scale(run: &Run, output: &mut [f32]) {
    let values = run.input::<f32>(0).iter().copied();
    let (least, greatest) = (
        values.clone().fold(0.0, Number::least),
        values.fold(0.0, Number::greatest),
    );
    output.copy_from_slice(&dynamic_scale(least, greatest));
}

pub(super) fn quantize_dynamically(run: &Run, output: &mut [u8]) {
    let parameters = run.input::<f32>(1);
    for (y, x) in output.iter_mut().zip(run.input::<f32>(0)) {
        *y = quantize_one(x / parameters[0], parameters[1] as i32, [0, 255]) as u8;
    }
}

pub(super) fn dequantize(run: &Run, scales: &Scales, output: &mut [f32]) {
    fn from<T: Element + Into<i32>>(run: &Run, scales: &Scales, output: &mut [f32]) {
        let source = run.input::<T>(0).iter().zip(each_scale(scales, run.output));
        for (y, (&x, (scale, zero_point))) in output.iter_mut().zip(source) {
            *y = x.into().wrapping_sub(zero_point) as f32 * scale;
        }
    }

    match run.inputs[0].element_type {
        ElementType::I8 => from::<i8>(run, scales, output),
        ElementType::U8 => from::<u8>(run, scales, output),
        ElementType::I16 => from::<i16>(run, scales, output),
        ElementType::U16 => from::<u16>(run, scales, output),
        _ => from::<i32>(run, scales, output),
    }
}

/// Gives a byte of the input, signed or not, less its zero point.
fn centring(run: &Run, layer: &QuantizedWeights) -> impl Fn(u8) -> i32 + use<> {
    let flip = if run.inputs[0].element_type == ElementType::I8 {
        0x80
    } else {
        0
    };
    let zero_point = match run.inputs.len() {
        1 => layer.input_zero_point + i32::from(flip),
        _ => i32::from(run.input::<u8>(1)[0] ^ flip),
    };
    move |byte| i32::from(byte ^ flip) - zero_point
}

/// Writes element `index` of the output from a finished sum.
fn store(
    (run, layer): (&Run, &QuantizedWeights),
    channel: usize,
    sum: i32,
    output: &mut [u8],
    index: usize,
) {
    let sum = sum.wrapping_add(layer.bias.elements()[channel]);
    let y = sum as f32 * layer.scales.elements::<f32>()[channel];
    match layer.output {
        Some(to) => output[index] = quantize_one(y, to.zero_point, [to.min, to.max]) as u8,
        None if run.output.element_type == ElementType::I32 => typed(output)[index] = sum,
        None => typed(output)[index] = y,
    }
}

pub(super) fn dense(run: &Run, layer: &QuantizedWeights, output: &mut [u8]) -> Result<(), Stop> {
    let [columns, depth, _] = layer.weights.tensor_type.around(1);
    let centred = centring(run, layer);
    for (row, x) in run.input::<u8>(0).chunks_exact(depth).enumerate() {
        run.proceed()?;
        for (column, weights) in layer
            .weights
            .elements::<i8>()
            .chunks_exact(depth)
            .enumerate()
        {
            let zero_point: i32 = layer.zero_points.elements()[column];
            let products = x
                .iter()
                .zip(weights)
                .map(|(&x, &weight)| centred(x) * (i32::from(weight) - zero_point));
            store(
                (run, layer),
                column,
                products.fold(0, i32::wrapping_add),
                output,
                row * columns + column,
            );
        }
    }
    Ok(())
}

pub(super) fn convolution(
    run: &Run,
    layer: &QuantizedWeights,
    windows: &[Window],
    groups: usize,
    output: &mut [u8],
    scratch: &mut [u8],
) -> Result<(), Stop> {
    let slide = Slide::over_input(run, windows);
    let ([_, _, source_size], [batch, channels, size]) =
        (run.inputs[0].around(1), run.output.around(1));
    let [_, depth, taps] = layer.weights.tensor_type.around(1);
    let centred = centring(run, layer);
    let sums = typed::<i32>(scratch);

    for index in 0..batch * channels {
        let channel = index % channels;
        let zero_point: i32 = layer.zero_points.elements()[channel];
        let kernels = layer.weights.elements::<i8>()[channel * depth * taps..].chunks_exact(taps);
        sums.fill(0);
        for (plane, kernel) in feeding_planes(run, groups, index).zip(kernels) {
            let source = &run.input::<u8>(0)[plane * source_size..];
            slide.for_each(|tap, step, position| {
                let product = centred(source[position]) * (i32::from(kernel[tap]) - zero_point);
                sums[step] = sums[step].wrapping_add(product);
            })?;
        }
        for (step, &sum) in sums.iter().enumerate() {
            store((run, layer), channel, sum, output, index * size + step);
        }
    }
    Ok(())
}
