//! Fast Fourier transforms of any length.
//!
//! A length with small factors takes one Stockham pass for each. Any other becomes a convolution, by
//! Bluestein's identity. Signals lie side by side, element `i` of signal `j` at `i * lanes + j`, so
//! that vectors run across them. No sum is fused, so a signal's bits do not depend on `lanes`.
#![allow(
    clippy::needless_range_loop,
    reason = "loops over lanes become vector instructions"
)]

use std::f64::consts::PI;

use microtome_compiler::{Budget, Error};

use crate::buffer::Buffer;
use crate::simd::{InstructionSet, LANES, dispatch};

/// The greatest prime that is a pass of its own. Its work for each element grows with the prime.
const MAX_RADIX: usize = 31;

/// Floats between arrays, whose lengths are often a power of two and would share sets of the cache.
const GAP: usize = 80;

/// The real parts of some signals, and their imaginary parts.
pub type Signals<'a> = [&'a mut [f32]; 2];

pub struct Fourier {
    length: usize,
    passes: Passes,
    bluestein: Option<Bluestein>,
}

struct Bluestein {
    chirp: Buffer<[f32; 2]>,
    /// The spectrum of what the signal is convolved with.
    filter: Buffer<[f32; 2]>,
}

/// The unit number at an angle of `numerator / denominator` half turns, clockwise.
#[allow(clippy::cast_possible_truncation, reason = "signals are `f32`")]
fn rotation(numerator: u128, denominator: usize) -> [f32; 2] {
    let half_turns = (numerator % (2 * denominator as u128)) as f64 / denominator as f64;
    let (sine, cosine) = (-PI * half_turns).sin_cos();
    [cosine as f32, sine as f32]
}

/// The factors of `length`, if they are all small.
fn radices(mut length: usize) -> Option<Vec<usize>> {
    let mut radices = Vec::new();
    for radix in [4, 2].into_iter().chain((3..=MAX_RADIX).step_by(2)) {
        while length.is_multiple_of(radix) {
            radices.push(radix);
            length /= radix;
        }
    }
    (length == 1).then_some(radices)
}

impl Fourier {
    pub fn new(set: InstructionSet, length: usize, budget: &Budget) -> Result<Self, Error> {
        const PURPOSE: &str = "a Fourier transform's tables";
        let is_direct = radices(length).is_some();
        let padded = |factor: usize| factor * (2 * length).div_ceil(factor).next_power_of_two();
        let size = if is_direct {
            length
        } else {
            padded(1).min(padded(3)).min(padded(5))
        };
        let passes = Passes {
            radices: radices(size).expect("the size has small factors"),
            roots: Buffer::from_fn(size, budget, PURPOSE, |at| rotation(2 * at as u128, size))?,
        };

        let bluestein = || {
            let square = |at: usize| rotation((at as u128).pow(2), length);
            let chirp = Buffer::from_fn(length, budget, PURPOSE, square)?;
            let mut scratch = Buffer::<f32>::zeroed(4 * (size + GAP), budget, PURPOSE)?;
            let (signal, spare) = split(&mut scratch, size);
            for (at, [real, imaginary]) in chirp.iter().enumerate() {
                for place in [at, (size - at) % size] {
                    signal[0][place] = real / size as f32;
                    signal[1][place] = -imaginary / size as f32;
                }
            }
            let ([real, imaginary], _) = passes.run(set, 1, signal, spare);
            let filter = Buffer::from_fn(size, budget, PURPOSE, |at| [real[at], imaginary[at]])?;
            Ok::<_, Error>(Bluestein { chirp, filter })
        };
        Ok(Self {
            length,
            bluestein: (!is_direct).then(bluestein).transpose()?,
            passes,
        })
    }

    /// The floats of scratch space for each signal.
    pub fn scratch_floats(&self) -> usize {
        4 * (self.passes.roots.len() + GAP)
    }

    /// Roughly the processor cycles for each signal.
    pub fn cycles(&self) -> usize {
        let rounds = 1 + usize::from(self.bluestein.is_some());
        rounds * self.passes.roots.len() * (2 + self.passes.radices.len())
    }

    /// Transforms the `lanes` signals that `load` writes. The result starts with their spectra.
    pub fn forward<'a>(
        &self,
        set: InstructionSet,
        lanes: usize,
        scratch: &'a mut [f32],
        load: impl FnOnce(Signals),
    ) -> Signals<'a> {
        let (mut signals, spare) = split(scratch, self.passes.roots.len() * lanes);
        load(
            signals
                .each_mut()
                .map(|parts| &mut parts[..self.length * lanes]),
        );
        let Some(Bluestein { chirp, filter }) = &self.bluestein else {
            return self.passes.run(set, lanes, signals, spare).0;
        };

        for parts in &mut signals {
            parts[self.length * lanes..].fill(0.0);
        }
        multiply(set, lanes, &mut signals, chirp);
        let (mut spectra, spare) = self.passes.run(set, lanes, signals, spare);
        multiply(set, lanes, &mut spectra, filter);
        // With the two parts exchanged before and after, the transform is its own inverse.
        spectra.reverse();
        let (mut signals, _) = self.passes.run(set, lanes, spectra, spare);
        signals.reverse();
        multiply(set, lanes, &mut signals, chirp);
        signals
    }
}

/// Two sets of signals of `size` numbers.
fn split(scratch: &mut [f32], size: usize) -> (Signals<'_>, Signals<'_>) {
    let mut arrays = scratch.chunks_exact_mut(size + GAP);
    let mut next = || &mut arrays.next().expect("the scratch has room for four")[..size];
    ([next(), next()], [next(), next()])
}

fn multiply(set: InstructionSet, lanes: usize, signals: &mut Signals, factors: &[[f32; 2]]) {
    #[inline(always)]
    fn by<const W: usize>(signals: &mut Signals, factors: &[[f32; 2]]) {
        let [real, imaginary] = signals.each_mut().map(|it| it.as_chunks_mut::<W>().0);
        for ((real, imaginary), &factor) in real.iter_mut().zip(imaginary).zip(factors) {
            Complex(*real, *imaginary) = Complex(*real, *imaginary).times(factor);
        }
    }
    dispatch!(set, |_simd| match lanes {
        LANES => by::<LANES>(signals, factors),
        _ => by::<1>(signals, factors),
    });
}

struct Passes {
    radices: Vec<usize>,
    /// All the roots of unity of the product of the radices.
    roots: Buffer<[f32; 2]>,
}

impl Passes {
    /// Goes back and forth between two buffers. Returns the one with the spectra, and the other.
    fn run<'a>(
        &self,
        set: InstructionSet,
        lanes: usize,
        mut from: Signals<'a>,
        mut to: Signals<'a>,
    ) -> (Signals<'a>, Signals<'a>) {
        let mut done = 1;
        for &radix in &self.radices {
            let pass = Pass {
                roots: &self.roots,
                radix,
                done,
                run: done * lanes,
            };
            dispatch!(set, |_simd| match pass.run {
                LANES.. => pass.any_radix::<LANES>(&from, &mut to),
                _ => pass.any_radix::<1>(&from, &mut to),
            });
            (from, to, done) = (to, from, done * radix);
        }
        (from, to)
    }
}

/// From `[radix, groups, run]` to `[groups, radix, run]`, with a small transform along `radix`.
struct Pass<'a> {
    roots: &'a [[f32; 2]],
    radix: usize,
    /// The product of the earlier radices.
    done: usize,
    run: usize,
}

impl Pass<'_> {
    #[inline(always)]
    fn any_radix<const W: usize>(&self, from: &Signals, to: &mut Signals) {
        match self.radix {
            2 => self.butterflies::<W, 2>(2, from, to),
            3 => self.butterflies::<W, 3>(3, from, to),
            4 => self.butterflies::<W, 4>(4, from, to),
            5 => self.butterflies::<W, 5>(5, from, to),
            radix => self.butterflies::<W, MAX_RADIX>(radix, from, to),
        }
    }

    #[inline(always)]
    fn butterflies<const W: usize, const ROOM: usize>(
        &self,
        radix: usize,
        from: &Signals,
        to: &mut Signals,
    ) {
        let (groups, run) = (self.roots.len() / (self.done * radix), self.run);
        let (from, to) = (
            &[&*from[0], &*from[1]],
            &mut to.each_mut().map(|it| &mut **it),
        );
        let mut lengths = [from[0].len(), from[1].len(), to[0].len(), to[1].len()].into_iter();
        assert!(run >= W && lengths.all(|length| length == radix * groups * run));
        let (mut units, mut twiddles) = ([[0.0; 2]; ROOM], [[0.0; 2]; ROOM]);
        for tap in 0..radix {
            units[tap] = self.roots[tap * groups * self.done];
        }

        let (mut x, mut y) = ([Complex::<W>::ZERO; ROOM], [Complex::<W>::ZERO; ROOM]);
        for group in 0..groups {
            for tap in 0..radix {
                twiddles[tap] = self.roots[tap * group * self.done];
            }
            for vector in 0..run.div_ceil(W) {
                // The last vector of a run may overlap the one before it.
                let at = (vector * W).min(run - W);
                for tap in 0..radix {
                    // SAFETY: the vector lies within one of the `radix * groups` runs.
                    x[tap] = unsafe { Complex::load(from, (tap * groups + group) * run + at) };
                }
                butterfly(&units[..radix], &mut x[..radix], &mut y[..radix]);
                for tap in 0..radix {
                    // SAFETY: as above.
                    unsafe {
                        y[tap]
                            .times(twiddles[tap])
                            .store(to, (group * radix + tap) * run + at)
                    };
                }
            }
        }
    }
}

/// The transform of 2, 4 or an odd number of elements, whose roots of unity are `units`.
#[inline(always)]
fn butterfly<const W: usize>(units: &[[f32; 2]], x: &mut [Complex<W>], y: &mut [Complex<W>]) {
    match *x {
        [a, b] => (y[0], y[1]) = (a.plus(b), a.minus(b)),
        [a, b, c, d] => {
            let (even, odd, real, turned) =
                (a.plus(c), b.plus(d), a.minus(c), d.minus(b).times_i());
            (y[0], y[2]) = (even.plus(odd), even.minus(odd));
            (y[1], y[3]) = (real.plus(turned), real.minus(turned));
        }
        // Elements and results pair up with their mirror images, which have conjugate roots.
        _ => {
            let (radix, half) = (x.len(), x.len() / 2);
            y[0] = x[0];
            for tap in 1..half + 1 {
                let (a, b) = (x[tap], x[radix - tap]);
                (x[tap], x[radix - tap]) = (a.plus(b), a.minus(b));
                y[0] = y[0].plus(x[tap]);
            }
            for result in 1..half + 1 {
                let (mut even, mut odd, mut turn) = (x[0], Complex::ZERO, 0);
                for tap in 1..half + 1 {
                    turn += result;
                    turn -= if turn >= radix { radix } else { 0 };
                    let [cosine, sine] = units[turn];
                    even = even.plus(x[tap].scaled(cosine));
                    odd = odd.plus(x[radix - tap].scaled(sine));
                }
                (y[result], y[radix - result]) =
                    (even.plus(odd.times_i()), even.minus(odd.times_i()));
            }
        }
    }
}

/// `W` complex numbers: their real parts, and their imaginary parts.
#[derive(Clone, Copy)]
struct Complex<const W: usize>([f32; W], [f32; W]);

impl<const W: usize> Complex<W> {
    const ZERO: Self = Self([0.0; W], [0.0; W]);

    /// # Safety
    /// Both parts have `W` floats from `at` on. Checking that each time would double a pass's time.
    #[inline(always)]
    unsafe fn load(signals: &[&[f32]; 2], at: usize) -> Self {
        // SAFETY: the caller keeps it in bounds, and an array is aligned as its floats are.
        let part =
            |part: usize| unsafe { signals[part].as_ptr().add(at).cast::<[f32; W]>().read() };
        Self(part(0), part(1))
    }

    /// # Safety
    /// As for [`Self::load`].
    #[inline(always)]
    unsafe fn store(self, signals: &mut Signals, at: usize) {
        for (parts, lanes) in signals.iter_mut().zip([self.0, self.1]) {
            // SAFETY: as in `load`.
            unsafe { parts.as_mut_ptr().add(at).cast::<[f32; W]>().write(lanes) };
        }
    }

    #[inline(always)]
    fn each(mut self, function: impl Fn(usize, f32, f32) -> (f32, f32)) -> Self {
        for lane in 0..W {
            (self.0[lane], self.1[lane]) = function(lane, self.0[lane], self.1[lane]);
        }
        self
    }

    #[inline(always)]
    fn plus(self, other: Self) -> Self {
        self.each(|lane, a, b| (a + other.0[lane], b + other.1[lane]))
    }

    #[inline(always)]
    fn minus(self, other: Self) -> Self {
        self.each(|lane, a, b| (a - other.0[lane], b - other.1[lane]))
    }

    #[inline(always)]
    fn times(self, [c, d]: [f32; 2]) -> Self {
        self.each(|_, a, b| (a * c - b * d, a * d + b * c))
    }

    #[inline(always)]
    fn times_i(self) -> Self {
        self.each(|_, a, b| (-b, a))
    }

    #[inline(always)]
    fn scaled(self, factor: f32) -> Self {
        self.each(|_, a, b| (a * factor, b * factor))
    }
}
