//! A program over a few adjacent elements, for which finding tiles and blocks would cost more than
//! the arithmetic. All but a few addresses are worked out beforehand.

use std::mem::MaybeUninit;

use super::pass::{Function, MAX_INPUTS, Pass};
use super::{Aligned, MAX_OPERANDS, Place, Program, REGISTER_BYTES};
use crate::kernels::walk::Matrix;
use crate::simd::InstructionSet;

/// Positions in the table of addresses. The operands follow.
const REGISTERS: usize = 0;
const NUMBERS: usize = 1;
const OUTPUT: usize = 2;
const OPERANDS: usize = 3;

pub struct Flat {
    /// The most rows whose elements are one line that fits the registers.
    max_rows: usize,
    /// The first byte that is read of each operand.
    starts: Vec<usize>,
    /// Each function with its inputs, its output and its parameters.
    calls: Vec<(Function, [Argument; MAX_INPUTS + 1], [f32; 2])>,
}

/// A line, at an offset from an address of the table.
#[derive(Clone, Copy)]
struct Argument {
    base: usize,
    offset: usize,
    across: isize,
}

impl Flat {
    /// `None` unless a row of every operand is one line, and the program is no epilogue.
    pub(super) fn new(program: &Program) -> Option<Self> {
        let (walk, operands) = (&program.walk, &program.operands);
        if walk.lines != 1 || operands.iter().any(|it| it.register.is_some()) {
            return None;
        }
        let rows_adjoin =
            (operands.iter()).all(|it| it.strides.down() == walk.columns.cast_signed());
        let max_rows = program.block[0] / walk.columns.max(1);

        let argument = |(place, size): (Place, usize)| {
            let (base, offset, size) = match place {
                Place::Sums => return None,
                Place::Operand(index) => (OPERANDS + index, 0, size),
                Place::Number(index) => (NUMBERS, index * size_of_val(&program.numbers[0]), 0),
                Place::Register(index) => (REGISTERS, index * program.register_bytes, size),
                Place::Output => (OUTPUT, 0, size),
            };
            let across = size.cast_signed();
            Some(Argument {
                base,
                offset,
                across,
            })
        };
        let calls = program.instructions.iter().map(|instruction| {
            let (stage, [a, b, c]) = (instruction.stage, instruction.inputs.map(argument));
            let output = argument((instruction.output, stage.output.size()));
            Some((stage.function, [a?, b?, c?, output?], stage.parameters))
        });
        Some(Self {
            max_rows: max_rows.min(if rows_adjoin { usize::MAX } else { 1 }),
            starts: (operands.iter().map(|it| it.strides.first * it.element_size)).collect(),
            calls: calls.collect::<Option<_>>()?,
        })
    }
}

impl Program {
    /// Computes a batch, given all the rows of each operand, if it is one short line. Says whether it was.
    #[inline(always)]
    pub fn run_flat<'a>(
        &self,
        set: InstructionSet,
        rows: usize,
        operand: impl Fn(usize) -> &'a [u8],
        output: &mut [u8],
    ) -> bool {
        let Some(flat) = self.flat.as_ref().filter(|flat| rows <= flat.max_rows) else {
            return false;
        };
        let columns = rows * self.walk.columns;
        let holds_line = |bytes: &[u8], size: usize| {
            bytes.len() >= columns * size && bytes.as_ptr().addr() & (size - 1) == 0
        };

        let mut registers = Aligned([MaybeUninit::<u8>::uninit(); REGISTER_BYTES]);
        let mut bases = [MaybeUninit::<*mut u8>::uninit(); OPERANDS + MAX_OPERANDS];
        assert!(holds_line(output, self.output_size));
        bases[REGISTERS].write(registers.0.as_mut_ptr().cast());
        bases[NUMBERS].write(self.numbers.as_ptr().cast_mut().cast());
        bases[OUTPUT].write(output.as_mut_ptr());
        for (index, (own, &start)) in self.operands.iter().zip(&flat.starts).enumerate() {
            let bytes = &operand(index)[start..];
            assert!(holds_line(bytes, own.element_size));
            bases[OPERANDS + index].write(bytes.as_ptr().cast_mut());
        }

        let line = |argument: &Argument| Matrix {
            // SAFETY: every base that an argument names was set above.
            start: unsafe { bases.get_unchecked(argument.base).assume_init() }
                .wrapping_add(argument.offset),
            down: 0,
            across: argument.across,
        };
        for (function, [a, b, c, output], parameters) in &flat.calls {
            let pass = Pass {
                inputs: [line(a), line(b), line(c)],
                output: line(output),
                lines: 1,
                columns,
                parameters: *parameters,
            };
            // SAFETY: the operands, the output and each register hold the line, and the builder gave
            // the function inputs of its types, which are written by now.
            unsafe { function(set, &pass) };
        }
        true
    }
}
