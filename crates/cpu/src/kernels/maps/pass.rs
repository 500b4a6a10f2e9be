//! One function over one block of elements: the loop that every map shares.

use crate::buffer::Plain;
use crate::kernels::walk::Matrix;
use crate::simd::InstructionSet;
use crate::simd::block::{Blocks, Lanes, WIDTH};

/// The most inputs of a function.
pub const MAX_INPUTS: usize = 3;

/// Fewer elements take less time one by one than as part of a vector.
pub const MIN_VECTOR: usize = 3;

/// The arguments of a [`Function`].
///
/// The columns of each matrix are adjacent, or in an input they may be no distance apart. Such an
/// input holds each line's value [`WIDTH`] times.
pub struct Pass {
    pub inputs: [Matrix; MAX_INPUTS],
    pub output: Matrix,
    pub lines: usize,
    pub columns: usize,
    pub parameters: [f32; 2],
}

/// # Safety
/// The matrices must have the pass's elements, of the function's types and aligned. Nothing else may
/// use those of the output, though an input with elements of the same size may be the very same.
pub type Function = unsafe fn(InstructionSet, &Pass);

impl Pass {
    /// Makes one line of the block if no matrix has gaps, so that short lines fill whole vectors.
    #[inline(always)]
    pub fn join_lines(&mut self) {
        let columns = self.columns.cast_signed();
        let has_no_gaps = |matrix: &Matrix| matrix.down == matrix.across * columns;
        if self.inputs.iter().all(has_no_gaps) && has_no_gaps(&self.output) {
            (self.lines, self.columns) = (1, self.lines * self.columns);
        }
    }

    /// An input that the function does not have is of type `()`.
    ///
    /// # Safety
    /// As for a [`Function`].
    #[inline(always)]
    pub unsafe fn run<A: Plain, B: Plain, C: Plain, O: Plain>(
        &self,
        simd: impl Blocks,
        function: impl Fn(Lanes<A>, Lanes<B>, Lanes<C>) -> Lanes<O>,
    ) {
        let ([a, b, c], output, lines) = (self.inputs, self.output, self.lines);
        let (whole, rest) = (self.columns - self.columns % WIDTH, self.columns % WIDTH);

        for line in 0..lines {
            let (mut a, mut b, mut c) = (a.at(line, 0), b.at(line, 0), c.at(line, 0));
            let mut target = output.at(line, 0).start.cast::<O>();
            // SAFETY: the caller vouches for the elements of each line.
            unsafe {
                let end = target.add(whole);
                while target != end {
                    let result = function(
                        a.start.cast::<Lanes<A>>().read(),
                        b.start.cast::<Lanes<B>>().read(),
                        c.start.cast::<Lanes<C>>().read(),
                    );
                    target.cast::<Lanes<O>>().write(result);
                    (a, b, c) = (a.at(0, WIDTH), b.at(0, WIDTH), c.at(0, WIDTH));
                    target = target.add(WIDTH);
                }
                if rest > 0 {
                    let result = function(
                        simd.read_first(a.start.cast(), rest),
                        simd.read_first(b.start.cast(), rest),
                        simd.read_first(c.start.cast(), rest),
                    );
                    simd.write_first(result, target, rest);
                }
            }
        }
    }

    /// As [`Self::run`], an element at a time.
    ///
    /// # Safety
    /// As for a [`Function`].
    #[inline(always)]
    pub unsafe fn each<A: Plain, B: Plain, C: Plain, O: Plain>(
        &self,
        function: impl Fn(A, B, C) -> O,
    ) {
        let ([a, b, c], output) = (self.inputs, self.output);
        for line in 0..self.lines {
            for column in 0..self.columns {
                let at = |matrix: Matrix| matrix.at(line, column).start;
                // SAFETY: the caller vouches for the elements.
                unsafe {
                    let (a, b, c) = (at(a).cast::<A>(), at(b).cast::<B>(), at(c).cast::<C>());
                    (at(output).cast::<O>()).write(function(a.read(), b.read(), c.read()));
                }
            }
        }
    }
}

/// A [`Function`] from an expression over whole [`Lanes`], given the parameters and the inputs.
///
/// With `rare` in front, it is compiled for the portable instructions alone.
macro_rules! vectors {
    (rare |$simd:ident, $parameters:pat_param| $inputs:tt -> $output:ty { $body:expr }) => {
        (|_, pass| {
            let $simd = $crate::simd::Portable;
            vectors!(@run pass, $simd, $parameters, $inputs, $output, $body)
        }) as $crate::kernels::maps::pass::Function
    };
    (|$simd:ident, $parameters:pat_param| $inputs:tt -> $output:ty { $body:expr }) => {
        (|set, pass| {
            $crate::simd::block::dispatch_blocks!(set, |$simd| {
                vectors!(@run pass, $simd, $parameters, $inputs, $output, $body)
            })
        }) as $crate::kernels::maps::pass::Function
    };
    (@run $pass:ident, $simd:ident, $parameters:pat_param, ($a:ident: $A:ty), $O:ty, $body:expr) => {
        vectors!(@run $pass, $simd, $parameters, ($a: $A, _b: (), _c: ()), $O, $body)
    };
    (@run $pass:ident, $simd:ident, $parameters:pat_param, ($a:ident: $A:ty, $b:ident: $B:ty),
     $O:ty, $body:expr) => {
        vectors!(@run $pass, $simd, $parameters, ($a: $A, $b: $B, _c: ()), $O, $body)
    };
    (@run $pass:ident, $simd:ident, $parameters:pat_param,
     ($a:ident: $A:ty, $b:ident: $B:ty, $c:ident: $C:ty), $O:ty, $body:expr) => {{
        let $parameters = $pass.parameters;
        let function = $crate::kernels::maps::pass::inlined::<$A, $B, $C, $O, _>(
            #[inline(always)]
            |$a, $b, $c| $body,
        );
        // SAFETY: what the caller of a `Function` promises.
        unsafe { $pass.run($simd, function) }
    }};
}
pub(super) use vectors;

/// Gives a closure its types, and a place where it may have an attribute.
#[inline(always)]
pub fn inlined<A, B, C, O, F: Fn(Lanes<A>, Lanes<B>, Lanes<C>) -> Lanes<O>>(function: F) -> F {
    function
}

/// As [`vectors`], from an expression over one element of each input.
macro_rules! scalars {
    ($($rare:ident)? |$parameters:pat_param| ($($input:ident: $type:ty),*) -> $output:ty { $body:expr }) => {
        (|set, pass| {
            if pass.columns < scalars!(@limit $($rare)?) {
                let $parameters = pass.parameters;
                let function = scalars!(@closure ($($input: $type),*) -> $output { $body });
                // SAFETY: what the caller of a `Function` promises.
                return unsafe { pass.each(function) };
            }
            let function = $crate::kernels::maps::pass::vectors!($($rare)? |simd, $parameters| ($($input: $type),*) -> $output {
                $crate::simd::block::each_lane!(|lane| {
                    $(let $input = $input[lane];)*
                    $body
                })
            });
            // SAFETY: as above.
            unsafe { function(set, pass) }
        }) as $crate::kernels::maps::pass::Function
    };
    (@limit) => { $crate::kernels::maps::pass::MIN_VECTOR };
    // Portable instructions have no cheap way to read part of a vector.
    (@limit rare) => { $crate::simd::block::WIDTH };
    (@closure ($a:ident: $A:ty) -> $O:ty { $body:expr }) => {
        |$a: $A, (): (), (): ()| -> $O { $body }
    };
    (@closure ($a:ident: $A:ty, $b:ident: $B:ty) -> $O:ty { $body:expr }) => {
        |$a: $A, $b: $B, (): ()| -> $O { $body }
    };
    (@closure ($a:ident: $A:ty, $b:ident: $B:ty, $c:ident: $C:ty) -> $O:ty { $body:expr }) => {
        |$a: $A, $b: $B, $c: $C| -> $O { $body }
    };
}
pub(super) use scalars;
