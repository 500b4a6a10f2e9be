//! Writes the source of one kernel, and its arguments.
//!
//! The source holds types, the number of axes and the steps. Lengths, strides and constants are
//! arguments, so layers and lengths that differ only in those share a kernel. Nothing of a model's
//! file is ever written into it.

use std::fmt;

use microtome_compiler::ir::View;
use microtome_convert::ElementType;

use super::views::Space;
use crate::kernels::Kernel;
use crate::lower::spread;
use crate::lower::windows::Geometry;
use crate::schedule::{Arguments, Call, Place, Tensor};

/// The elements that a thread computes, where the innermost axis is a multiple of it.
const WIDTH: usize = 4;

/// A value that the kernel computes for each element.
#[derive(Clone, Copy)]
pub(super) struct Variable(usize);

impl fmt::Display for Variable {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "v{}", self.0)
    }
}

/// The steps for each element of one output.
pub(super) struct Program {
    /// Where each element goes.
    target: View,
    space: Space,
    operands: Vec<(Tensor, View)>,
    numbers: Vec<u64>,
    /// With its input, weights and bias.
    depthwise: Option<(Geometry, [Tensor; 3])>,
    statements: Vec<String>,
}

impl Program {
    pub(super) fn new(target: View) -> Self {
        Self {
            space: Space::of(&target),
            target,
            operands: Vec::new(),
            numbers: Vec::new(),
            depthwise: None,
            statements: Vec::new(),
        }
    }

    /// `expression`, which is C++.
    pub(super) fn compute(&mut self, element_type: ElementType, expression: &str) -> Variable {
        let (name, variable) = (type_name(element_type), Variable(self.statements.len()));
        self.statements
            .push(format!("const {name} {variable} = {expression};"));
        variable
    }

    pub(super) fn convert(&mut self, to: ElementType, value: impl fmt::Display) -> Variable {
        self.compute(to, &format!("convert<{}>({value})", type_name(to)))
    }

    /// The elements of `tensor` that `view` walks, unless its axes cut across those of the others.
    pub(super) fn read(&mut self, tensor: Tensor, view: View, to: ElementType) -> Option<Variable> {
        if !self.space.admit(&view) {
            return None;
        }
        let operand = (tensor, view);
        let known = self.operands.iter().position(|it| *it == operand);
        let index = known.unwrap_or_else(|| {
            self.operands.push(operand);
            self.operands.len() - 1
        });
        Some(self.convert(to, format_args!("x{index}.at[at]")))
    }

    /// A constant of one element.
    pub(super) fn number(&mut self, element_type: ElementType, bytes: &[u8]) -> Variable {
        let mut word = [0; size_of::<u64>()];
        word[..bytes.len()].copy_from_slice(bytes);
        let (name, index) = (type_name(element_type), self.numbers.len());
        self.numbers.push(u64::from_le_bytes(word));
        self.compute(element_type, &format!("reinterpret<{name}>(p.n{index})"))
    }

    /// The output of a depthwise convolution, which must lie as the target does.
    pub(super) fn depthwise(&mut self, geometry: Geometry, tensors: [Tensor; 3]) -> Variable {
        self.depthwise = Some((geometry, tensors));
        self.compute(ElementType::F32, "sums.at[at]")
    }

    /// Roughly the operations for each element.
    pub(super) fn steps(&self) -> usize {
        let taps = self.depthwise.map_or(0, |(geometry, _)| geometry.taps());
        self.statements.len() + 2 * taps
    }

    /// The source and the call of the kernel that writes `result` to `output`.
    pub(super) fn finish(mut self, result: Variable, output: Tensor) -> (String, Call) {
        let stored = self.convert(output.element_type, result);
        let views: Vec<_> = self.operands.iter().map(|(_, view)| view).collect();
        let axes = self.space.axes(&self.target, &views);
        let channels = self.depthwise.map_or(0, |it| it.0.output_channels);
        let width = match axes[0].0.is_multiple_of(WIDTH) && channels.is_multiple_of(WIDTH) {
            true => WIDTH,
            false => 1,
        };

        let rank = axes.len();
        let (mut fields, mut loads) = (Vec::new(), Vec::new());
        let mut arguments = Arguments::default()
            .address(Place::Faults)
            .tensors([output]);
        arguments = (axes.iter()).fold(arguments, |it, axis| it.divisor(axis.0));

        for (index, (tensor, view)) in self.operands.iter().enumerate() {
            let strides: Vec<_> = axes.iter().map(|(_, strides)| strides[index]).collect();
            let (name, access) = (
                type_name(tensor.element_type),
                access(*tensor, view, &strides, width),
            );
            fields.push(format!("Operand<{rank}> x{index};"));
            loads.push(format!(
                "const auto x{index} = load<{name}, {width}, {access}>(p.x{index}, position);"
            ));

            let narrow = |&stride: &isize| i32::try_from(stride).expect("no tensor is that long");
            arguments = arguments.tensors([*tensor]).counts([view.offset]);
            arguments = strides.iter().map(narrow).fold(arguments, Arguments::value);
        }
        for (index, &number) in self.numbers.iter().enumerate() {
            fields.push(format!("u64 n{index};"));
            arguments = arguments.value(number);
        }
        if let Some((geometry, tensors)) = self.depthwise {
            let ([_, down, across], name) = (geometry.axes, type_name(tensors[0].element_type));
            fields.push("Depthwise layer;".to_owned());
            loads.push(format!(
                "const auto sums = depthwise<{name}, {width}, {}, {}>(p.layer, element);",
                down.kernel, across.kernel
            ));

            arguments = arguments.tensors(tensors).divisor(channels);
            for axis in [down, across] {
                arguments = (arguments.divisor(axis.output)).counts([
                    axis.input,
                    axis.stride,
                    axis.dilation,
                    axis.pad_before,
                ]);
            }
        }

        let (fields, loads) = (fields.join("\n    "), loads.join("\n    "));
        let (name, statements) = (
            type_name(output.element_type),
            self.statements.join("\n        "),
        );
        let position = match self.operands.is_empty() {
            true => String::new(),
            false => format!("const Position<{rank}> position(p.space, element);"),
        };
        let source = format!(
            "struct Parameters {{
    Space<{rank}> space;
    {fields}
}};

__device__ inline void run(const Parameters& p) {{
    const unsigned element = thread_in_row() * {width};
    {position}
    await_previous_kernel();
    if (element >= p.space.output.row_elements) return;

    {loads}
    Pack<{name}, {width}> y;
#pragma unroll
    for (int at = 0; at < {width}; at++) {{
        {statements}
        y.at[at] = {stored};
    }}
    *reinterpret_cast<decltype(y)*>(p.space.output.row<{name}>() + element) = y;
}}
"
        );
        let threads = output.row_elements / width;
        (source, spread(Kernel::Generated, arguments, threads, 1))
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
pub(super) fn type_name(element_type: ElementType) -> &'static str {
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
