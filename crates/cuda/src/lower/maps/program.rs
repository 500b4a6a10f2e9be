//! Writes the source of one kernel's `Maps`, and its arguments.
//!
//! The source holds types, the number of axes and the steps. Lengths, strides and constants are
//! arguments, so layers and lengths that differ only in those share a kernel. Nothing of a model's
//! file is ever written into it.

use std::fmt;

use microtome_compiler::ir::View;
use microtome_convert::ElementType;

use crate::lower::views::Space;
use crate::schedule::{Arguments, Place, Tensor};

/// The most elements in a pack, and the most bytes of one operand's pack.
const MAX_WIDTH: usize = 8;
const MAX_PACK_BYTES: usize = 32;

/// Stands for the run of a kernel that may make its elements in any order.
pub(in crate::lower) const ANY_ORDER: usize = 0;

/// A value that the kernel computes for each element.
#[derive(Clone, Copy)]
pub(in crate::lower) struct Variable(usize);

impl fmt::Display for Variable {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "v{}", self.0)
    }
}

/// The steps for each element of one output.
pub(in crate::lower) struct Program {
    /// The kernel makes the elements in the order in which this walk has them in memory.
    order: View,
    space: Space,
    operands: Vec<(Tensor, View)>,
    numbers: Vec<u64>,
    statements: Vec<String>,
}

/// A finished [`Program`].
pub(in crate::lower) struct Epilogue {
    /// Defines `struct Maps`.
    pub source: String,
    pub arguments: Arguments,
    /// The elements of a pack.
    pub width: usize,
    /// Of one row.
    pub elements: usize,
    /// Roughly the operations for each element.
    pub steps: usize,
    pub target: Tensor,
}

impl Program {
    pub(in crate::lower) fn new(order: View) -> Self {
        Self {
            space: Space::of(&order),
            order,
            operands: Vec::new(),
            numbers: Vec::new(),
            statements: Vec::new(),
        }
    }

    /// `expression`, which is C++.
    pub(in crate::lower) fn compute(
        &mut self,
        element_type: ElementType,
        expression: &str,
    ) -> Variable {
        let (name, variable) = (type_name(element_type), Variable(self.statements.len()));
        self.statements
            .push(format!("const {name} {variable} = {expression};"));
        variable
    }

    pub(in crate::lower) fn convert(
        &mut self,
        to: ElementType,
        value: impl fmt::Display,
    ) -> Variable {
        self.compute(to, &format!("convert<{}>({value})", type_name(to)))
    }

    /// What the kernel's head has made of the element.
    pub(in crate::lower) fn head(&mut self, to: ElementType) -> Variable {
        self.convert(to, "head.at[at]")
    }

    /// Whether `view` can be walked beside all the others. Its axes may cut across theirs.
    pub(in crate::lower) fn admit(&mut self, view: &View) -> bool {
        self.space.admit(view)
    }

    /// Loads the elements of `tensor` that an admitted `view` walks, and returns the operand's number.
    pub(in crate::lower) fn load(&mut self, tensor: Tensor, view: View) -> usize {
        let operand = (tensor, view);
        let known = self.operands.iter().position(|it| *it == operand);
        known.unwrap_or_else(|| {
            self.operands.push(operand);
            self.operands.len() - 1
        })
    }

    pub(in crate::lower) fn operand(&mut self, number: usize, to: ElementType) -> Variable {
        self.convert(to, format_args!("loaded.x{number}.at[at]"))
    }

    /// A constant of one element.
    pub(in crate::lower) fn number(&mut self, element_type: ElementType, bytes: &[u8]) -> Variable {
        let mut word = [0; size_of::<u64>()];
        word[..bytes.len()].copy_from_slice(bytes);
        let (name, index) = (type_name(element_type), self.numbers.len());
        self.numbers.push(u64::from_le_bytes(word));
        self.compute(element_type, &format!("reinterpret<{name}>(n{index})"))
    }

    /// Writes `result` to the elements of a tensor that an admitted view walks. The width of a pack
    /// divides `run`, which is [`ANY_ORDER`] if the kernel has no head.
    pub(in crate::lower) fn finish(
        mut self,
        result: Variable,
        target: (Tensor, View),
        run: usize,
    ) -> Epilogue {
        let stored = self.convert(target.0.element_type, result);
        let all: Vec<_> = [&target].into_iter().chain(&self.operands).collect();
        let views: Vec<_> = all.iter().map(|(_, view)| view).collect();
        let axes = self.space.axes(&self.order, &views);

        let widest = all.iter().map(|(tensor, _)| tensor.element_type.size());
        let max_width = MAX_WIDTH.min(MAX_PACK_BYTES / widest.max().unwrap_or(1));
        let width = 1 << (axes[0].0 | run | max_width).trailing_zeros();
        let (rank, elements) = (axes.len(), axes.iter().map(|axis| axis.0).product());

        let mut arguments = Arguments::default()
            .address(Place::Faults)
            .counts([elements]);
        arguments = (axes.iter()).fold(arguments, |it, axis| it.divisor(axis.0));
        let mut accesses = Vec::new();
        for (index, (tensor, view)) in all.iter().enumerate() {
            let strides: Vec<_> = axes.iter().map(|(_, strides)| strides[index]).collect();
            accesses.push(access(*tensor, view, &strides, width));
            let narrow = |&stride: &isize| i32::try_from(stride).expect("no tensor is that long");
            arguments = arguments.tensors([*tensor]).counts([view.offset]);
            arguments = strides.iter().map(narrow).fold(arguments, Arguments::value);
        }
        arguments = self
            .numbers
            .iter()
            .copied()
            .fold(arguments, Arguments::value);

        let [mut fields, mut pointers, mut finds, mut packs, mut loads] =
            [const { String::new() }; 5];
        for (index, ((tensor, _), access)) in self.operands.iter().zip(&accesses[1..]).enumerate() {
            let name = type_name(tensor.element_type);
            fields += &format!("\n    Operand<{rank}> x{index};");
            pointers += &format!("\n        const {name}* x{index};");
            finds += &format!(", computed_now(x{index}.find<{name}>(row, position))");
            packs += &format!("\n        Pack<{name}, WIDTH> x{index};");
            loads += &format!(", x{index}.load<WIDTH, {access}>(found.x{index})");
        }
        for index in 0..self.numbers.len() {
            fields += &format!("\n    u64 n{index};");
        }
        let (name, access) = (type_name(target.0.element_type), accesses[0]);
        let statements = self.statements.join("\n            ");
        let source = format!(
            "struct Maps {{
    static constexpr int WIDTH = {width};
    Space<{rank}> space;
    Operand<{rank}> target;{fields}

    struct Found {{
        {name}* target;{pointers}
    }};

    struct Loaded {{
        {name}* target;{packs}
    }};

    __device__ Found find(unsigned row, unsigned element) const {{
        const Position<{rank}> position(space, element);
        return {{target.find<{name}>(row, position){finds}}};
    }}

    __device__ Loaded load(const Found& found) const {{
        return {{found.target{loads}}};
    }}

    template <class Head>
    __device__ void store(unsigned row, const Loaded& loaded, const Head& head) const {{
        Pack<{name}, WIDTH> results;
#pragma unroll
        for (int at = 0; at < WIDTH; at++) {{
            {statements}
            results.at[at] = {stored};
        }}
        target.store<{access}>(loaded.target, results);
    }}
}};
"
        );
        Epilogue {
            source,
            arguments: arguments.end_struct(),
            width,
            elements,
            steps: self.statements.len(),
            target: target.0,
        }
    }
}

/// `Access` in `maps.cuh`. The innermost stride is the first.
fn access(tensor: Tensor, view: &View, strides: &[isize], width: usize) -> &'static str {
    let outer = strides[1..].iter().map(|stride| stride.unsigned_abs());
    let mut starts = outer.chain([view.offset, tensor.row_elements]);
    match strides[0] {
        _ if width == 1 => "PACKED",
        0 => "REPEATED",
        1 if starts.all(|start| start.is_multiple_of(width)) => "PACKED",
        _ => "STRIDED",
    }
}

/// What kernels call `element_type`.
pub(in crate::lower) fn type_name(element_type: ElementType) -> &'static str {
    match element_type {
        ElementType::F16 => "Half",
        ElementType::Bf16 => "BrainFloat",
        ElementType::F32 => "float",
        ElementType::F64 => "double",
        ElementType::Bool => "Bool",
        ElementType::I8 => "signed char",
        ElementType::I16 => "short",
        ElementType::I32 => "int",
        ElementType::I64 => "i64",
        ElementType::U16 => "unsigned short",
        ElementType::U32 => "unsigned",
        ElementType::U64 => "u64",
        // No value of a graph has a float type of 8 bits.
        _ => "unsigned char",
    }
}
