//! One line that fills the lanes of vectors, or a line for each lane.

use rten_vecmath::Ln1p;

use crate::kernels::math::Decay;
use crate::simd::block::{Blocks, Lanes, WIDTH, each_lane};
use crate::team::Shared;

/// Vectors of partial results, so that their additions overlap.
const CHAINS: usize = 4;

/// A series of *steps*, each of which is one vector or less. A lone line's result is in every lane.
#[derive(Clone, Copy)]
pub struct Strip<'a> {
    /// From its first element to its last.
    values: &'a [f32],
    /// The elements in a line.
    pub length: usize,
    steps: usize,
    /// The first steps, which fill their vectors.
    full: usize,
    /// The lanes that each other step fills.
    width: usize,
    /// Elements from one step to the next.
    pitch: usize,
    is_one_line: bool,
}

impl<'a> Strip<'a> {
    #[inline(always)]
    pub fn along(values: &'a [f32]) -> Self {
        Self {
            values,
            length: values.len(),
            steps: values.len().div_ceil(WIDTH),
            full: values.len() / WIDTH,
            width: values.len() % WIDTH,
            pitch: WIDTH,
            is_one_line: true,
        }
    }

    #[inline(always)]
    pub fn across(values: &'a [f32], length: usize, pitch: usize, width: usize) -> Self {
        Self {
            values: &values[..(length - 1) * pitch + width],
            length,
            steps: length,
            full: if width == WIDTH { length } else { 0 },
            width: width % WIDTH,
            pitch,
            is_one_line: false,
        }
    }

    /// The first element of each line.
    #[inline(always)]
    pub fn first(&self, simd: impl Blocks) -> Lanes<f32> {
        match self.is_one_line {
            true => [self.values[0]; WIDTH],
            false => self.step(simd, 0, 0.0),
        }
    }

    /// The sum of a term of each element's distance from `origin`. The term of zero must be zero.
    #[inline(always)]
    pub fn sum(
        &self,
        simd: impl Blocks,
        origin: Lanes<f32>,
        term: impl Fn(f32) -> f32,
    ) -> Lanes<f32> {
        self.fold(
            simd,
            [0.0, origin[0]],
            #[inline(always)]
            |values| each_lane!(|lane| term(values[lane] - origin[lane])),
            add,
        )
    }

    #[inline(always)]
    pub fn extreme(
        &self,
        simd: impl Blocks,
        worst: f32,
        better: impl Fn(f32, f32) -> f32,
    ) -> Lanes<f32> {
        self.fold(simd, [worst; 2], |values| values, better)
    }

    /// Where the first greatest of `sign` times each line is. NaN wins only as the first element.
    #[inline(always)]
    pub fn positions(&self, simd: impl Blocks, sign: f32) -> Lanes<u32> {
        let first = self.first(simd);
        let mut best: Lanes<f32> = each_lane!(|lane| first[lane] * sign);
        // They are floats so that lanes can exchange them.
        let (mut positions, mut next, advance): (Lanes<f32>, Lanes<f32>, _) = match self.is_one_line
        {
            true => ([0.0; WIDTH], each_lane!(|lane| lane as f32), WIDTH as f32),
            false => ([0.0; WIDTH], [0.0; WIDTH], 1.0),
        };
        for step in 0..self.steps {
            let values = self.step(simd, step, f32::NAN);
            let values: Lanes<f32> = each_lane!(|lane| values[lane] * sign);
            positions = each_lane!(|lane| if values[lane] > best[lane] {
                next[lane]
            } else {
                positions[lane]
            });
            best = each_lane!(|lane| greater(values[lane], best[lane]));
            next = each_lane!(|lane| next[lane] + advance);
        }

        let peak = self.join(simd, best, greater);
        let ties = each_lane!(|lane| if best[lane] < peak[lane] {
            f32::MAX
        } else {
            positions[lane]
        });
        let positions = self.join(simd, ties, |a, b| if a < b { a } else { b });
        // SAFETY: the least of a line's ties is one of its positions, which `Lines` keeps in range.
        each_lane!(|lane| unsafe { positions[lane].to_int_unchecked::<i32>() }.cast_unsigned())
    }

    /// Writes the softmax of each line, or its logarithm, laid out as the strip is.
    ///
    /// # Safety
    /// Nothing else may use those elements of `output`.
    #[inline(always)]
    pub unsafe fn softmax(&self, simd: impl Blocks, log: bool, output: &Shared<f32>) {
        // A NaN that the peak misses still reaches the sum.
        let peak = self.extreme(simd, f32::NEG_INFINITY, greater);
        macro_rules! below {
            ($step:expr) => {{
                let values = self.step(simd, $step, f32::NEG_INFINITY);
                let below: Lanes<f32> = each_lane!(|lane| values[lane] - peak[lane]);
                below
            }};
        }
        let target = |step: usize| {
            let (start, lanes) = (
                step * self.pitch,
                if step < self.full { WIDTH } else { self.width },
            );
            // SAFETY: the caller's promise.
            unsafe { output.part(start..start + lanes) }
        };

        let mut sums = [0.0; WIDTH];
        if log {
            // The peak's own term is 1. Left out of the sum, it cannot swallow the small ones.
            let mut peaks = [0.0; WIDTH];
            for step in 0..self.steps {
                let below = below!(step);
                let terms = simd.function(&Decay, below);
                let ones: Lanes<f32> =
                    each_lane!(|lane| if below[lane] == 0.0 { 1.0 } else { 0.0 });
                sums = each_lane!(|lane| sums[lane] + (terms[lane] - ones[lane]));
                peaks = each_lane!(|lane| peaks[lane] + ones[lane]);
            }
            let (sums, peaks) = (self.join(simd, sums, add), self.join(simd, peaks, add));
            let offset = simd.function(
                &Ln1p {},
                each_lane!(|lane| sums[lane] + (peaks[lane] - 1.0)),
            );
            for step in 0..self.steps {
                let below = below!(step);
                simd.write(each_lane!(|lane| below[lane] - offset[lane]), target(step));
            }
            return;
        }

        for step in 0..self.steps {
            let terms = simd.function(&Decay, below!(step));
            sums = each_lane!(|lane| sums[lane] + terms[lane]);
            simd.write(terms, target(step));
        }
        let sums = self.join(simd, sums, add);
        let scale: Lanes<f32> = each_lane!(|lane| sums[lane].recip());
        for step in 0..self.steps {
            let terms = simd.read(target(step), 0.0);
            simd.write(each_lane!(|lane| terms[lane] * scale[lane]), target(step));
        }
    }

    #[inline(always)]
    fn step(&self, simd: impl Blocks, step: usize, padding: f32) -> Lanes<f32> {
        if step < self.full {
            // SAFETY: the values reach to the end of the last step, and this one has every lane.
            return unsafe {
                self.values
                    .as_ptr()
                    .add(step * self.pitch)
                    .cast::<Lanes<f32>>()
                    .read()
            };
        }
        simd.read(
            &self.values[step * self.pitch..][..self.width % WIDTH],
            padding,
        )
    }

    /// Combines the terms of all the steps. The term of `padding` must be the `identity`.
    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "it unrolls into registers")]
    fn fold(
        &self,
        simd: impl Blocks,
        [identity, padding]: [f32; 2],
        term: impl Fn(Lanes<f32>) -> Lanes<f32>,
        combine: impl Fn(f32, f32) -> f32,
    ) -> Lanes<f32> {
        let mut chains = [[identity; WIDTH]; CHAINS];
        let mut step = 0;
        while step + CHAINS <= self.steps {
            for chain in 0..CHAINS {
                let terms = term(self.step(simd, step + chain, padding));
                chains[chain] = each_lane!(|lane| combine(chains[chain][lane], terms[lane]));
            }
            step += CHAINS;
        }

        let [a, b, c, d] = chains;
        let mut lanes: Lanes<f32> =
            each_lane!(|lane| combine(combine(a[lane], b[lane]), combine(c[lane], d[lane])));
        for step in step..self.steps {
            let terms = term(self.step(simd, step, padding));
            lanes = each_lane!(|lane| combine(lanes[lane], terms[lane]));
        }
        self.join(simd, lanes, combine)
    }

    /// Combines the lanes that share a line.
    #[inline(always)]
    fn join(
        &self,
        simd: impl Blocks,
        mut lanes: Lanes<f32>,
        combine: impl Fn(f32, f32) -> f32,
    ) -> Lanes<f32> {
        if self.is_one_line {
            for distance in [8, 4, 2, 1] {
                let others = simd.exchange(lanes, distance);
                lanes = each_lane!(|lane| combine(lanes[lane], others[lane]));
            }
        }
        lanes
    }
}

#[inline(always)]
fn add(a: f32, b: f32) -> f32 {
    a + b
}

/// `b` if either is NaN.
#[inline(always)]
fn greater(a: f32, b: f32) -> f32 {
    if a > b { a } else { b }
}
