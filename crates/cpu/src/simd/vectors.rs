//! Vectors of whatever length an instruction set has, for the kernels of layers.

use std::slice;

use zerocopy::{IntoBytes, transmute};

use super::{LANES, Simd};

/// One lane: a float, an integer, or several narrower numbers.
pub type Word = [u8; 4];

/// Registers whose lanes hold words. A lane's result is the same at every length.
///
/// Each unsafe method needs the memory of the lanes that it touches, at any alignment, and `lanes`
/// is at most [`Self::LANES`].
pub trait Vectors: Copy + Sync {
    type Simd: Simd;
    type Vector: Copy;

    /// Words in a vector.
    const LANES: usize;

    /// Whether [`Self::add_dot_quads`] is exact for all bytes.
    const HAS_VNNI: bool = false;

    fn simd(self) -> Self::Simd;

    /// As [`Simd::vectorize`].
    fn enter<R>(self, work: impl FnOnce() -> R) -> R;

    fn splat(self, word: Word) -> Self::Vector;
    /// One of the short vectors that a vector is made of.
    fn piece(self, vector: Self::Vector, index: usize) -> <Self::Simd as Simd>::Floats;

    unsafe fn load<T>(self, words: *const T) -> Self::Vector;
    /// The other lanes are zero. These words must be aligned, as must those of [`Self::store_first`].
    unsafe fn load_first<T>(self, words: *const T, lanes: usize) -> Self::Vector;
    /// Widens `f16` to floats.
    unsafe fn load_halves(self, bits: *const u16) -> Self::Vector;
    /// Widens `u8` to integers.
    unsafe fn load_bytes(self, bytes: *const u8) -> Self::Vector;
    /// Widens `u16` to integers.
    unsafe fn load_shorts(self, shorts: *const u16) -> Self::Vector;
    unsafe fn store<T>(self, vector: Self::Vector, words: *mut T);
    unsafe fn store_first<T>(self, vector: Self::Vector, words: *mut T, lanes: usize);
    /// Writes the low byte of each of the first lanes.
    unsafe fn store_bytes(self, vector: Self::Vector, bytes: *mut u8, lanes: usize);

    fn add(self, left: Self::Vector, right: Self::Vector) -> Self::Vector;
    fn subtract(self, left: Self::Vector, right: Self::Vector) -> Self::Vector;
    fn multiply(self, left: Self::Vector, right: Self::Vector) -> Self::Vector;
    fn multiply_add(
        self,
        left: Self::Vector,
        right: Self::Vector,
        sums: Self::Vector,
    ) -> Self::Vector;
    /// As [`Simd::clamp`].
    fn clamp(self, vector: Self::Vector, low: f32, high: f32) -> Self::Vector;
    /// As [`Simd::round`].
    fn round(self, floats: Self::Vector) -> Self::Vector;
    fn to_floats(self, integers: Self::Vector) -> Self::Vector;

    fn add_integers(self, left: Self::Vector, right: Self::Vector) -> Self::Vector;
    fn multiply_integers(self, left: Self::Vector, right: Self::Vector) -> Self::Vector;
    fn and(self, vector: Self::Vector, mask: u32) -> Self::Vector;
    fn shift_left(self, vector: Self::Vector, bits: u32) -> Self::Vector;
    /// Zeros come in.
    fn shift_right(self, vector: Self::Vector, bits: u32) -> Self::Vector;
    /// Adds [`Simd::dot_pairs`] to the sums.
    fn add_dot_pairs(
        self,
        left: Self::Vector,
        right: Self::Vector,
        sums: Self::Vector,
    ) -> Self::Vector;
    /// Adds [`Simd::dot_quads`] to the sums.
    fn add_dot_quads(
        self,
        unsigned: Self::Vector,
        signed: Self::Vector,
        sums: Self::Vector,
    ) -> Self::Vector;

    /// Adds the dot product of two pairs of `bfloat16` to each sum.
    fn add_dot_bfloats(self, _: Self::Vector, _: Self::Vector, _: Self::Vector) -> Self::Vector {
        unreachable!("these vectors have no bfloat16")
    }

    #[inline(always)]
    fn zero(self) -> Self::Vector {
        self.splat([0; 4])
    }

    #[inline(always)]
    fn splat_float(self, value: f32) -> Self::Vector {
        self.splat(value.to_ne_bytes())
    }

    #[inline(always)]
    fn splat_integer(self, value: i32) -> Self::Vector {
        self.splat(value.to_ne_bytes())
    }
}

/// The eight-lane vectors of an instruction set.
#[derive(Clone, Copy)]
pub struct Narrow<S>(pub S);

/// Applies a method of [`Simd`] on integers to the bits of vectors.
macro_rules! on_integers {
    ($simd:expr, $method:ident($($vector:expr),* $(; $number:expr)?)) => {
        $simd.reinterpret($simd.$method($($simd.bits($vector)),* $(, $number)?))
    };
}

impl<S: Simd> Vectors for Narrow<S> {
    type Simd = S;
    type Vector = S::Floats;

    const LANES: usize = LANES;
    const HAS_VNNI: bool = S::HAS_EXACT_QUADS;

    #[inline(always)]
    fn simd(self) -> S {
        self.0
    }

    #[inline(always)]
    fn enter<R>(self, work: impl FnOnce() -> R) -> R {
        self.0.vectorize(work)
    }

    #[inline(always)]
    fn splat(self, word: Word) -> S::Floats {
        self.0.splat(f32::from_ne_bytes(word))
    }

    #[inline(always)]
    fn piece(self, vector: S::Floats, _: usize) -> S::Floats {
        vector
    }

    #[inline(always)]
    unsafe fn load<T>(self, words: *const T) -> S::Floats {
        // SAFETY: the caller vouches for the words.
        let words = unsafe { words.cast::<[Word; LANES]>().read() };
        self.0.floats(transmute!(words))
    }

    #[inline(always)]
    unsafe fn load_first<T>(self, words: *const T, lanes: usize) -> S::Floats {
        // SAFETY: the caller vouches for the words.
        self.0
            .load(unsafe { slice::from_raw_parts(words.cast(), lanes) })
    }

    #[inline(always)]
    unsafe fn load_halves(self, bits: *const u16) -> S::Floats {
        // SAFETY: the caller vouches for the halves.
        self.0
            .widen_f16(unsafe { bits.cast::<[u16; LANES]>().read_unaligned() })
    }

    #[inline(always)]
    unsafe fn load_bytes(self, bytes: *const u8) -> S::Floats {
        // SAFETY: the caller vouches for the bytes.
        let bytes = unsafe { bytes.cast::<[u8; LANES]>().read() };
        self.0.reinterpret(self.0.widen_u8(bytes))
    }

    #[inline(always)]
    unsafe fn load_shorts(self, shorts: *const u16) -> S::Floats {
        // SAFETY: the caller vouches for the shorts.
        let shorts = unsafe { shorts.cast::<[u16; LANES]>().read_unaligned() };
        self.0.reinterpret(self.0.widen_u16(shorts))
    }

    #[inline(always)]
    unsafe fn store<T>(self, vector: S::Floats, words: *mut T) {
        let lanes: [Word; LANES] = transmute!(self.0.float_lanes(vector));
        // SAFETY: the caller vouches for the words.
        unsafe { words.cast::<[Word; LANES]>().write(lanes) }
    }

    #[inline(always)]
    unsafe fn store_first<T>(self, vector: S::Floats, words: *mut T, lanes: usize) {
        // SAFETY: the caller vouches for the words.
        self.0.store(vector, unsafe {
            slice::from_raw_parts_mut(words.cast(), lanes)
        });
    }

    #[inline(always)]
    unsafe fn store_bytes(self, vector: S::Floats, bytes: *mut u8, lanes: usize) {
        let low = self.0.low_bytes(self.0.bits(vector));
        // SAFETY: the caller vouches for the bytes.
        unsafe {
            match lanes {
                LANES => bytes.cast::<[u8; LANES]>().write(low),
                _ => bytes.copy_from_nonoverlapping(low.as_bytes().as_ptr(), lanes),
            }
        }
    }

    #[inline(always)]
    fn add(self, left: S::Floats, right: S::Floats) -> S::Floats {
        self.0.add(left, right)
    }

    #[inline(always)]
    fn subtract(self, left: S::Floats, right: S::Floats) -> S::Floats {
        self.0.subtract(left, right)
    }

    #[inline(always)]
    fn multiply(self, left: S::Floats, right: S::Floats) -> S::Floats {
        self.0.multiply(left, right)
    }

    #[inline(always)]
    fn multiply_add(self, left: S::Floats, right: S::Floats, sums: S::Floats) -> S::Floats {
        self.0.multiply_add(left, right, sums)
    }

    #[inline(always)]
    fn clamp(self, vector: S::Floats, low: f32, high: f32) -> S::Floats {
        self.0.clamp(vector, low, high)
    }

    #[inline(always)]
    fn round(self, floats: S::Floats) -> S::Floats {
        self.0.reinterpret(self.0.round(floats))
    }

    #[inline(always)]
    fn to_floats(self, integers: S::Floats) -> S::Floats {
        self.0.to_floats(self.0.bits(integers))
    }

    #[inline(always)]
    fn add_integers(self, left: S::Floats, right: S::Floats) -> S::Floats {
        on_integers!(self.0, add_integers(left, right))
    }

    #[inline(always)]
    fn multiply_integers(self, left: S::Floats, right: S::Floats) -> S::Floats {
        on_integers!(self.0, multiply_integers(left, right))
    }

    #[inline(always)]
    fn and(self, vector: S::Floats, mask: u32) -> S::Floats {
        on_integers!(self.0, and(vector; mask))
    }

    #[inline(always)]
    fn shift_left(self, vector: S::Floats, bits: u32) -> S::Floats {
        on_integers!(self.0, shift_left(vector; bits))
    }

    #[inline(always)]
    fn shift_right(self, vector: S::Floats, bits: u32) -> S::Floats {
        on_integers!(self.0, shift_right(vector; bits))
    }

    #[inline(always)]
    fn add_dot_pairs(self, left: S::Floats, right: S::Floats, sums: S::Floats) -> S::Floats {
        self.add_integers(sums, on_integers!(self.0, dot_pairs(left, right)))
    }

    #[inline(always)]
    fn add_dot_quads(self, unsigned: S::Floats, signed: S::Floats, sums: S::Floats) -> S::Floats {
        on_integers!(self.0, add_dot_quads(unsigned, signed, sums))
    }
}

/// As `dispatch`, for an expression over the longest [`Vectors`]. With `integers` they use VNNI, or Arm's dot products.
macro_rules! dispatch_vectors {
    ($set:expr, |$vectors:ident| $work:expr) => {
        match $set {
            #[cfg(target_arch = "x86_64")]
            $crate::simd::InstructionSet::Avx2(_, Some($vectors)) => $vectors.vectorize(
                #[inline(always)]
                || $work,
            ),
            set => $crate::simd::dispatch!(set, |simd| {
                let $vectors = $crate::simd::Narrow(simd);
                $work
            }),
        }
    };
    (integers, $set:expr, |$vectors:ident| $work:expr) => {
        match $set {
            #[cfg(target_arch = "x86_64")]
            $crate::simd::InstructionSet::Avx2(_, Some(wide))
                if let Some($vectors) = wide.vnni() =>
            {
                $vectors.vectorize(
                    #[inline(always)]
                    || $work,
                )
            }
            #[cfg(target_arch = "aarch64")]
            set @ $crate::simd::InstructionSet::Neon(_) => {
                $crate::simd::dispatch!(integers, set, |simd| {
                    let $vectors = $crate::simd::Narrow(simd);
                    $work
                })
            }
            set => $crate::simd::dispatch_vectors!(set, |$vectors| $work),
        }
    };
}
pub(crate) use dispatch_vectors;
