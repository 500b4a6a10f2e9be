//! Any set of maps as one vectorised program.
//!
//! The program takes a block of elements that fits the L1 cache through one function after another,
//! and keeps what lies between them in *registers*, which are blocks on the stack. It reads its
//! operands where they lie, at any strides. It runs alone, or as the epilogue of another kernel,
//! which hands it each tile of sums while that is still in the cache.

mod build;
mod casts;
mod flat;
mod functions;
mod pass;
mod precise;
mod rare;

use std::mem::MaybeUninit;

use microtome_compiler::ir::Unary;

pub use build::{Builder, Term};
pub use casts::brain_float;
use flat::Flat;
use functions::unary;
pub use functions::{Stage, stages};
use pass::{MAX_INPUTS, Pass};

use super::copy::copy;
use super::walk::{Matrix, Strides, Tile, Walk};
use crate::simd::InstructionSet;
use crate::simd::block::WIDTH;

/// The most maps in a program.
pub const MAX_MAPS: usize = 32;

/// Each map but the last feeds another, which leaves this many inputs.
const MAX_OPERANDS: usize = (MAX_INPUTS - 1) * MAX_MAPS + 1;

/// For all registers together.
const REGISTER_BYTES: usize = 16 << 10;

/// Elements in a block: enough to hide the cost of starting a pass.
const MAX_BLOCK: usize = 1024;

/// Columns in a block when an operand is transposed, so that the block has several lines.
const TRANSPOSED_COLUMNS: usize = 64;

#[repr(align(64))]
struct Aligned<T>(T);

/// Where a pass reads or writes.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    /// What the other kernel computed, in an epilogue.
    Sums,
    Operand(usize),
    Number(usize),
    Register(usize),
    Output,
}

struct Instruction {
    stage: Stage,
    /// Each with the size of its elements. The first stands in for those that the function lacks.
    inputs: [(Place, usize); MAX_INPUTS],
    output: Place,
}

struct Operand {
    strides: Strides,
    element_size: usize,
    /// Where each block is copied first, if its columns are not adjacent.
    register: Option<usize>,
}

pub struct Program {
    pub walk: Walk,
    operands: Vec<Operand>,
    /// Each is one element, repeated.
    numbers: Vec<Aligned<[u8; WIDTH * size_of::<u64>()]>>,
    instructions: Vec<Instruction>,
    /// The most elements in a block, and the most columns.
    block: [usize; 2],
    /// Threads should share the lines at multiples of this.
    pub band: usize,
    register_bytes: usize,
    pub output_size: usize,
    /// For sixteen elements, roughly.
    cycles: usize,
    flat: Option<Flat>,
}

impl Program {
    pub fn operand_count(&self) -> usize {
        self.operands.len()
    }

    /// The time that so many elements take, roughly.
    pub fn cycles(&self, elements: usize) -> usize {
        elements.div_ceil(WIDTH).saturating_mul(self.cycles)
    }

    /// The program on a batch of `rows`, given all the rows of each operand.
    #[inline(always)]
    pub fn bind<'a>(
        &'a self,
        set: InstructionSet,
        rows: usize,
        operand: impl Fn(usize) -> &'a [u8],
    ) -> Bound<'a> {
        let mut bound = Bound {
            program: self,
            set,
            lines: rows * self.walk.lines,
            bases: [MaybeUninit::uninit(); MAX_OPERANDS],
        };
        for (index, own) in self.operands.iter().enumerate() {
            let bytes = operand(index);
            let length = bytes.len() >> own.element_size.ilog2();
            assert!(self.walk.stays_within(&own.strides, rows, length));
            assert!(bytes.as_ptr().addr() & (own.element_size - 1) == 0);
            bound.bases[index].write(bytes);
        }
        bound
    }
}

/// A [`Program`] with its operands.
pub struct Bound<'a> {
    program: &'a Program,
    set: InstructionSet,
    lines: usize,
    /// One is set for each operand.
    bases: [MaybeUninit<&'a [u8]>; MAX_OPERANDS],
}

impl Bound<'_> {
    /// Computes one tile. Both matrices start at its corner, and their columns are adjacent.
    ///
    /// # Safety
    /// `output` must have room for the tile, and nothing else may use it. An epilogue's `sums` must
    /// hold the tile. They may be the output itself, if its elements have their size.
    pub unsafe fn run(&self, tile: Tile, sums: Matrix, output: Matrix) {
        let Program {
            walk,
            operands,
            block: [block, max_columns],
            ..
        } = self.program;
        assert!(tile.lines.end <= self.lines && tile.columns.end <= walk.columns);
        if tile.columns.is_empty() {
            return;
        }
        let width = tile.columns.len().min(*max_columns);
        let height = match tile.lines.len() {
            lines if lines * width <= *block => lines,
            _ => block / width,
        };

        let mut registers = Aligned([MaybeUninit::<u8>::uninit(); REGISTER_BYTES]);
        let mut spans = [MaybeUninit::<Matrix>::uninit(); MAX_OPERANDS];
        for span in walk.spans(tile.lines.clone()) {
            for ((matrix, own), base) in spans.iter_mut().zip(operands).zip(&self.bases) {
                // SAFETY: `bind` set a base for each operand.
                let base = unsafe { base.assume_init() }.as_ptr();
                let lines = walk.matrix(&own.strides, base, own.element_size, span.start);
                matrix.write(lines.at(0, tile.columns.start));
            }
            // SAFETY: the loop above set a matrix for each operand.
            let spans = unsafe { spans[..operands.len()].assume_init_ref() };

            let mut line = 0;
            while line < span.len() {
                let mut column = 0;
                while column < tile.columns.len() {
                    let within_tile = span.start - tile.lines.start + line;
                    let block = Block {
                        spans,
                        corner: [line, column],
                        shape: [
                            height.min(span.len() - line),
                            width.min(tile.columns.len() - column),
                        ],
                        sums: sums.at(within_tile, column),
                        output: output.at(within_tile, column),
                        registers: registers.0.as_mut_ptr().cast(),
                    };
                    // SAFETY: `bind` checked the operands, and the caller vouches for the rest.
                    unsafe { block.run(self.set, self.program) };
                    column += width;
                }
                line += height;
            }
        }
    }
}

/// A rectangle that fits the registers.
struct Block<'a> {
    /// The span that holds it in each operand, and its corner there.
    spans: &'a [Matrix],
    corner: [usize; 2],
    shape: [usize; 2],
    sums: Matrix,
    output: Matrix,
    registers: *mut u8,
}

impl Block<'_> {
    /// # Safety
    /// Every matrix must have the block's elements, and nothing else may use the output's.
    #[inline(always)]
    unsafe fn run(&self, set: InstructionSet, program: &Program) {
        for (index, operand) in program.operands.iter().enumerate() {
            if let Some(register) = operand.register {
                let size = operand.element_size;
                let (shape, _) = self.staged(program, index, register);
                let target = self.register(program, register, shape[1], size);
                // SAFETY: the operand has the block, and a register has room for it.
                unsafe { copy(set, size, self.operand(index), target, shape) };
            }
        }

        for instruction in &program.instructions {
            let [a, b, c] = instruction.inputs;
            let output = (instruction.output, instruction.stage.output.size());
            let mut pass = Pass {
                inputs: [
                    self.matrix(program, a),
                    self.matrix(program, b),
                    self.matrix(program, c),
                ],
                output: self.matrix(program, output),
                lines: self.shape[0],
                columns: self.shape[1],
                parameters: instruction.stage.parameters,
            };
            if pass.lines > 1 {
                pass.join_lines();
            }
            // SAFETY: the builder gave the function inputs of its types, which are written by now.
            unsafe { (instruction.stage.function)(set, &pass) };
        }
    }

    #[inline(always)]
    fn matrix(&self, program: &Program, (place, size): (Place, usize)) -> Matrix {
        match place {
            Place::Sums => self.sums,
            Place::Output => self.output,
            Place::Register(register) => self.register(program, register, self.shape[1], size),
            Place::Number(index) => Matrix::dense(program.numbers[index].0.as_ptr(), 0, 0),
            Place::Operand(index) => match program.operands[index].register {
                Some(register) => self.staged(program, index, register).1,
                None => self.operand(index),
            },
        }
    }

    #[inline(always)]
    fn operand(&self, index: usize) -> Matrix {
        self.spans[index].at(self.corner[0], self.corner[1])
    }

    #[inline(always)]
    fn register(&self, program: &Program, index: usize, pitch: usize, size: usize) -> Matrix {
        let start = self.registers.wrapping_add(index * program.register_bytes);
        Matrix::dense(start, pitch, size)
    }

    /// How much of an operand is copied to its register, and how a pass reads it there.
    #[inline(always)]
    fn staged(&self, program: &Program, index: usize, register: usize) -> ([usize; 2], Matrix) {
        let ([lines, columns], span) = (self.shape, self.spans[index]);
        let size = program.operands[index].element_size;
        let matrix = self.register(program, register, columns, size);
        match (span.down, span.across) {
            (0, 0) => ([1, WIDTH], Matrix::dense(matrix.start, 0, 0)),
            (_, 0) if columns > WIDTH => {
                let matrix = self.register(program, register, WIDTH, size);
                (
                    [lines, WIDTH],
                    Matrix {
                        across: 0,
                        ..matrix
                    },
                )
            }
            _ => (self.shape, matrix),
        }
    }
}

/// Replaces each of `values` with a function of it.
pub fn apply_in_place(set: InstructionSet, function: Unary, values: &mut [f32]) {
    let stage = unary(function);
    let matrix = Matrix::dense(values.as_mut_ptr().cast(), 0, size_of::<f32>());
    let pass = Pass {
        inputs: [matrix; MAX_INPUTS],
        output: matrix,
        lines: 1,
        columns: values.len(),
        parameters: stage.parameters,
    };
    // SAFETY: the function is of floats, and the slice is borrowed exclusively.
    unsafe { (stage.function)(set, &pass) };
}

/// The range that `function` keeps values in, if that is all it does.
pub fn bounds(function: Unary) -> Option<(f32, f32)> {
    match function {
        Unary::Relu => Some((0.0, f32::INFINITY)),
        Unary::Clip { min, max } => Some((min, max)),
        _ => None,
    }
}
