//! Resizing, along one axis at a time.

use super::prelude::*;
use super::shape::target_shape;
use crate::ir::{Coordinates, Filter, Real, RealBinary, RealUnary, Resize, Rounding};

pub const OPERATORS: &[Operator] = &[
    Operator::new("Resize", 4, resize).with(&[
        "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside",
        "extrapolation_value keep_aspect_ratio_policy mode nearest_mode",
    ]),
    Operator::new("Upsample", 2, resize).with(&["mode scales"]),
];

/// How one axis changes.
struct Change {
    axis: usize,
    from: Length,
    to: Length,
    /// `F32 [1]`, and the number that it holds. `None` stands for the ratio of the lengths.
    scale: Option<(ValueId, Real)>,
}

impl Change {
    /// The scale, if it is the same in every run.
    fn fixed_scale(&self) -> Option<f64> {
        match &self.scale {
            Some((_, scale)) => scale.evaluate(&[]),
            None if self.from == self.to => Some(1.0),
            None => Some(self.to.number()? as f64 / self.from.number()? as f64),
        }
    }

    /// ONNX Runtime copies a tensor whose shape stays the same, even with a scale of 1.1.
    fn alters_length(&self, graph: &Emitter) -> bool {
        let difference = &self.to - &self.from;
        graph.at_most(1, difference.maximum(-&difference))
    }
}

fn resize(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let x = call.input(0)?;
    let (rank, settings) = (graph.rank(x), settings(call)?);
    let axes = match call.attributes.ints("axes")? {
        [] => (0..rank).collect(),
        axes => Call::distinct_axes(axes, rank)?,
    };
    let changes = match call.optional(3).filter(|&sizes| !graph.is_empty(sizes)) {
        Some(sizes) => by_sizes(graph, call, &axes, sizes)?,
        None => {
            let scales = match call.optional(if call.opset >= 11 { 2 } else { 1 }) {
                Some(scales) => graph.cast(scales, ElementType::F32)?,
                None => graph.vector(call.attributes.floats("scales")?)?,
            };
            by_scales(graph, x, &axes, scales, scaled_length)?
        }
    };

    let crops = settings.coordinates == Coordinates::Crop;
    let is_certain = |change: &Change| {
        let scale = change.fixed_scale();
        change.scale.is_none() || scale.is_some_and(|scale| !(1.0..2.0).contains(&scale))
    };
    let alters = |change: &Change| change.fixed_scale() != Some(1.0) && change.alters_length(graph);
    if !crops && !changes.iter().any(is_certain) && !changes.iter().any(alters) {
        return Ok(vec![x]);
    }

    let whole = graph.vector(&[0_f32, 1.0])?;
    let mut passes = Vec::new();
    for (index, change) in changes.into_iter().enumerate() {
        let region = match call.optional(1).filter(|_| crops) {
            Some(regions) => region(graph, regions, index, axes.len())?,
            None => whole,
        };
        let is_whole = graph.elements_of(region) == graph.elements_of(whole);
        if !is_whole || change.fixed_scale() != Some(1.0) {
            passes.push((change, region));
        }
    }
    // Shrinking comes first and enlarging last, so that inner axes, which are slow, see few elements.
    passes.sort_by_key(|(change, _)| match change.fixed_scale() {
        Some(..1.0) => change.axis,
        _ => 2 * rank - change.axis,
    });

    let element_type = graph.element_type(x);
    let only_picks = settings.filter == Filter::Nearest && !crops;
    let mut y = match element_type.is_float() {
        true => graph.widen(x)?,
        false if only_picks || passes.is_empty() => x,
        false if element_type.size() <= 2 => graph.cast(x, ElementType::F32)?,
        false => graph.cast(x, ElementType::F64)?,
    };
    for (change, region) in &passes {
        y = resize_axis(graph, y, settings, change, *region)?;
    }
    // As in ONNX Runtime, only plain linear interpolation truncates integers.
    let rounds = settings.antialias || settings.filter == Filter::Cubic;
    if rounds && !element_type.is_float() && graph.element_type(y).is_float() {
        y = graph.unary(Unary::Round, y)?;
    }
    Ok(vec![graph.cast(y, element_type)?])
}

/// The start and the end of one of the `count` axes in `regions`.
fn region(graph: &mut Emitter, regions: ValueId, index: usize, count: usize) -> Result<ValueId> {
    ensure!(
        graph.same(graph.elements(regions), 2 * count),
        InvalidShape,
        "its roi is {}, and must hold a start and an end for each of {count} axes",
        graph.tensor_type(regions)
    );
    let regions = graph.cast(regions, ElementType::F32)?;
    graph.view(regions, index, &[2], &[count])
}

fn resize_axis(
    graph: &mut Emitter,
    x: ValueId,
    settings: Resize,
    change: &Change,
    region: ValueId,
) -> Result<ValueId> {
    let scale = match change.scale {
        Some((scale, _)) => scale,
        None => graph.vector(&[1_f32])?,
    };
    let parameters = graph.concat(&[scale, region], 0)?;
    let along = |graph: &mut Emitter, x: ValueId, axis: usize| {
        let resize = Resize {
            axis,
            is_sized: change.scale.is_none(),
            ..settings
        };
        let mut shape = graph.shape(x);
        shape[axis] = change.to.clone();
        graph.emit(
            Op::Resize(resize),
            &[x, parameters],
            graph.element_type(x),
            shape,
        )
    };
    if graph.element_type(x).is_float() {
        return along(graph, x, change.axis);
    }

    // The nearest entries of any other type are found by resizing their positions.
    let positions = graph.iota(&[&change.from])?;
    let positions = graph.cast(positions, ElementType::F64)?;
    let positions = along(graph, positions, 0)?;
    let positions = graph.cast(positions, ElementType::I64)?;
    graph.gather(x, positions, change.axis)
}

fn by_sizes(
    graph: &mut Emitter,
    call: &Call,
    axes: &[usize],
    sizes: ValueId,
) -> Result<Vec<Change>> {
    let x = call.input(0)?;
    let (shape, sizes) = (graph.shape(x), target_shape(graph, sizes)?);
    ensure!(
        sizes.len() == axes.len(),
        InvalidShape,
        "it has {} sizes for {} axes",
        sizes.len(),
        axes.len()
    );
    let policies = [
        ("stretch", None),
        ("not_larger", Some(Reduction::Min)),
        ("not_smaller", Some(Reduction::Max)),
    ];
    let lengths: Vec<_> = axes.iter().map(|&axis| shape[axis].clone()).collect();
    let Some(pick) = (call.attributes).choice("keep_aspect_ratio_policy", &policies)? else {
        let change = |((&axis, from), to)| Change {
            axis,
            from,
            to,
            scale: None,
        };
        return Ok(axes.iter().zip(lengths).zip(sizes).map(change).collect());
    };

    let [to, from] = [sizes, lengths].map(|lengths| {
        let lengths = graph.of_lengths(&[axes.len()], &lengths)?;
        graph.cast(lengths, ElementType::F32)
    });
    let ratios = graph.binary(Binary::Div, to?, from?)?;
    let scale = graph.reduce(pick, ratios, &[0])?;
    let scales = graph.expand(scale, &[axes.len()])?;
    by_scales(graph, x, axes, scales, |from, scale| {
        let rounded = product(from, scale).binary(RealBinary::Add, 0.5.into());
        rounded.truncated()
    })
}

fn by_scales(
    graph: &mut Emitter,
    x: ValueId,
    axes: &[usize],
    scales: ValueId,
    resized: fn(&Length, &Real) -> Length,
) -> Result<Vec<Change>> {
    let numbers = match graph.elements_of(scales) {
        Some(numbers) => numbers.to_vec(),
        None => (graph
            .list::<f64>(scales, "scales")?
            .into_iter()
            .map(Real::from))
        .collect(),
    };
    ensure!(
        numbers.len() == axes.len(),
        InvalidShape,
        "it has {} scales for {} axes",
        numbers.len(),
        axes.len()
    );
    let (shape, scales) = (graph.shape(x), graph.flatten(scales)?);
    let change = |(index, (&axis, scale)): (usize, (&usize, Real))| {
        let number = scale.evaluate(&[]).unwrap_or(1.0);
        ensure!(
            number > 0.0,
            InvalidModel,
            "a scale is {number}, and must be above zero"
        );
        let from = shape[axis].clone();
        Ok(Change {
            axis,
            to: graph.extent(resized(&from, &scale), "a resized length")?,
            from,
            scale: Some((graph.narrow(scales, 0, index, 1)?, scale)),
        })
    };
    axes.iter().zip(numbers).enumerate().map(change).collect()
}

fn product(from: &Length, scale: &Real) -> Real {
    let exact = Real::Integer(from.clone()).binary(RealBinary::Mul, scale.clone());
    exact.unary(RealUnary::Single)
}

fn scaled_length(from: &Length, scale: &Real) -> Length {
    // Halving is exact, and as a quotient it is seen to equal the length that a pool gives.
    let is_inverse = |divisor: &i32| scale.evaluate(&[]) == Some(f64::from(*divisor).recip());
    match (1..16).map(|power| 1 << power).find(is_inverse) {
        Some(divisor) => from.floor_div(divisor),
        None => product(from, scale).truncated(),
    }
}

/// What the passes along all axes have in common.
fn settings(call: &Call) -> Result<Resize> {
    let attributes = call.attributes;
    let filters = [
        ("nearest", Filter::Nearest),
        ("linear", Filter::Linear),
        ("bilinear", Filter::Linear),
        ("cubic", Filter::Cubic),
    ];
    let coordinates = [
        ("half_pixel", Coordinates::HalfPixel),
        ("half_pixel_symmetric", Coordinates::HalfPixelSymmetric),
        ("pytorch_half_pixel", Coordinates::PytorchHalfPixel),
        ("tf_half_pixel_for_nn", Coordinates::TfHalfPixel),
        ("align_corners", Coordinates::AlignCorners),
        ("asymmetric", Coordinates::Asymmetric),
        ("tf_crop_and_resize", Coordinates::Crop),
    ];
    let roundings = [
        ("round_prefer_floor", Rounding::HalfDown),
        ("round_prefer_ceil", Rounding::HalfUp),
        ("floor", Rounding::Floor),
        ("ceil", Rounding::Ceil),
    ];
    let (coordinates, rounding) = match call.opset {
        ..11 => (Coordinates::Asymmetric, Rounding::ByScale),
        _ => (
            attributes.choice("coordinate_transformation_mode", &coordinates)?,
            attributes.choice("nearest_mode", &roundings)?,
        ),
    };
    let filter = attributes.choice("mode", &filters)?;
    Ok(Resize {
        axis: 0,
        filter,
        coordinates,
        rounding,
        is_sized: false,
        cubic_coefficient: attributes.float_or("cubic_coeff_a", -0.75)?,
        exclude_outside: attributes.flag("exclude_outside", false)?,
        antialias: attributes.flag("antialias", false)? && filter != Filter::Nearest,
        extrapolation: attributes.float_or("extrapolation_value", 0.0)?,
    })
}
