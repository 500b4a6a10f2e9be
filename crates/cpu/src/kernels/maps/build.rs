//! Puts a program together, and gives its values registers.

use microtome_compiler::ir::Op;
use microtome_convert::ElementType;

use super::{
    Aligned, Flat, Instruction, MAX_BLOCK, MAX_INPUTS, MAX_OPERANDS, Operand, Place, Program,
    REGISTER_BYTES, TRANSPOSED_COLUMNS, stages,
};
use crate::buffer::LINE;
use crate::kernels::copy::{BAND, FETCH_CYCLES};
use crate::kernels::walk::{Strides, Walk};
use crate::simd::block::WIDTH;

/// A value of a program in the making. Until the end, each result has a register of its own.
#[derive(Clone, Copy)]
pub struct Term {
    place: Place,
    element_type: ElementType,
    /// Its value, if it is one constant float.
    number: Option<f32>,
}

impl Term {
    fn new(place: Place, element_type: ElementType) -> Self {
        Self {
            place,
            element_type,
            number: None,
        }
    }

    /// What the kernel before an epilogue computed.
    pub fn sums(element_type: ElementType) -> Self {
        Self::new(Place::Sums, element_type)
    }
}

#[derive(Default)]
pub struct Builder {
    operand_sizes: Vec<usize>,
    numbers: Vec<Aligned<[u8; WIDTH * size_of::<u64>()]>>,
    instructions: Vec<Instruction>,
}

impl Builder {
    /// The next operand.
    pub fn operand(&mut self, element_type: ElementType) -> Term {
        self.operand_sizes.push(element_type.size());
        Term::new(Place::Operand(self.operand_sizes.len() - 1), element_type)
    }

    /// A constant, given the bytes of its one element.
    pub fn number(&mut self, element_type: ElementType, bytes: &[u8]) -> Term {
        let mut lanes = [0; WIDTH * size_of::<u64>()];
        for lane in lanes.chunks_mut(element_type.size()) {
            lane.copy_from_slice(bytes);
        }
        self.numbers.push(Aligned(lanes));
        let float = bytes.try_into().ok().map(f32::from_ne_bytes);
        Term {
            number: float.filter(|_| element_type == ElementType::F32),
            ..Term::new(Place::Number(self.numbers.len() - 1), element_type)
        }
    }

    /// Appends a map that has [`stages`]. Its inputs must be of the types that the IR documents.
    pub fn apply(&mut self, op: &Op, inputs: &[Term], to: ElementType) -> Term {
        let types = [inputs[0].element_type, to];
        let stages = stages(op, types, inputs[inputs.len() - 1].number);

        let mut terms: [Term; MAX_INPUTS] =
            std::array::from_fn(|index| *inputs.get(index).unwrap_or(&inputs[0]));
        for stage in stages.expect("only maps that have kernels are grouped") {
            let output = Place::Register(self.instructions.len());
            self.instructions.push(Instruction {
                stage,
                inputs: terms.map(|term| (term.place, term.element_type.size())),
                output,
            });
            terms.fill(Term::new(output, stage.output));
        }
        terms[0]
    }

    /// The program whose output is the last map's, given one row's `extents` and each operand's strides.
    pub fn finish(mut self, extents: &[usize], mut strides: Vec<Strides>) -> Program {
        assert!(strides.len() == self.operand_sizes.len() && strides.len() <= MAX_OPERANDS);
        let walk = Walk::new(extents, &mut strides);
        let transposes = strides
            .iter()
            .any(|it| it.across.abs() > 1 && it.down() == 1);

        let mut registers = self.share_registers();
        let mut cycles: usize = self.instructions.iter().map(|it| it.stage.cycles).sum();
        let operand = |(strides, &element_size): (Strides, &usize)| {
            cycles += FETCH_CYCLES * strides.across.unsigned_abs().min(2);
            let register = (strides.across != 1).then_some(registers);
            registers += usize::from(register.is_some());
            Operand {
                strides,
                element_size,
                register,
            }
        };
        let operands = strides.into_iter().zip(&self.operand_sizes).map(operand);
        let operands = operands.collect();

        let sizes = self.instructions.iter().map(|it| it.stage.output.size());
        let output_size = sizes.clone().next_back().expect("a program has a map");
        let widest = sizes
            .chain(self.operand_sizes)
            .fold(output_size, usize::max);
        let room = REGISTER_BYTES / registers.max(1) / LINE * LINE;
        let block = MAX_BLOCK.min(room / widest / WIDTH * WIDTH);
        assert!(block >= WIDTH);

        let max_columns = if transposes {
            TRANSPOSED_COLUMNS
        } else {
            block
        };
        let mut program = Program {
            walk,
            operands,
            numbers: self.numbers,
            instructions: self.instructions,
            block: [block, max_columns.min(block)],
            band: if transposes { BAND } else { 1 },
            register_bytes: (block * widest).next_multiple_of(LINE),
            output_size,
            cycles: cycles + FETCH_CYCLES,
            flat: None,
        };
        program.flat = Flat::new(&program);
        program
    }

    /// Lets results that are not needed together share a register, and returns how many are left.
    fn share_registers(&mut self) -> usize {
        let count = self.instructions.len();
        let mut last_reads = vec![0; count];
        for (position, instruction) in self.instructions.iter().enumerate() {
            for (place, _) in instruction.inputs {
                if let Place::Register(result) = place {
                    last_reads[result] = position;
                }
            }
        }

        // The result that each register holds, and the size of its elements.
        let mut holders: Vec<(usize, usize)> = Vec::new();
        for (position, instruction) in self.instructions.iter_mut().enumerate() {
            for (place, _) in &mut instruction.inputs {
                if let Place::Register(result) = place {
                    let register = holders.iter().position(|(held, _)| held == result);
                    *result = register.expect("a result is kept until its last read");
                }
            }
            if position == count - 1 {
                instruction.output = Place::Output;
                break;
            }

            // A pass may write over its own input only element for element.
            let size = instruction.stage.output.size();
            let is_free = |&(held, own): &(usize, usize)| {
                last_reads[held] < position || (last_reads[held] == position && own == size)
            };
            let register = holders.iter().position(is_free).unwrap_or(holders.len());
            holders.resize(holders.len().max(register + 1), (0, 0));
            holders[register] = (position, size);
            instruction.output = Place::Register(register);
        }
        holders.len()
    }
}
