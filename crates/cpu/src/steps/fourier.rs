//! Fourier transforms of floats, a vector of lines at a time.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use microtome_compiler::Error;
use microtome_compiler::ir::{self, FourierLine, Node};
use microtome_convert::ElementType;

use super::Lowered;
use crate::batch::{Batch, Step};
use crate::buffer::view_mut;
use crate::kernels::fourier::{Fourier, Signals};
use crate::lower::{Draft, Lowering, Order};
use crate::simd::{InstructionSet, LANES};
use crate::team::{Shared, cut};

/// The most floats of scratch space that lines side by side may take, which is an L2 cache.
const MAX_SIDE_BY_SIDE: usize = 1 << 17;

pub(super) fn lower(
    lowering: &mut Lowering,
    node: &Node,
    kind: ir::Fourier,
) -> Result<Lowered, Error> {
    if lowering.element_type(node.output) != ElementType::F32 {
        return Ok(Lowered::Declined);
    }
    let line = FourierLine::new(lowering.shape(node.inputs[0]), lowering.shape(node.output));
    let (options, budget) = (lowering.options, lowering.budget);
    let tables = || Fourier::new(options.set, line.length, budget);
    let fourier = lowering
        .weights
        .share(Vec::new(), vec![line.length], tables)?;

    let floats = fourier.scratch_floats();
    let lanes = if floats * LANES <= MAX_SIDE_BY_SIDE {
        LANES
    } else {
        1
    };
    let step = Transform {
        fourier,
        line,
        lanes,
        inverse: kind.inverse,
    };
    let draft = Draft::new(step, "fourier", lowering.read_inputs(node));
    let draft = draft.with_scratch(
        options
            .team
            .scratch_bytes(floats * lanes * size_of::<f32>()),
    );
    lowering.write(draft, node.output, Order::Standard);
    Ok(Lowered::Done)
}

struct Transform {
    fourier: Arc<Fourier>,
    line: FourierLine,
    /// How many lines may be transformed side by side.
    lanes: usize,
    inverse: bool,
}

impl Step for Transform {
    fn run(&self, batch: Batch<'_>) {
        let [given, wanted] =
            [self.line.input, self.line.output].map(|[count, parts]| count * parts);
        let (input, output) = (
            batch.inputs.all::<f32>(0),
            Shared::from(view_mut(batch.output)),
        );
        let (set, cancelled, lines) = (batch.set, batch.cancelled, input.len() / given);
        let parts = batch.team.parts(lines * self.fourier.cycles());
        let parts = parts.min(lines.div_ceil(self.lanes));

        batch.team.each_with(parts, batch.scratch, |part, scratch| {
            let mut own = cut(lines, self.lanes, parts, part);
            while !own.is_empty() && !cancelled.load(Ordering::Relaxed) {
                let count = if own.len() >= self.lanes {
                    self.lanes
                } else {
                    1
                };
                let input = &input[own.start * given..][..count * given];
                // SAFETY: each part has lines of its own.
                let output =
                    unsafe { output.part(own.start * wanted..(own.start + count) * wanted) };
                match count {
                    LANES => self.lines::<LANES>(set, input, output, view_mut(scratch)),
                    _ => self.lines::<1>(set, input, output, view_mut(scratch)),
                }
                own.start += count;
            }
        });
    }
}

impl Transform {
    fn lines<const COUNT: usize>(
        &self,
        set: InstructionSet,
        input: &[f32],
        output: &mut [f32],
        scratch: &mut [f32],
    ) {
        let load = |signals: Signals| self.load::<COUNT>(input, signals);
        let mut results = self.fourier.forward(set, COUNT, scratch, load);
        let mut scale = 1.0;
        if self.inverse {
            results.reverse();
            scale /= self.line.length as f32;
        }

        let [real, imaginary] = results.map(|parts| parts.as_chunks_mut::<COUNT>().0);
        // A real signal's highest frequency is real. Rounding noise there would flip its phase.
        let length = self.line.length;
        if self.line.input[1] == 1 && length.is_multiple_of(2) {
            imaginary[length / 2] = real[length / 2].map(|part| 0.0 * part + 0.0);
        }
        let (real, imaginary) = (&*real, &*imaginary);
        for (lane, output) in (0..COUNT).zip(output.chunks_exact_mut(output.len() / COUNT)) {
            if self.line.output[1] == 1 {
                (output.iter_mut().zip(real)).for_each(|(y, real)| *y = real[lane] * scale);
                continue;
            }
            for ((y, real), imaginary) in
                output.as_chunks_mut().0.iter_mut().zip(real).zip(imaginary)
            {
                *y = [real[lane] * scale, imaginary[lane] * scale];
            }
        }
    }

    fn load<const COUNT: usize>(&self, input: &[f32], mut signals: Signals) {
        // With the two parts exchanged before and after, the transform is its own inverse.
        if self.inverse {
            signals.reverse();
        }
        let [real, imaginary] = signals.map(|parts| parts.as_chunks_mut::<COUNT>().0);
        let (length, [given, parts]) = (self.line.length, self.line.input);
        if parts == 1 {
            imaginary.fill([0.0; COUNT]);
        }
        for (lane, input) in (0..COUNT).zip(input.chunks_exact(given * parts)) {
            if parts == 1 {
                (real.iter_mut().zip(input)).for_each(|(real, &x)| real[lane] = x);
                continue;
            }
            for ((real, imaginary), x) in real
                .iter_mut()
                .zip(&mut *imaginary)
                .zip(input.as_chunks().0)
            {
                [real[lane], imaginary[lane]] = *x;
            }
        }
        for at in given..length {
            (real[at], imaginary[at]) =
                (real[length - at], imaginary[length - at].map(|part| -part));
        }
    }
}
