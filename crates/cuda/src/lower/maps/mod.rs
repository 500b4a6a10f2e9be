//! The compiler's groups of maps, each as one generated kernel with the head that it finishes.
//!
//! A thread computes a few neighbouring elements of the output, and reads each operand where it
//! lies. So transposes, slices, broadcasts and changes of type or order on the way are no launches.

mod bundles;
mod functions;
mod program;

use std::collections::HashMap;

use microtome_compiler::group::Kernels;
use microtome_compiler::ir::{Binary, Constant, Node, Op, Scales, Unary, ValueId, View};
use microtome_convert::ElementType::{self, F16, F32};

pub(super) use self::functions::name_of;
use self::functions::{is_map, label};
pub(super) use self::program::{ANY_ORDER, Epilogue, Program, Variable, type_name};
use super::heads::{Head, Start};
use super::patterns::Finder;
use super::tensors::{ChannelsLast, Read};
use super::views::{stored, suits, walk};
use super::{Lowering, Result, spread};
use crate::Precision;
use crate::kernels::Kernel;
use crate::schedule::{Call, Launch, Tensor};
use crate::variants::Family;

/// The nodes of a [`microtome_compiler::group::Group`].
pub(super) struct Maps<'a> {
    pub head: Option<&'a Node>,
    pub moves: Vec<&'a Node>,
    pub maps: Vec<&'a Node>,
}

impl Kernels for Finder<'_> {
    /// With so many, the arguments still fit in the 4 KiB that every card takes.
    const MAX_MAPS: usize = 20;

    fn fuses(&self, node: &Node) -> bool {
        self.is_free(node) && (is_map(&node.op) || matches!(node.op, Op::Copy(_)))
    }

    fn has_epilogue(&self, node: &Node) -> bool {
        self.is_free(node) && self.head_kind(node).is_some()
    }
}

impl Lowering<'_> {
    pub(super) fn maps(&mut self, group: &Maps) -> Result {
        group.moves.iter().for_each(|copy| self.copy(copy));
        let nodes = || group.head.into_iter().chain(group.maps.iter().copied());
        let last = nodes().last().expect("a group has a node");
        let (output, elements) = (last.output, self.elements(last.output));
        if elements == 0 {
            self.define(output, self.declared(output), None);
            return Ok(());
        }
        if self.is_free_cast(group) {
            let (tensor, view) = self.whole(last.inputs[0]);
            self.bind_view(output, tensor, view);
            return Ok(());
        }

        let reads = Vec::from_iter(group.maps.iter().map(|node| self.reads(group, node)));
        let outside: Vec<_> = reads.iter().flatten().flatten().collect();
        let mut variables = HashMap::new();
        let (mut program, order, head) = match group.head {
            Some(node) => {
                let start = self.start(node)?;
                variables.insert(node.output, start.result);
                (start.program, start.order, start.head)
            }
            None => {
                let order = self.order_for(&outside, output);
                (Program::new(stored(order, elements)), order, Head::None)
            }
        };

        for (node, reads) in group.maps.iter().zip(&reads) {
            let mut inputs = Vec::new();
            for (&input, read) in node.inputs.iter().zip(reads) {
                inputs.push(match read {
                    Some(read) => self.read(&mut program, read),
                    None => variables[&self.graph.storage(input)],
                });
            }
            variables.insert(node.output, self.step(&mut program, node, inputs));
        }

        let element_type = self.type_for(group, &outside, output);
        let target = self.place(output, element_type, order, &mut program);
        let names: Vec<_> = nodes().map(|node| label(&node.op)).collect();
        let start = Start {
            program,
            result: variables[&output],
            order,
            head,
        };
        self.finish(&names.join(" + "), start, target, Some(group));
        Ok(())
    }

    /// Whether the group only widens `float16`, which at that precision stays as it is stored.
    fn is_free_cast(&self, group: &Maps) -> bool {
        matches!((group.head, &group.maps[..]), (None, [node]) if matches!(node.op, Op::Cast)
            && [node.inputs[0], node.output].map(|it| self.declared(it)) == [F16, F32]
            && self.precision == Precision::F16)
    }

    /// Each input of the map `node`, or `None` for one that the group's kernel computes.
    fn reads(&self, group: &Maps, node: &Node) -> Vec<Option<Read>> {
        let read = |&value: &ValueId| {
            let mut inner = group.head.iter().chain(&group.maps);
            let is_inner = inner.any(|it| it.output == self.graph.storage(value));
            (!is_inner).then(|| self.broadcast(value, self.shape(node.output)))
        };
        node.inputs.iter().map(read).collect()
    }

    /// The order in which to store `output`: as its readers want it, or else as an operand lies.
    fn order_for(&mut self, reads: &[&Read], output: ValueId) -> Option<ChannelsLast> {
        self.demand(output).order.unwrap_or_else(|| {
            let order = ChannelsLast::of(self.shape(output))?;
            let mut located = reads.iter().filter_map(|read| self.locate(read));
            located
                .any(|(_, view)| suits(&view, order))
                .then_some(order)
        })
    }

    /// The type in which to store `output`.
    fn type_for(&mut self, group: &Maps, reads: &[&Read], output: ValueId) -> ElementType {
        // A norm's square passes the range of `float16` from an element of 256 on.
        let outgrows_half = |node: &&Node| match (&node.op, &node.inputs[..]) {
            (Op::Binary(Binary::Mul), &[a, b]) => self.graph.storage(a) == self.graph.storage(b),
            (op, _) => matches!(op, Op::Unary(Unary::Exp) | Op::Binary(Binary::Pow)),
        };
        let (demand, declared) = (self.demand(output), self.declared(output));
        if demand.is_half {
            return F16;
        }
        if demand.is_output || declared != F32 || group.maps.iter().any(outgrows_half) {
            return declared;
        }

        let mut sources = Vec::from_iter(reads.iter().map(|it| it.value));
        let is_half = match group.head {
            // Integer layers compute as they do at `f32`.
            Some(Node {
                op: Op::QuantizedDense(_) | Op::QuantizedConvolution { .. },
                ..
            }) => false,
            Some(head) if matches!(head.op, Op::Pool(_) | Op::Softmax { .. }) => {
                sources.push(head.inputs[0]);
                self.stays_half(&sources)
            }
            Some(_) => self.all_fit_half(&sources),
            None => self.stays_half(&sources),
        };
        if is_half { F16 } else { F32 }
    }

    /// Has `program` load what `read` visits, and returns the operand's number.
    pub(super) fn load(&mut self, program: &mut Program, read: &Read) -> usize {
        let located = self.locate(read).filter(|(_, view)| program.admit(view));
        let (tensor, view) = located.unwrap_or_else(|| {
            let source = self.plain_as_stored(read.value);
            self.admitted(program, source, read.view.clone())
        });
        program.load(tensor, view)
    }

    /// The walk `view` over `tensor`, or else over a copy that any program can follow.
    fn admitted(&mut self, program: &mut Program, tensor: Tensor, view: View) -> (Tensor, View) {
        if program.admit(&view) {
            return (tensor, view);
        }
        let copy = self.gather_view(tensor, view);
        (copy, stored(None, copy.row_elements))
    }

    pub(super) fn read(&mut self, program: &mut Program, read: &Read) -> Variable {
        let declared = self.declared(read.value);
        if let Some(constant) = self.graph.constant(read.value)
            && self.elements(read.value) == 1
        {
            return program.number(declared, constant.bytes());
        }
        let operand = self.load(program, read);
        program.operand(operand, declared)
    }

    /// The elements of `tensor` that `view` walks, as the type `to`.
    pub(super) fn read_view(
        &mut self,
        program: &mut Program,
        (tensor, view): (Tensor, View),
        to: ElementType,
    ) -> Variable {
        let (tensor, view) = self.admitted(program, tensor, view);
        let operand = program.load(tensor, view);
        program.operand(operand, to)
    }

    /// What `node` makes of its `inputs`.
    fn step(&mut self, program: &mut Program, node: &Node, mut inputs: Vec<Variable>) -> Variable {
        if let Op::Quantize(scales) | Op::Dequantize(scales) = &node.op {
            for constant in [&scales.scales, &scales.zero_points] {
                inputs.push(self.by_slice(program, node, scales, constant));
            }
        }
        let declared = self.declared(node.output);
        program.apply(&node.op, &inputs, declared, self.precision)
    }

    /// The entry of `constant` for each element's slice.
    fn by_slice(
        &mut self,
        program: &mut Program,
        node: &Node,
        scales: &Scales,
        constant: &Constant,
    ) -> Variable {
        let element_type = constant.tensor_type().element_type;
        let Some(axis) = scales.axis else {
            return program.number(element_type, constant.bytes());
        };
        let around = self.graph.tensor_type(node.output).around(axis);
        let source = (self.constant(constant), walk(&around, &[0, 1, 0]));
        self.read_view(program, source, element_type)
    }

    /// What `view` visits of `source`, in a buffer of its own.
    pub(super) fn gather_view(&mut self, source: Tensor, view: View) -> Tensor {
        let copy = self.buffer(source.element_type, view.shape.iter().product());
        self.move_elements(
            "copy",
            (source, view),
            (copy, stored(None, copy.row_elements)),
        );
        copy
    }

    /// Copies the elements that one walk visits to those that another does, in that one's type.
    pub(super) fn move_elements(
        &mut self,
        label: &str,
        source: (Tensor, View),
        target: (Tensor, View),
    ) {
        if target.0.row_elements > 0 {
            let (mut program, element_type) =
                (Program::new(target.1.clone()), source.0.element_type);
            let x = self.read_view(&mut program, source, element_type);
            self.launch_maps(label, program.finish(x, target, ANY_ORDER));
        }
    }

    pub(super) fn apply_in_place(&mut self, function: Unary, tensor: Tensor) {
        let whole = (tensor, stored(None, tensor.row_elements));
        let mut program = Program::new(whole.1.clone());
        let x = self.read_view(&mut program, whole.clone(), F32);
        let y = program.apply(&Op::Unary(function), &[x], F32, self.precision);
        self.launch_maps(&name_of(function), program.finish(y, whole, ANY_ORDER));
    }

    /// Launches a kernel that has no head.
    pub(super) fn launch_maps(&mut self, label: &str, maps: Epilogue) {
        let source = kernel_source(&maps.source, &["Maps maps"], "map_elements(p.maps, block)");
        let call = spread(
            Kernel::Generated,
            maps.arguments,
            maps.elements / maps.width,
            1,
        );
        let launch = self.generate(label, source, call, maps.steps * maps.elements);
        (launch.family, launch.writes) = (Family::Maps, Some(vec![maps.target.place]));
    }

    /// Adds the launch of a generated kernel.
    pub(super) fn generate(
        &mut self,
        label: &str,
        source: String,
        call: Call,
        work: usize,
    ) -> &mut Launch {
        let source = self.intern(source);
        let launch = self.launch(label, call, work);
        launch.source = Some(source);
        launch
    }
}

/// A kernel whose parameter has these `fields`, and which makes one `call`.
pub(super) fn kernel_source(definitions: &str, fields: &[&str], call: &str) -> String {
    let fields = fields.join(";\n    ");
    format!(
        "{definitions}
struct Parameters {{
    {fields};
}};

__device__ inline void run(const Parameters& p, unsigned block) {{
    {call};
}}
"
    )
}
