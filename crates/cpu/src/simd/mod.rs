//! Vectors of eight lanes, so that each kernel and each packed layout is written once.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
pub mod block;
#[cfg(target_arch = "aarch64")]
pub mod neon;
mod portable;
mod vectors;

use rten_simd::{SimdOp, SimdUnaryOp};

#[cfg(target_arch = "x86_64")]
pub use avx2::Avx2;
#[cfg(target_arch = "x86_64")]
pub use avx512::{Amx, Avx512};
pub use portable::Portable;
pub(crate) use vectors::dispatch_vectors;
pub use vectors::{Narrow, Vectors, Word};

/// Lanes in a vector of 32-bit elements, on every instruction set.
pub const LANES: usize = 8;

/// Floats near 1.5 * 2²³ are one apart, so adding this rounds a small number into the low bits.
pub const ROUNDER: f32 = 12_582_912.0;

/// An instruction set. Holding a value proves that this CPU has it.
pub trait Simd: Copy + Sync {
    type Floats: Copy;
    type Integers: Copy;

    /// Whether [`Self::dot_quads`] is exact for all bytes.
    const HAS_EXACT_QUADS: bool = false;

    /// Calls `work` in a function of its own that is compiled for this instruction set.
    ///
    /// Only code that is inlined into that function benefits, so mark it `#[inline(always)]`.
    fn vectorize<R>(self, work: impl FnOnce() -> R) -> R;

    /// Asks for the cache line at `address`, which need not be valid.
    fn prefetch<T>(self, address: *const T);

    /// The same for a line that is not needed soon, and so need only reach the L2 cache.
    #[inline(always)]
    fn prefetch_far<T>(self, _address: *const T) {}

    fn floats(self, lanes: [f32; LANES]) -> Self::Floats;
    fn float_lanes(self, vector: Self::Floats) -> [f32; LANES];
    fn splat(self, value: f32) -> Self::Floats;
    /// The first lanes from `values`, and zero in the others.
    fn load_partial(self, values: &[f32]) -> Self::Floats;
    /// Writes as many lanes as `values` has room for.
    fn store_partial(self, vector: Self::Floats, values: &mut [f32]);

    fn add(self, left: Self::Floats, right: Self::Floats) -> Self::Floats;
    fn subtract(self, left: Self::Floats, right: Self::Floats) -> Self::Floats;
    fn multiply(self, left: Self::Floats, right: Self::Floats) -> Self::Floats;
    fn divide(self, left: Self::Floats, right: Self::Floats) -> Self::Floats;
    /// `left * right + sum`, which may or may not round the product.
    fn multiply_add(
        self,
        left: Self::Floats,
        right: Self::Floats,
        sum: Self::Floats,
    ) -> Self::Floats;
    /// The greater of the two, or `value` if either is NaN.
    fn at_least(self, value: Self::Floats, low: Self::Floats) -> Self::Floats;
    /// The lesser of the two, or `value` if either is NaN.
    fn at_most(self, value: Self::Floats, high: Self::Floats) -> Self::Floats;
    /// Applies one of `rten_vecmath`'s functions.
    fn apply(self, function: &impl SimdUnaryOp<f32>, vector: Self::Floats) -> Self::Floats;
    /// Runs one of `rten_vecmath`'s operations on slices.
    fn evaluate<O: SimdOp>(self, operation: O) -> O::Output;

    fn integers(self, lanes: [i32; LANES]) -> Self::Integers;
    fn splat_integer(self, value: i32) -> Self::Integers;
    /// Wraps on overflow.
    fn add_integers(self, left: Self::Integers, right: Self::Integers) -> Self::Integers;
    /// Wraps on overflow.
    fn multiply_integers(self, left: Self::Integers, right: Self::Integers) -> Self::Integers;
    fn and(self, vector: Self::Integers, mask: u32) -> Self::Integers;
    fn shift_left(self, vector: Self::Integers, bits: u32) -> Self::Integers;
    /// Zeros come in.
    fn shift_right(self, vector: Self::Integers, bits: u32) -> Self::Integers;
    fn bits(self, vector: Self::Floats) -> Self::Integers;
    /// The floats that have these bits.
    fn reinterpret(self, bits: Self::Integers) -> Self::Floats;
    fn widen_u8(self, lanes: [u8; LANES]) -> Self::Integers;
    fn widen_u16(self, lanes: [u16; LANES]) -> Self::Integers;
    fn widen_f16(self, bits: [u16; LANES]) -> Self::Floats;
    /// In each lane, the dot product of two pairs of `i16`.
    fn dot_pairs(self, left: Self::Integers, right: Self::Integers) -> Self::Integers;
    /// In each lane, the dot product of four `u8` and four `i8`.
    ///
    /// It is exact only if the sum over each half of a lane fits an `i16`.
    fn dot_quads(self, unsigned: Self::Integers, signed: Self::Integers) -> Self::Integers;
    /// A bit for each lane that is not zero, the first lane's lowest.
    fn nonzero_lanes(self, vector: Self::Integers) -> u8;
    fn to_floats(self, vector: Self::Integers) -> Self::Floats;
    /// Rounds ties to even. The lanes must be below 2²² in magnitude.
    fn round(self, vector: Self::Floats) -> Self::Integers;
    /// The low byte of each lane.
    fn low_bytes(self, vector: Self::Integers) -> [u8; LANES];

    /// Adds [`Self::dot_quads`] to the sums.
    #[inline(always)]
    fn add_dot_quads(
        self,
        unsigned: Self::Integers,
        signed: Self::Integers,
        sums: Self::Integers,
    ) -> Self::Integers {
        self.add_integers(sums, self.dot_quads(unsigned, signed))
    }

    /// The first [`LANES`] values, or all of them if there are fewer.
    #[inline(always)]
    fn load(self, values: &[f32]) -> Self::Floats {
        match values.first_chunk() {
            Some(lanes) => self.floats(*lanes),
            None => self.load_partial(values),
        }
    }

    /// Writes the first [`LANES`] values, or all of them if there are fewer.
    #[inline(always)]
    fn store(self, vector: Self::Floats, values: &mut [f32]) {
        match values.first_chunk_mut() {
            Some(lanes) => *lanes = self.float_lanes(vector),
            None => self.store_partial(vector, values),
        }
    }

    /// Keeps NaN, and gives `high` if the bounds cross.
    #[inline(always)]
    fn clamp(self, vector: Self::Floats, low: f32, high: f32) -> Self::Floats {
        self.at_most(self.at_least(vector, self.splat(low)), self.splat(high))
    }
}

/// The instruction set that a back end chose when it was made.
#[derive(Clone, Copy)]
pub enum InstructionSet {
    Portable(Portable),
    #[cfg(target_arch = "x86_64")]
    Avx2(Avx2, Option<Avx512>),
    #[cfg(target_arch = "aarch64")]
    Neon(neon::Neon),
}

impl InstructionSet {
    pub const PORTABLE: Self = Self::Portable(Portable);

    /// The fastest one that this CPU has.
    pub fn best() -> Self {
        cfg_select! {
            target_arch = "x86_64" => {
                Avx2::detect().map_or(Self::PORTABLE, |avx2| Self::Avx2(avx2, Avx512::detect(avx2)))
            }
            target_arch = "aarch64" => Self::Neon(neon::Neon::detect()),
            _ => Self::PORTABLE,
        }
    }

    /// The next one down.
    fn lesser(&self) -> Option<Self> {
        match *self {
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(avx2, Some(wide)) => Some(Self::Avx2(avx2, wide.lesser())),
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(_, None) => Some(Self::PORTABLE),
            #[cfg(target_arch = "aarch64")]
            Self::Neon(neon) => Some(neon.lesser().map_or(Self::PORTABLE, Self::Neon)),
            Self::Portable(_) => None,
        }
    }

    /// Each one that this CPU has, the fastest first.
    pub fn all() -> Vec<Self> {
        std::iter::successors(Some(Self::best()), Self::lesser).collect()
    }

    /// Whether products of bytes are exact whatever the weights.
    pub fn has_vnni(self) -> bool {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(_, Some(wide)) => wide.vnni().is_some(),
            #[cfg(target_arch = "aarch64")]
            Self::Neon(_) => true,
            _ => false,
        }
    }

    /// Whether it multiplies `bfloat16`.
    pub fn has_bfloat16(self) -> bool {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(_, Some(wide)) => wide.amx().is_some() || wide.bf16().is_some(),
            _ => false,
        }
    }

    /// Runs an operation that is written for vectors of any length, on the longest.
    #[inline]
    pub fn evaluate<O: SimdOp>(self, operation: O) -> O::Output {
        block::dispatch_blocks!(self, |simd| simd.evaluate(operation))
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Portable(_) => "portable",
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(_, None) => "avx2",
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(_, Some(wide)) if wide.amx().is_some() => "amx",
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(_, Some(wide)) => wide.vnni().map_or("avx512", |_| "avx512vnni"),
            #[cfg(target_arch = "aarch64")]
            Self::Neon(neon) => neon.name(),
        }
    }
}

/// Compiles an expression once for each instruction set, and evaluates it for the given one.
///
/// With `integers` in front, it uses the dot products of bytes that vectors of eight lanes have.
macro_rules! dispatch {
    (integers, $set:expr, |$simd:ident| $work:expr) => {
        match $set {
            #[cfg(target_arch = "aarch64")]
            $crate::simd::InstructionSet::Neon(neon)
                if let Some($simd) = neon.with::<{ $crate::simd::neon::dots::MIXED }>() =>
            {
                $work
            }
            #[cfg(target_arch = "aarch64")]
            $crate::simd::InstructionSet::Neon(neon)
                if let Some($simd) = neon.with::<{ $crate::simd::neon::dots::SIGNED }>() =>
            {
                $work
            }
            set => $crate::simd::dispatch!(set, |$simd| $work),
        }
    };
    ($set:expr, |$simd:ident| $work:expr) => {
        match $set {
            $crate::simd::InstructionSet::Portable($simd) => $crate::simd::Simd::vectorize(
                $simd,
                #[inline(always)]
                || $work,
            ),
            #[cfg(target_arch = "x86_64")]
            $crate::simd::InstructionSet::Avx2($simd, _) => $crate::simd::Simd::vectorize(
                $simd,
                #[inline(always)]
                || $work,
            ),
            #[cfg(target_arch = "aarch64")]
            $crate::simd::InstructionSet::Neon($simd) => $crate::simd::Simd::vectorize(
                $simd,
                #[inline(always)]
                || $work,
            ),
        }
    };
}
pub(crate) use dispatch;
