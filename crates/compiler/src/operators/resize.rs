//! Resizing, as weighted gathers along one axis at a time.
#![allow(
    clippy::cast_possible_truncation,
    reason = "coordinates are rounded on purpose, then checked or clamped"
)]

use super::prelude::*;
use super::shape::target_shape;

pub const OPERATORS: &[Operator] = &[
    // The extrapolation value concerns only `tf_crop_and_resize`, which is refused.
    Operator::new("Resize", 4, resize).with(&[
        "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside",
        "extrapolation_value keep_aspect_ratio_policy mode nearest_mode",
    ]),
    Operator::new("Upsample", 2, resize).with(&["mode scales"]),
];

#[derive(Clone, Copy)]
enum Mode {
    Nearest,
    Linear,
    Cubic,
}

#[derive(Clone, Copy, PartialEq)]
enum Coordinates {
    HalfPixel,
    HalfPixelSymmetric,
    PytorchHalfPixel,
    AlignCorners,
    Asymmetric,
}

/// How one axis changes.
#[derive(Clone, Copy)]
struct Stretch {
    from: usize,
    to: usize,
    scale: f32,
}

/// A coordinate this near to a half is a tie that rounding errors have moved.
const TIE: f32 = 1e-6;

type Rounding = fn(f32) -> f32;
type Pick = fn(f32, f32) -> f32;

/// Each tap is several nodes of the graph.
const MAX_TAPS: f32 = 1024.0;

struct Sampler {
    mode: Mode,
    coordinates: Coordinates,
    /// `None` is the rule before opset 11: down when enlarging, and up when shrinking.
    rounding: Option<Rounding>,
    cubic_coefficient: f32,
    exclude_outside: bool,
    antialias: bool,
}

fn resize(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let mut y = call.input(0)?;
    let shape = graph.shape(y);
    let sampler = Sampler::new(call)?;
    let axes = match call.attributes.ints("axes")? {
        [] => (0..shape.len()).collect(),
        axes => Call::distinct_axes(axes, shape.len())?,
    };
    let sizes = call.optional(3).filter(|&sizes| !graph.is_empty(sizes));
    let lengths = axes.iter().map(|&axis| graph.fixed(&shape[axis]));
    let lengths = lengths.collect::<Result<Vec<_>>>()?;
    let stretches = stretches(graph, call, &lengths, sizes)?;

    let same_shape = stretches.iter().all(|stretch| stretch.from == stretch.to);
    for (&axis, stretch) in axes.iter().zip(stretches) {
        if !same_shape && (stretch.scale != 1.0 || stretch.from != stretch.to) {
            y = sampler.resize_axis(graph, y, axis, stretch)?;
        }
    }
    Ok(vec![y])
}

fn stretches(
    graph: &mut Emitter,
    call: &Call,
    lengths: &[usize],
    sizes: Option<ValueId>,
) -> Result<Vec<Stretch>> {
    ensure!(
        !lengths.contains(&0),
        InvalidShape,
        "it cannot resize an empty axis"
    );
    if let Some(sizes) = sizes {
        let policies: [(&str, Option<Pick>); 3] = [
            ("stretch", None),
            ("not_larger", Some(f32::min)),
            ("not_smaller", Some(f32::max)),
        ];
        let policy = call
            .attributes
            .choice("keep_aspect_ratio_policy", &policies)?;
        let sizes = target_shape(graph, sizes)?
            .iter()
            .map(|length| graph.fixed(length))
            .collect::<Result<Vec<_>>>()?;
        ensure!(
            sizes.len() == lengths.len(),
            InvalidShape,
            "it has {} sizes for {} axes",
            sizes.len(),
            lengths.len()
        );
        let stretch = |(&from, to): (&usize, usize)| Stretch {
            from,
            to,
            scale: to as f32 / from as f32,
        };
        let mut stretches: Vec<_> = lengths.iter().zip(sizes).map(stretch).collect();
        let scales = stretches.iter().map(|stretch| stretch.scale);
        if let Some(scale) = policy.and_then(|pick| scales.reduce(pick)) {
            for Stretch {
                from,
                to,
                scale: own,
            } in &mut stretches
            {
                *to = length((*from as f32 * scale).round() as i64, "a resized length")?;
                *own = scale;
            }
        }
        return Ok(stretches);
    }

    let scales: Vec<f32> = match call.optional(if call.opset >= 11 { 2 } else { 1 }) {
        Some(scales) => graph.list(scales, "scales")?,
        None => call.attributes.floats("scales")?.to_vec(),
    };
    ensure!(
        scales.len() == lengths.len(),
        InvalidShape,
        "it has {} scales for {} axes",
        scales.len(),
        lengths.len()
    );
    let stretch = |(&from, scale): (&usize, f32)| {
        ensure!(
            scale > 0.0,
            InvalidModel,
            "a scale is {scale}, and must be above zero"
        );
        Ok(Stretch {
            from,
            to: length((from as f32 * scale) as i64, "a resized length")?,
            scale,
        })
    };
    lengths.iter().zip(scales).map(stretch).collect()
}

impl Sampler {
    fn new(call: &Call) -> Result<Self> {
        let attributes = call.attributes;
        let modes = [
            ("nearest", Mode::Nearest),
            ("linear", Mode::Linear),
            ("bilinear", Mode::Linear),
            ("cubic", Mode::Cubic),
        ];
        let coordinates = [
            ("half_pixel", Coordinates::HalfPixel),
            ("half_pixel_symmetric", Coordinates::HalfPixelSymmetric),
            ("pytorch_half_pixel", Coordinates::PytorchHalfPixel),
            ("align_corners", Coordinates::AlignCorners),
            ("asymmetric", Coordinates::Asymmetric),
        ];
        let roundings: [(&str, Rounding); 4] = [
            ("round_prefer_floor", |at| (at - 0.5 - TIE).ceil()),
            ("round_prefer_ceil", |at| (at + 0.5 + TIE).floor()),
            ("floor", f32::floor),
            ("ceil", f32::ceil),
        ];
        let modern = call.opset >= 11;
        let coordinates = attributes.choice("coordinate_transformation_mode", &coordinates)?;
        Ok(Self {
            mode: attributes.choice("mode", &modes)?,
            coordinates: if modern {
                coordinates
            } else {
                Coordinates::Asymmetric
            },
            rounding: modern.then_some(attributes.choice("nearest_mode", &roundings)?),
            cubic_coefficient: attributes.float_or("cubic_coeff_a", -0.75)?,
            exclude_outside: attributes.flag("exclude_outside", false)?,
            antialias: attributes.flag("antialias", false)?,
        })
    }

    /// Where in the input an output position lies.
    fn source(&self, position: usize, Stretch { from, to, scale }: Stretch) -> f32 {
        let (position, from, to) = (position as f32, from as f32, to as f32);
        let centred = (position + 0.5) / scale - 0.5;
        match self.coordinates {
            Coordinates::PytorchHalfPixel | Coordinates::AlignCorners if to == 1.0 => 0.0,
            Coordinates::HalfPixel | Coordinates::PytorchHalfPixel => centred,
            Coordinates::HalfPixelSymmetric => {
                let offset = f64::from(from / 2.0 * (1.0 - to / (scale * from)));
                (offset + (f64::from(position) + 0.5) / f64::from(scale) - 0.5) as f32
            }
            Coordinates::AlignCorners => position * (from - 1.0) / (to - 1.0),
            Coordinates::Asymmetric => position / scale,
        }
    }

    /// The weight of an input element at this distance from the source.
    fn kernel(&self, distance: f32) -> f32 {
        let (x, a) = (distance.abs(), self.cubic_coefficient);
        match self.mode {
            Mode::Cubic if x <= 1.0 => ((a + 2.0) * x - (a + 3.0)) * x * x + 1.0,
            Mode::Cubic if x < 2.0 => a * (((x - 5.0) * x + 8.0) * x - 4.0),
            Mode::Cubic => 0.0,
            Mode::Linear | Mode::Nearest => (1.0 - x).max(0.0),
        }
    }

    fn resize_axis(
        &self,
        graph: &mut Emitter,
        x: ValueId,
        axis: usize,
        stretch: Stretch,
    ) -> Result<ValueId> {
        let sources = (0..stretch.to).map(|position| self.source(position, stretch));
        let last = stretch.from as i64 - 1;
        let pick = |graph: &mut Emitter, place: &dyn Fn(f32) -> f32| {
            let indices = sources
                .clone()
                .map(|source| (place(source) as i64).clamp(0, last));
            let indices = graph.literal(&[stretch.to], indices)?;
            graph.gather(x, indices, axis)
        };
        let radius = match self.mode {
            Mode::Nearest => {
                let oldest = if stretch.scale < 1.0 {
                    f32::ceil
                } else {
                    f32::floor
                };
                return pick(graph, &self.rounding.unwrap_or(oldest));
            }
            Mode::Linear => 1.0,
            Mode::Cubic => 2.0,
        };
        // Against aliasing, the kernel widens by as much as the axis shrinks.
        let narrowing = if self.antialias && stretch.to > 0 {
            stretch.scale.min(1.0)
        } else {
            1.0
        };
        let reach = (radius / narrowing).ceil();
        ensure!(
            2.0 * reach <= MAX_TAPS,
            Unsupported,
            "antialias is not supported with a scale as small as {narrowing}"
        );
        let taps: Vec<f32> = (1 - reach as i16..=reach as i16).map(f32::from).collect();
        let element_type = graph.element_type(x);
        ensure!(
            element_type.is_float(),
            Unsupported,
            "interpolating {element_type} is not supported"
        );

        let weight = |source: f32, tap: f32| {
            let at = source.floor() + tap;
            let excluded = self.exclude_outside && !(0.0..=last as f32).contains(&at);
            if excluded {
                0.0
            } else {
                self.kernel((at - source) * narrowing)
            }
        };
        let total = |source: f32| taps.iter().map(|&tap| weight(source, tap)).sum::<f32>();
        let term = |graph: &mut Emitter, tap: f32| {
            let picked = pick(graph, &|source| source.floor() + tap)?;
            graph.spend(stretch.to.saturating_mul(taps.len()))?;
            let weights = graph.literal(
                &[stretch.to],
                sources
                    .clone()
                    .map(|source| weight(source, tap) / total(source)),
            )?;
            let weights = graph.cast(weights, element_type)?;
            let weights = graph.along(weights, axis, graph.rank(x))?;
            graph.binary(Binary::Mul, picked, weights)
        };
        let first = term(graph, taps[0])?;
        taps[1..].iter().try_fold(first, |sum, &tap| {
            let next = term(graph, tap)?;
            graph.binary(Binary::Add, sum, next)
        })
    }
}
