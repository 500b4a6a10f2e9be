//! The parameters of the ops that read an image at coordinates from data.
#![allow(
    clippy::cast_possible_truncation,
    reason = "coordinates are rounded on purpose, then clamped"
)]

use std::ops::Range;

/// How the entries around a coordinate are mixed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the usual filters go by their usual names")]
pub enum Filter {
    Nearest,
    Linear,
    Cubic,
}

impl Filter {
    /// How many entries of each axis it mixes.
    #[inline(always)]
    pub fn taps(self) -> usize {
        match self {
            Self::Nearest => 1,
            Self::Linear => 2,
            Self::Cubic => 4,
        }
    }

    /// The weight of a tap at a `distance` that is not negative. The cubic is Keys's, with this `a`.
    #[inline(always)]
    pub fn weight(self, distance: f32, a: f32) -> f32 {
        let x = distance;
        match self {
            Self::Nearest => 1.0,
            Self::Linear if x >= 1.0 => 0.0,
            Self::Linear => 1.0 - x,
            Self::Cubic if x >= 2.0 => 0.0,
            Self::Cubic if x <= 1.0 => ((a + 2.0) * x - (a + 3.0)) * x * x + 1.0,
            Self::Cubic => a * (((x - 5.0) * x + 8.0) * x - 4.0),
        }
    }
}

/// See [`Op::GridSample`](super::Op::GridSample).
#[derive(Clone, Copy, Debug)]
pub struct GridSample {
    /// The nearest pixel is found with ties to even.
    pub filter: Filter,
    /// What a tap outside the image reads.
    pub padding: Padding,
    /// Whether -1 and 1 are the centres of the pixels at the ends, rather than their outer edges.
    pub align_corners: bool,
}

/// What lies outside an image.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Padding {
    /// Zeros.
    Zeros,
    /// The nearest pixel.
    Border,
    /// The image's mirror images.
    Reflection,
}

impl GridSample {
    /// The most spatial axes.
    pub const MAX_AXES: usize = 3;

    /// The `a` of its cubic.
    pub const CUBIC_COEFFICIENT: f32 = -0.75;

    /// Where -1 lies on an axis of `size` pixels, and how far it is from there to 1.
    #[inline(always)]
    pub fn extent(&self, size: usize) -> (f32, f32) {
        match self.align_corners {
            true => (0.0, (size - 1) as f32),
            false => (-0.5, size as f32),
        }
    }
}

/// See [`Op::RoiAlign`](super::Op::RoiAlign). Coordinates are computed in `f32`.
#[derive(Clone, Copy, Debug)]
pub struct RoiAlign {
    /// Whether a bin is the greatest weighted pixel of its samples, rather than their mean.
    pub takes_max: bool,
    /// Samples along each axis of a bin. Zero takes one for each pixel, rounded up.
    pub sampling_ratio: usize,
    /// Turns a box's coordinates into pixels.
    pub spatial_scale: f32,
    /// Whether boxes move back by half a pixel. If not, they are at least one pixel long.
    pub half_pixel: bool,
}

impl RoiAlign {
    /// How a box's side from `start` to `end` is cut into `bins`, on an axis of `size` pixels.
    #[inline]
    pub fn side(&self, [start, end]: [f32; 2], bins: usize, size: usize) -> BoxSide {
        let shift = if self.half_pixel { 0.5 } else { 0.0 };
        let [start, end] = [start, end].map(|at| at * self.spatial_scale - shift);
        let length = match end - start {
            length if length < 1.0 && !self.half_pixel => 1.0,
            length => length,
        };
        let bin = length / bins as f32;
        BoxSide {
            start,
            bin,
            size,
            is_adaptive: self.sampling_ratio == 0,
            samples: match self.sampling_ratio {
                0 => bin.ceil() as u32 as usize,
                ratio => ratio,
            },
        }
    }

    /// The most samples that are visited along one side of a box, in all its bins together.
    pub fn max_samples(&self, bins: usize, size: usize) -> usize {
        match self.sampling_ratio {
            0 => 4 * (size + bins) + 16,
            ratio => ratio * bins,
        }
    }
}

/// One side of a box of a [`RoiAlign`].
pub struct BoxSide {
    start: f32,
    bin: f32,
    size: usize,
    is_adaptive: bool,
    /// How many samples each bin has along this side.
    pub samples: usize,
}

impl BoxSide {
    /// The samples of `bin` that may be on the image. Leaving out the others bounds a huge box's work.
    #[inline(always)]
    pub fn candidates(&self, bin: usize) -> Range<usize> {
        if !self.is_adaptive || self.samples <= 2 {
            return 0..self.samples;
        }
        let (start, step) = (self.bin_start(bin), self.bin / self.samples as f32);
        let first = ((-1.0 - start) / step - 1.0) as usize;
        let end = ((self.size as f32 - start) / step + 2.0) as usize;
        first..(end.min(self.samples)).min(first.saturating_add(2 * self.size + 8))
    }

    /// The two pixels that a sample lies between, with their weights, if it is on the image.
    #[inline(always)]
    pub fn taps(&self, bin: usize, sample: usize) -> Option<[(usize, f32); 2]> {
        let at = self.bin_start(bin) + (sample as f32 + 0.5) * self.bin / self.samples as f32;
        if at < -1.0 || at > self.size as f32 {
            return None;
        }
        let last = self.size - 1;
        let at = at.clamp(0.0, last as f32);
        let low = (at as usize).min(last);
        let fraction = at - low as f32;
        Some([(low, 1.0 - fraction), ((low + 1).min(last), fraction)])
    }

    #[inline(always)]
    fn bin_start(&self, bin: usize) -> f32 {
        self.start + bin as f32 * self.bin
    }
}
