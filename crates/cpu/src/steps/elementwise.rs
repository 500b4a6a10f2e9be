//! The maps of a group as one program, which runs alone or as the epilogue of another step.

use std::ops::Range;

use microtome_compiler::ir::{Binary, Constant, Node, Op, Scales, ValueId};
use microtome_convert::ElementType;

use crate::batch::{Batch, Inputs, Step};
use crate::kernels::maps::{self, Bound, Builder, Program, Term};
use crate::kernels::walk::{Matrix, Tile};
use crate::lower::{Draft, Layout, Lowering, Placement, Source};
use crate::simd::InstructionSet;
use crate::team::{Shared, Team};

/// The most maps in a group. It leaves a head room to put two of its own in front.
pub const MAX_MAPS: usize = maps::MAX_MAPS - 2;

/// Whether `node` is a map that a program can compute.
pub(super) fn has_kernel(lowering: &Lowering, node: &Node) -> bool {
    let types = [node.inputs[0], node.output].map(|value| lowering.element_type(value));

    // A program cannot fault.
    let divides = matches!(node.op, Op::Binary(Binary::Div | Binary::Rem)) && !types[0].is_float();
    let has_no_zero = |divisor: &Constant| {
        let mut elements = divisor.bytes().chunks(types[0].size());
        elements.all(|element| element.iter().any(|&byte| byte != 0))
    };
    (!divides || (lowering.graph.constant(node.inputs[1])).is_some_and(has_no_zero))
        && maps::stages(&node.op, types, None).is_some()
}

/// What a map is called in the name of a launch.
pub(super) fn name(op: &Op) -> String {
    let variant = match op {
        Op::Unary(function) => format!("{function:?}"),
        Op::Binary(function) => format!("{function:?}"),
        Op::Bits(function) => format!("{function:?}"),
        Op::Compare(test) => format!("{test:?}"),
        _ => return op.name().to_owned(),
    };
    let letters = variant.chars().take_while(char::is_ascii_alphabetic);
    letters.map(|letter| letter.to_ascii_lowercase()).collect()
}

/// Adds one step for the maps that the head of their group left, in the layout of their operands.
pub fn lower(lowering: &mut Lowering) {
    let maps = lowering.maps();
    let Some(last) = maps.last() else { return };
    let elements = lowering.elements(last.output);

    let operands = maps.iter().flat_map(|node| &node.inputs);
    let mut whole = operands.filter(|&&operand| lowering.elements(operand) == elements);
    let layout = whole.find_map(|&operand| lowering.transposed_layout(operand));
    let chain = Chain::new(layout.unwrap_or_else(|| Layout::dense(elements)));
    chain.write(lowering, Vec::new(), last.output);
}

/// A program in the making, which goes through its output in the order in which that lies.
pub(super) struct Chain {
    builder: Builder,
    layout: Layout,
    operands: Vec<(Placement, ElementType)>,
    /// Values that are as large as the output, by their storage.
    known: Vec<(ValueId, Term)>,
}

impl Chain {
    /// One whose output has this packed layout.
    pub fn new(layout: Layout) -> Self {
        Self {
            builder: Builder::default(),
            layout,
            operands: Vec::new(),
            known: Vec::new(),
        }
    }

    /// Reads a tensor that is as large as the output.
    pub fn operand(&mut self, placement: Placement, element_type: ElementType) -> Term {
        self.operands.push((placement, element_type));
        self.builder.operand(element_type)
    }

    pub fn apply(&mut self, op: &Op, inputs: &[Term], to: ElementType) -> Term {
        self.builder.apply(op, inputs, to)
    }

    /// Lets later maps find `value`.
    pub fn define(&mut self, lowering: &Lowering, value: ValueId, term: Term) {
        self.known.push((lowering.graph.storage(value), term));
    }

    fn extend(&mut self, lowering: &mut Lowering, maps: &[&Node]) {
        for node in maps {
            let inputs = node.inputs.iter();
            let mut inputs: Vec<Term> = inputs.map(|&it| self.input(lowering, it, node)).collect();
            if let Op::Quantize(scales) | Op::Dequantize(scales) = &node.op {
                inputs.extend(self.scales(lowering, scales, node));
            }
            let result = self.apply(&node.op, &inputs, lowering.element_type(node.output));
            self.define(lowering, node.output, result);
        }
    }

    fn input(&mut self, lowering: &mut Lowering, value: ValueId, reader: &Node) -> Term {
        let (storage, element_type) = (lowering.graph.storage(value), lowering.element_type(value));
        if let Some(&(_, term)) = self.known.iter().find(|(known, _)| *known == storage) {
            return term;
        }
        let elements = lowering.elements(value);
        if let Some(constant) = lowering.graph.constant(value).filter(|_| elements == 1) {
            return self.builder.number(element_type, constant.bytes());
        }
        if elements < lowering.elements(reader.output) {
            let view = Layout::broadcast(lowering.shape(value), lowering.shape(reader.output));
            let placement = lowering.view(value, &view);
            return self.operand(placement, element_type);
        }

        let placement = lowering.placement_near(value, &self.layout);
        let term = self.operand(placement, element_type);
        self.define(lowering, value, term);
        term
    }

    fn scales(&mut self, lowering: &Lowering, scales: &Scales, node: &Node) -> [Term; 2] {
        [&scales.scales, &scales.zero_points].map(|constant| {
            let element_type = constant.tensor_type().element_type;
            let Some(axis) = scales.axis else {
                return self.builder.number(element_type, constant.bytes());
            };
            let sizes = lowering.graph.tensor_type(node.output).around(axis);
            let placement = Placement {
                source: Source::Constant(constant.clone()),
                layout: Layout::new(0, sizes.into_iter().zip([0, 1, 0])),
            };
            self.operand(placement, element_type)
        })
    }

    fn finish(self, lowering: &mut Lowering, columns: Option<usize>) -> (Program, Vec<Source>) {
        let loops = lowering.loops(&self.layout, columns, self.operands);
        (
            self.builder.finish(&loops.extents, loops.strides),
            loops.sources,
        )
    }

    /// Appends the maps that are left of the group, and adds the step. Without any, it writes `output`.
    pub fn write(mut self, lowering: &mut Lowering, mut names: Vec<String>, output: ValueId) {
        let maps = lowering.maps();
        self.extend(lowering, &maps);
        for node in &maps {
            lowering.fuse(node);
            names.push(name(&node.op));
        }

        let layout = self.layout.clone();
        let (program, inputs) = self.finish(lowering, None);
        let draft = Draft::new(program, names.join(" + "), inputs);
        lowering.write_as(draft, maps.last().map_or(output, |it| it.output), layout);
    }
}

impl Step for Program {
    fn run(&self, batch: Batch<'_>) {
        let operand = |index| batch.inputs.all(index);
        if !self.run_flat(batch.set, batch.rows, operand, batch.output) {
            run_in_tiles(self, batch);
        }
    }
}

#[inline(never)]
fn run_in_tiles(program: &Program, batch: Batch<'_>) {
    let bound = program.bind(batch.set, batch.rows, |index| batch.inputs.all(index));
    let lines = 0..batch.rows * program.walk.lines;
    fill(program, &bound, batch.team, lines, batch.output);
}

/// Computes whole lines. In an epilogue, `values` holds their sums beforehand.
#[inline(always)]
fn fill(program: &Program, bound: &Bound, team: Team, lines: Range<usize>, values: &mut [u8]) {
    let (columns, size) = (program.walk.columns, program.output_size);
    let (first, lines) = (lines.start, lines.len());
    assert!(values.len() == lines * columns * size && values.as_ptr().addr() & (size - 1) == 0);

    let (values, parts) = (
        Shared::from(values),
        team.parts(program.cycles(lines * columns)),
    );
    let part = |part: usize| {
        let Tile { lines, columns } = Tile::part([lines, columns], program.band, parts, part);
        let whole = Matrix::dense(values.as_ptr(), program.walk.columns, size);
        let matrix = whole.at(lines.start, columns.start);
        let lines = first + lines.start..first + lines.end;
        // SAFETY: `values` holds the tile, and no other part has any of it.
        unsafe { bound.run(Tile { lines, columns }, matrix, matrix) };
    };
    match parts {
        1 => part(0),
        _ => team.each(parts, part),
    }
}

/// Maps that finish another step's sums, which are a matrix with lines for all the rows of a batch.
pub struct Epilogue {
    program: Program,
    sum_size: usize,
}

impl Epilogue {
    /// The epilogue, and the operands that must be its step's last. `layout` is that of the sums.
    pub fn new(
        lowering: &mut Lowering,
        sums: ValueId,
        maps: &[&Node],
        layout: Layout,
        columns: usize,
    ) -> (Self, Vec<Source>) {
        let mut chain = Chain::new(layout);
        let element_type = lowering.element_type(sums);
        chain.define(lowering, sums, Term::sums(element_type));
        chain.extend(lowering, maps);
        let (program, operands) = chain.finish(lowering, Some(columns));
        let sum_size = element_type.size();
        (Self { program, sum_size }, operands)
    }

    /// Prepares for one batch. A kernel then calls [`Bound::run`] on each tile, from any thread.
    #[inline]
    pub fn bind<'a>(&'a self, set: InstructionSet, inputs: Inputs<'a>) -> Bound<'a> {
        let first = inputs.count() - self.program.operand_count();
        (self.program).bind(set, inputs.batch_rows(), |index| inputs.all(first + index))
    }

    /// Finishes whole lines in place, from line `first` on.
    pub fn apply(
        &self,
        (set, team): (InstructionSet, Team),
        inputs: Inputs,
        first: usize,
        sums: &mut [u8],
    ) {
        assert_eq!(self.sum_size, self.program.output_size);
        let lines = first..first + sums.len() / (self.program.walk.columns * self.sum_size);
        fill(&self.program, &self.bind(set, inputs), team, lines, sums);
    }
}
