//! Resizing along one axis: which input entries make each output entry, and with what weights.
#![allow(
    clippy::cast_possible_truncation,
    reason = "coordinates are rounded on purpose, then clamped"
)]

use super::Filter;

/// See [`Op::Resize`](super::Op::Resize). Coordinates are computed in `f32`, as ONNX Runtime does.
#[derive(Clone, Copy, Debug)]
pub struct Resize {
    /// The axis whose length changes.
    pub axis: usize,
    /// How neighbouring entries are mixed.
    pub filter: Filter,
    /// Where in the input an output position lies.
    pub coordinates: Coordinates,
    /// Which entry [`Filter::Nearest`] takes.
    pub rounding: Rounding,
    /// Whether the scale is the ratio of the two lengths, whatever the parameters say.
    pub is_sized: bool,
    /// The `a` of Keys's cubic.
    pub cubic_coefficient: f32,
    /// Whether taps beyond the ends have no weight. If they have, they read the entry at the end.
    pub exclude_outside: bool,
    /// Whether the filter widens by as much as the axis shrinks.
    pub antialias: bool,
    /// What a [`Coordinates::Crop`] gives outside the input.
    pub extrapolation: f32,
}

/// ONNX's `coordinate_transformation_mode`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "they go by their names in ONNX")]
pub enum Coordinates {
    HalfPixel,
    HalfPixelSymmetric,
    PytorchHalfPixel,
    TfHalfPixel,
    AlignCorners,
    Asymmetric,
    Crop,
}

/// How a coordinate becomes a position.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rounding {
    /// To the nearest, and ties down.
    HalfDown,
    /// To the nearest, and ties up.
    HalfUp,
    /// Down.
    Floor,
    /// Up.
    Ceil,
    /// Down when enlarging, and up when shrinking.
    ByScale,
}

/// A coordinate this near to a half is a tie that rounding errors have moved.
const TIE: f32 = 1e-6;

impl Resize {
    /// Whether it changes nothing between these lengths.
    pub(crate) fn is_identity(&self, lengths_agree: bool) -> bool {
        let shifts = matches!(
            self.coordinates,
            Coordinates::Crop | Coordinates::TfHalfPixel
        );
        self.is_sized && lengths_agree && !shifts
    }

    /// The most input entries that one output entry is mixed from, whatever the parameters are.
    pub fn max_taps(&self, from: usize, to: usize) -> usize {
        let widest = Self {
            is_sized: false,
            ..*self
        };
        widest.stretch(from, to, [0.0; 3]).taps
    }

    /// What it is between two lengths, with the op's `parameters`.
    pub fn stretch(&self, from: usize, to: usize, parameters: [f32; 3]) -> Stretch {
        let [scale, start, end] = parameters;
        let (last, from, to) = (from - 1, from as f32, to as f32);
        let scale = if self.is_sized { to / from } else { scale };

        // No smaller scale gives this length, so the number of taps follows from the shapes.
        let narrowing = match self.antialias {
            true => scale.max((to - 0.5) / from).min(1.0),
            false => 1.0,
        };
        let taps = match self.filter {
            Filter::Nearest => 1,
            filter => 2 * ((filter.taps() / 2) as f32 / narrowing).ceil() as usize,
        };
        Stretch {
            resize: *self,
            last,
            from,
            to,
            scale,
            region: [start, end],
            narrowing,
            taps,
        }
    }
}

/// A [`Resize`] between two lengths.
pub struct Stretch {
    resize: Resize,
    last: usize,
    from: f32,
    to: f32,
    scale: f32,
    region: [f32; 2],
    narrowing: f32,
    /// How many input entries each output entry is mixed from.
    pub taps: usize,
}

impl Stretch {
    /// Gives `visit` the position and the weight of each tap of an output `position`.
    ///
    /// If that lies outside a crop, it visits nothing and returns `false`.
    #[inline(always)]
    pub fn visit_taps(&self, position: usize, mut visit: impl FnMut(usize, f32)) -> bool {
        let Resize {
            filter,
            antialias,
            exclude_outside,
            ..
        } = self.resize;
        let (mut source, end) = (self.source(position as f32), self.from - 1.0);
        let crops = self.resize.coordinates == Coordinates::Crop;
        if crops && !(0.0..=end).contains(&source) {
            return false;
        }
        let entry = |at: f32| (at as usize).min(self.last);
        match filter {
            Filter::Nearest => {
                visit(entry(self.rounded(source)), 1.0);
                return true;
            }
            Filter::Linear if !antialias => source = source.clamp(0.0, end),
            _ => {}
        }

        let first = source.floor() + 1.0 - (self.taps / 2) as f32;
        let places = (0..self.taps).map(|tap| first + tap as f32);
        let weight = |at: f32| match exclude_outside && !(0.0..=end).contains(&at) {
            true => 0.0,
            false => filter.weight(
                (at - source).abs() * self.narrowing,
                self.resize.cubic_coefficient,
            ),
        };
        let total = match antialias || exclude_outside {
            true => places.clone().map(weight).sum::<f32>(),
            false => 1.0,
        };
        for at in places {
            // These two reach further than they need to, and must not fetch a NaN from there.
            let weight = weight(at);
            let is_spare = weight == 0.0 && (antialias || crops);
            visit(entry(if is_spare { source } else { at }), weight / total);
        }
        true
    }

    #[inline(always)]
    fn source(&self, position: f32) -> f32 {
        let Self {
            from, to, scale, ..
        } = *self;
        let [start, end] = self.region;
        match self.resize.coordinates {
            Coordinates::PytorchHalfPixel | Coordinates::AlignCorners if to == 1.0 => 0.0,
            Coordinates::HalfPixel | Coordinates::PytorchHalfPixel => {
                (position + 0.5) / scale - 0.5
            }
            Coordinates::HalfPixelSymmetric => {
                let offset = f64::from(from / 2.0 * (1.0 - to / (scale * from)));
                (offset + (f64::from(position) + 0.5) / f64::from(scale) - 0.5) as f32
            }
            Coordinates::TfHalfPixel => (position + 0.5) / scale,
            Coordinates::AlignCorners => position * (from - 1.0) / (to - 1.0),
            Coordinates::Asymmetric => position / scale,
            Coordinates::Crop if to == 1.0 => 0.5 * (start + end) * (from - 1.0),
            Coordinates::Crop => {
                start * (from - 1.0) + position * (end - start) * (from - 1.0) / (to - 1.0)
            }
        }
    }

    #[inline(always)]
    fn rounded(&self, source: f32) -> f32 {
        match self.resize.rounding {
            Rounding::HalfDown => (source - 0.5 - TIE).ceil(),
            Rounding::HalfUp => (source + 0.5 + TIE).floor(),
            Rounding::ByScale if self.scale < 1.0 => source.ceil(),
            Rounding::Floor | Rounding::ByScale => source.floor(),
            Rounding::Ceil => source.ceil(),
        }
    }
}
