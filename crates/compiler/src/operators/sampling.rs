//! Reads an image at coordinates that the model computes.

use super::indexing::take_along;
use super::matmul::matmul;
use super::prelude::*;
use super::shape::target_shape;
use super::window::spatial_shape;

pub const OPERATORS: &[Operator] = &[
    Operator::new("AffineGrid", 2, affine_grid).with(&["align_corners"]),
    Operator::new("GridSample", 2, sample).with(&["align_corners mode padding_mode"]),
];

/// Each further axis multiplies the nodes by the number of taps.
const MAX_SPATIAL_AXES: usize = 3;

fn affine_grid(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let (theta, size) = (call.input(0)?, target_shape(graph, call.input(1)?)?);
    let size = size.iter().map(|length| graph.fixed(length));
    let size = size.collect::<Result<Vec<_>>>()?;
    let (lengths, given) = (size.get(2..).unwrap_or_default(), graph.fixed_shape(theta)?);
    let axes = lengths.len();
    ensure!(
        (2..=MAX_SPATIAL_AXES).contains(&axes) && given == [size[0], axes, axes + 1],
        InvalidShape,
        "matrices of shape {given:?} do not fit a size of {size:?}"
    );
    let aligned = call.attributes.flag("align_corners", false)?;

    // Each point lists its coordinates from the last axis to the first, and then a one.
    let column = [lengths, &[1]].concat();
    let mut columns = Vec::new();
    for (axis, &count) in lengths.iter().enumerate().rev() {
        let coordinate = |index: usize| match aligned {
            true => 2.0 * index as f64 / (count.max(2) - 1) as f64 - 1.0,
            false => (2 * index + 1) as f64 / count as f64 - 1.0,
        };
        let line = graph.literal(&[count], (0..).map(coordinate))?;
        let line = graph.along(line, axis, column.len())?;
        columns.push(graph.expand(line, &column)?);
    }
    columns.push(graph.filled(1, ElementType::F64, &column)?);
    let points = graph.concat(&columns, axes)?;
    let points = graph.reshape(points, &[graph.fixed_elements(columns[0])?, axes + 1])?;

    let matrices = graph.widen_float(theta)?;
    let matrices = graph.transpose(matrices, &[0, 2, 1])?;
    let points = graph.cast(points, graph.element_type(matrices))?;
    let y = matmul(graph, points, matrices)?;
    let y = graph.reshape(y, &[&size[..1], lengths, &[axes]].concat())?;
    Ok(vec![graph.cast(y, graph.element_type(theta))?])
}

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Linear,
    Nearest,
    Cubic,
}

#[derive(Clone, Copy, PartialEq)]
enum Outside {
    Zeros,
    Border,
    Reflection,
}

/// One of the pixels that each sample is mixed from.
#[derive(Clone, Copy)]
struct Tap {
    /// `I64`, and always inside the image.
    position: ValueId,
    weight: ValueId,
    is_inside: ValueId,
}

struct Sampler {
    mode: Mode,
    outside: Outside,
    aligned: bool,
}

fn sample(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let (x, grid) = (call.input(0)?, graph.widen_float(call.input(1)?)?);
    let (lengths, shape, given) = (
        spatial_shape(graph, x).and(graph.fixed_shape(x))?[2..].to_vec(),
        graph.fixed_shape(x)?,
        graph.fixed_shape(grid)?,
    );
    let axes = lengths.len();
    ensure!(
        given.len() == shape.len() && given[0] == shape[0] && given[axes + 1] == axes,
        InvalidShape,
        "a grid of shape {given:?} does not fit an input of {shape:?}"
    );
    ensure!(
        axes <= MAX_SPATIAL_AXES,
        Unsupported,
        "it has {axes} spatial axes, and at most {MAX_SPATIAL_AXES} are supported"
    );
    let sampler = Sampler::new(call)?;
    let (places, count) = (&given[1..=axes], given[1..=axes].iter().product::<usize>());
    let points = graph.reshape(grid, &[shape[0], 1, count, axes])?;

    let mut taps = vec![Tap {
        position: graph.scalar(0, ElementType::I64)?,
        weight: graph.scalar(1, graph.element_type(grid))?,
        is_inside: graph.scalar(1, ElementType::Bool)?,
    }];
    for (axis, &size) in lengths.iter().enumerate() {
        let coordinates = graph.narrow(points, 3, axes - 1 - axis, 1)?;
        let coordinates = graph.reshape(coordinates, &[shape[0], 1, count])?;
        let inner = sampler.taps(graph, coordinates, size as f64)?;
        for outer in std::mem::take(&mut taps) {
            let start = graph.with_number(Binary::Mul, outer.position, size as f64)?;
            for inner in &inner {
                taps.push(Tap {
                    position: graph.binary(Binary::Add, start, inner.position)?,
                    weight: graph.binary(Binary::Mul, outer.weight, inner.weight)?,
                    is_inside: graph.keep(outer.is_inside, inner.is_inside, 0)?,
                });
            }
        }
    }

    let pixels = graph.widen_float(x)?;
    let pixels = graph.reshape(
        pixels,
        &[shape[0], shape[1], lengths.iter().product::<usize>()],
    )?;
    let real = graph.element_type(pixels);
    let mut y = graph.scalar(0, real)?;
    for tap in taps {
        let positions = graph.expand(tap.position, &[shape[0], shape[1], count])?;
        let picked = take_along(graph, pixels, positions, 2)?;
        let picked = graph.keep(tap.is_inside, picked, 0)?;
        let weight = graph.cast(tap.weight, real)?;
        let term = graph.binary(Binary::Mul, picked, weight)?;
        y = graph.binary(Binary::Add, y, term)?;
    }
    let y = graph.reshape(y, &[&shape[..2], places].concat())?;
    Ok(vec![graph.cast(y, graph.element_type(x))?])
}

impl Sampler {
    fn new(call: &Call) -> Result<Self> {
        let modes = [
            ("linear", Mode::Linear),
            ("bilinear", Mode::Linear),
            ("nearest", Mode::Nearest),
            ("cubic", Mode::Cubic),
            ("bicubic", Mode::Cubic),
        ];
        let outsides = [
            ("zeros", Outside::Zeros),
            ("border", Outside::Border),
            ("reflection", Outside::Reflection),
        ];
        Ok(Self {
            mode: call.attributes.choice("mode", &modes)?,
            outside: call.attributes.choice("padding_mode", &outsides)?,
            aligned: call.attributes.flag("align_corners", false)?,
        })
    }

    /// The taps along one axis of `size` pixels, for coordinates that span it from -1 to 1.
    fn taps(&self, graph: &mut Emitter, coordinates: ValueId, size: f64) -> Result<Vec<Tap>> {
        let (span, edge) = if self.aligned {
            (size - 1.0, 0.0)
        } else {
            (size, -0.5)
        };
        let at = graph.with_number(Binary::Add, coordinates, 1)?;
        let at = graph.with_number(Binary::Mul, at, span / 2.0)?;
        let at = graph.with_number(Binary::Add, at, edge)?;
        let (rounding, offsets): (_, &[f64]) = match self.mode {
            Mode::Nearest => (Unary::Round, &[0.0]),
            Mode::Linear => (Unary::Floor, &[0.0, 1.0]),
            Mode::Cubic => (Unary::Floor, &[-1.0, 0.0, 1.0, 2.0]),
        };
        let first = graph.unary(rounding, at)?;

        let mut taps = Vec::new();
        for &offset in offsets {
            let mut pixel = graph.with_number(Binary::Add, first, offset)?;
            let distance = graph.binary(Binary::Sub, pixel, at)?;
            let distance = graph.unary(Unary::Abs, distance)?;
            if self.outside == Outside::Reflection && span > 0.0 {
                pixel = reflect(graph, pixel, edge, span)?;
            }
            let inside = graph.with_number(Binary::Max, pixel, 0)?;
            let inside = graph.with_number(Binary::Min, inside, size - 1.0)?;
            taps.push(Tap {
                position: graph.cast(inside, ElementType::I64)?,
                weight: self.weight(graph, distance, offset)?,
                is_inside: match self.outside {
                    Outside::Zeros => graph.compare(Comparison::Equal, inside, pixel)?,
                    _ => graph.scalar(1, ElementType::Bool)?,
                },
            });
        }
        Ok(taps)
    }

    fn weight(&self, graph: &mut Emitter, distance: ValueId, offset: f64) -> Result<ValueId> {
        // Polynomials of the distance, highest power first. The cubic is Keys's, with a = -0.75.
        let coefficients: &[f64] = match self.mode {
            Mode::Nearest => &[1.0],
            Mode::Linear => &[-1.0, 1.0],
            Mode::Cubic if (0.0..=1.0).contains(&offset) => &[1.25, -2.25, 0.0, 1.0],
            Mode::Cubic => &[-0.75, 3.75, -6.0, 3.0],
        };
        let mut y = graph.scalar(coefficients[0], graph.element_type(distance))?;
        for &coefficient in &coefficients[1..] {
            y = graph.binary(Binary::Mul, y, distance)?;
            y = graph.with_number(Binary::Add, y, coefficient)?;
        }
        Ok(y)
    }
}

/// `x` folded into the `span` that starts at `edge`, as by mirrors at both its ends.
fn reflect(graph: &mut Emitter, x: ValueId, edge: f64, span: f64) -> Result<ValueId> {
    let distance = graph.with_number(Binary::Sub, x, edge)?;
    let distance = graph.unary(Unary::Abs, distance)?;
    let phase = graph.with_number(Binary::Rem, distance, 2.0 * span)?;
    let from_end = graph.with_number(Binary::Sub, phase, span)?;
    let from_end = graph.unary(Unary::Abs, from_end)?;
    graph.number_with(Binary::Sub, edge + span, from_end)
}
