//! The strips of `slide.cuh`.

use std::fmt;

use super::{Grid, Target};
use crate::schedule::Arguments;

/// As in `slide.cuh`.
const THREADS: usize = 128;

/// The output of a depthwise convolution or a pool, in one row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SlideSize {
    /// The lines of all images, times the packs of one pixel.
    pub(crate) lines: usize,
    pub(crate) columns: usize,
    /// The lines of a window.
    pub(crate) height: usize,
    /// Whether neighbouring windows overlap in a way that a strip can use.
    pub(crate) shares_loads: bool,
}

/// Some neighbouring pixels, and the lanes that compute them together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Strip {
    pixels: usize,
    lanes: usize,
}

impl SlideSize {
    pub(super) fn all_strips(self) -> impl Iterator<Item = Strip> {
        let strips = [
            (self.shares_loads && self.height > 2).then_some(Strip::SHARED),
            Some(Strip::SINGLE),
            self.shares_loads.then_some(Strip::LONG),
        ];
        strips.into_iter().flatten()
    }

    pub(super) fn strips(self, rows: usize, target: Target) -> impl Iterator<Item = Strip> {
        let packs_per_sm = rows * self.lines * self.columns / target.sms;
        self.all_strips().filter(move |&strip| match strip {
            Strip::SHARED => packs_per_sm < 1024,
            Strip::LONG => packs_per_sm >= 384,
            // Its loads are too many for a large window.
            _ => self.height <= 3 || !self.shares_loads,
        })
    }
}

impl Strip {
    const SINGLE: Self = Self {
        pixels: 1,
        lanes: 1,
    };
    /// It does the least work, in the fewest threads.
    const LONG: Self = Self {
        pixels: 4,
        lanes: 1,
    };
    /// It has the least latency.
    const SHARED: Self = Self {
        pixels: 4,
        lanes: 4,
    };

    pub(super) fn type_name(self) -> String {
        format!("Strip<{}, {}>", self.pixels, self.lanes)
    }

    pub(super) fn prepare(
        self,
        size: SlideSize,
        rows: usize,
        arguments: Arguments,
    ) -> (Grid, Arguments) {
        let strips = size.columns.div_ceil(self.pixels);
        let blocks = (size.lines * strips * self.lanes).div_ceil(THREADS);
        (
            Grid::new([blocks, rows], THREADS, 0),
            arguments.divisor(strips),
        )
    }
}

impl fmt::Display for Strip {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "strips of {}", self.pixels)?;
        match self.lanes {
            1 => Ok(()),
            lanes => write!(formatter, " in {lanes} lanes"),
        }
    }
}
