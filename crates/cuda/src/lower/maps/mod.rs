//! The compiler's groups of maps and moves, each as one generated kernel.
//!
//! A thread computes a few neighbouring elements of the output, and reads each operand where it
//! lies. So transposes, slices, broadcasts and changes of type or order on the way are no launches.

mod functions;
mod program;
mod views;

use std::collections::HashMap;

use microtome_compiler::group::Kernels;
use microtome_compiler::ir::dense_strides;
use microtome_compiler::ir::{Binary, Constant, Node, Op, Scales, Unary, ValueId, View};
use microtome_convert::ElementType::{self, F16, F32};

pub(super) use self::functions::name_of;
use self::functions::{is_map, label};
use self::program::{Program, Variable};
use self::views::{compose, order_of, stored, suits, walk};
use super::patterns::Finder;
use super::strides::broadcast;
use super::sums::{Lines, Moments};
use super::tensors::{ChannelsLast, Form};
use super::{Lowering, Result};
use crate::Precision;
use crate::schedule::Tensor;

/// Of a depthwise convolution along one axis. A thread holds a line of taps in its registers.
const MAX_DEPTHWISE_TAPS: usize = 31;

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
        let is_norm = matches!(node.op, Op::Standardize { .. } | Op::RmsNorm { .. });
        self.is_free(node) && (self.is_depthwise(node) || is_norm && self.is_f32(node.output))
    }
}

impl Finder<'_> {
    /// Whether `node` is a convolution that filters each channel by itself, with few enough taps.
    pub(super) fn is_depthwise(&self, node: &Node) -> bool {
        let Op::Convolution(layer) = &node.op else {
            return false;
        };
        let channels = [node.inputs[0], node.output].map(|value| self.shape(value)[1]);
        channels == [layer.groups; 2]
            && layer.groups > 1
            && layer.windows.len() <= 2
            && (layer.windows.iter()).all(|window| window.kernel <= MAX_DEPTHWISE_TAPS)
    }
}

/// A value from outside a group, and which of its elements each element of the group's result takes.
#[derive(Clone)]
struct Read {
    value: ValueId,
    view: View,
}

impl Lowering<'_> {
    pub(super) fn maps(&mut self, group: &Maps) -> Result {
        let nodes = || group.head.into_iter().chain(group.maps.iter().copied());
        let output = nodes().last().expect("a group has a node").output;
        let (declared, elements) = (self.declared(output), self.elements(output));
        if elements == 0 {
            self.define(output, declared, None);
            return Ok(());
        }

        let reads: Vec<_> = nodes().map(|node| self.reads(group, node)).collect();
        let outside: Vec<_> = reads.iter().flatten().flatten().collect();
        if self.rebind(group, &outside, output) {
            return Ok(());
        }
        let order = self.order_for(group, &outside, output);
        let element_type = self.type_for(group, &outside, output);

        let mut program = Program::new(stored(order, elements));
        let mut variables = HashMap::new();
        for (node, reads) in nodes().zip(&reads) {
            let result = match node.op {
                Op::Convolution(_) => self.depthwise(&mut program, node)?,
                _ => {
                    let mut inputs = Vec::new();
                    for (&input, read) in node.inputs.iter().zip(reads) {
                        inputs.push(match read {
                            Some(read) => self.read(&mut program, read),
                            None => variables[&self.graph.storage(input)],
                        });
                    }
                    self.step(&mut program, node, inputs)
                }
            };
            variables.insert(node.output, result);
        }

        let names: Vec<_> = nodes().map(|node| label(&node.op)).collect();
        let tensor = self.define(output, element_type, order);
        self.generate(&names.join(" + "), program, variables[&output], tensor);
        Ok(())
    }

    fn declared(&self, value: ValueId) -> ElementType {
        self.graph.tensor_type(value).element_type
    }

    /// Each input of `node`, or `None` for one that the group's kernel computes.
    fn reads(&mut self, group: &Maps, node: &Node) -> Vec<Option<Read>> {
        let whole = self.shape(node.output);
        let read = |&value: &ValueId| {
            let writes = |node: &&&Node| node.output == self.graph.storage(value);
            if group.head.iter().chain(&group.maps).any(|it| writes(&it)) {
                return None;
            }

            let own = self.shape(value);
            let view = match &node.op {
                Op::Copy(view) => view.clone(),
                Op::Convolution(_) => stored(None, self.elements(value)),
                _ => walk(whole, &broadcast(own, &dense_strides(own), whole.len())),
            };
            let Some(&copy) = group.moves.iter().find(writes) else {
                return Some(Read { value, view });
            };
            let Op::Copy(moved) = &copy.op else {
                unreachable!("no other move fuses");
            };

            let source = copy.inputs[0];
            if let Some(view) = compose(&view, moved) {
                return Some(Read {
                    value: source,
                    view,
                });
            }
            if !self.forms.contains_key(&copy.output) {
                let tensor = self.materialize(&Read {
                    value: source,
                    view: moved.clone(),
                });
                let order = None;
                self.bind(copy.output, Form { tensor, order });
            }
            Some(Read { value, view })
        };
        node.inputs.iter().map(read).collect()
    }

    /// The tensor that holds a read's value as it was computed, and the walk over that.
    fn locate(&mut self, read: &Read) -> Option<(Tensor, View)> {
        let Form { tensor, order } = self.form(read.value);
        let view = compose(&read.view, &stored(order, self.elements(read.value)))?;
        Some((tensor, view))
    }

    /// Gives `output` its source's buffer, if that holds its elements in an order that we know.
    fn rebind(&mut self, group: &Maps, reads: &[&Read], output: ValueId) -> bool {
        let is_widening = |node: &Node| {
            matches!(node.op, Op::Cast)
                && [node.inputs[0], node.output].map(|it| self.declared(it)) == [F16, F32]
        };
        let changes_nothing = match (group.head, &group.maps[..]) {
            (Some(head), []) => matches!(head.op, Op::Copy(_)),
            (None, [cast]) => is_widening(cast) && self.precision == Precision::F16,
            _ => false,
        };
        let demand = self.demand(output);
        if changes_nothing
            && !demand.is_output
            && let Some((tensor, view)) = self.locate(reads[0])
            && let Some(order) = order_of(&view)
            && demand.order.is_none_or(|wanted| wanted == order)
            && tensor.row_elements == self.elements(output)
        {
            self.bind(output, Form { tensor, order });
            return true;
        }
        false
    }

    /// The order in which to store `output`: as its readers want it, or else as an operand lies.
    fn order_for(
        &mut self,
        group: &Maps,
        reads: &[&Read],
        output: ValueId,
    ) -> Option<ChannelsLast> {
        if let Some(head) = group.head.filter(|it| matches!(it.op, Op::Convolution(_))) {
            return ChannelsLast::of(self.shape(head.output));
        }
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
        let demand = self.demand(output);
        if demand.is_half {
            F16
        } else if demand.is_output || group.maps.iter().any(outgrows_half) {
            self.declared(output)
        } else {
            self.result_type(output, &Vec::from_iter(reads.iter().map(|it| it.value)))
        }
    }

    fn read(&mut self, program: &mut Program, read: &Read) -> Variable {
        let declared = self.declared(read.value);
        if let Some(constant) = self.graph.constant(read.value)
            && self.elements(read.value) == 1
        {
            return program.number(declared, constant.bytes());
        }

        let located = self.locate(read);
        let direct = located.and_then(|(tensor, view)| program.read(tensor, view, declared));
        direct.unwrap_or_else(|| {
            let copy = self.materialize(read);
            read_whole(program, copy, declared)
        })
    }

    /// What `read` visits, in a buffer of its own.
    fn materialize(&mut self, read: &Read) -> Tensor {
        let source = self.plain_as_stored(read.value);
        self.gather_view(source, &read.view)
    }

    fn gather_view(&mut self, source: Tensor, view: &View) -> Tensor {
        let copy = self.buffer(source.element_type, view.shape.iter().product());
        self.move_elements("copy", (source, view.clone()), (copy, None));
        copy
    }

    /// The elements of `tensor` that `view` walks.
    fn read_view(&mut self, program: &mut Program, tensor: Tensor, view: View) -> Variable {
        let direct = program.read(tensor, view.clone(), tensor.element_type);
        direct.unwrap_or_else(|| {
            let copy = self.gather_view(tensor, &view);
            read_whole(program, copy, tensor.element_type)
        })
    }

    /// What `node` makes of its `inputs`.
    fn step(&mut self, program: &mut Program, node: &Node, mut inputs: Vec<Variable>) -> Variable {
        match &node.op {
            Op::Copy(_) => return inputs[0],
            &Op::Standardize { epsilon } | &Op::RmsNorm { epsilon } => {
                return self.normalize(program, node, inputs[0], epsilon);
            }
            Op::Quantize(scales) | Op::Dequantize(scales) => {
                for constant in [&scales.scales, &scales.zero_points] {
                    inputs.push(self.by_slice(program, node, scales, constant));
                }
            }
            _ => {}
        }
        program.apply(
            &node.op,
            &inputs,
            self.declared(node.output),
            self.precision,
        )
    }

    /// The entry of `constant` for each element's slice.
    fn by_slice(
        &mut self,
        program: &mut Program,
        node: &Node,
        scales: &Scales,
        constant: &Constant,
    ) -> Variable {
        let Some(axis) = scales.axis else {
            return program.number(constant.tensor_type().element_type, constant.bytes());
        };
        let view = walk(
            &self.graph.tensor_type(node.output).around(axis),
            &[0, 1, 0],
        );
        let tensor = self.constant(constant);
        self.read_view(program, tensor, view)
    }

    /// Earlier launches find the moments of each line, which leaves only maps to do.
    fn normalize(
        &mut self,
        program: &mut Program,
        node: &Node,
        x: Variable,
        epsilon: f32,
    ) -> Variable {
        let size = self.shape(node.output).last().copied().unwrap_or(1);
        let (count, form) = (self.elements(node.output) / size, self.form(node.inputs[0]));
        let (input, lines) = match form.order {
            Some(ChannelsLast([outer, channels, pixels]))
                if size != channels * pixels
                    && size.is_multiple_of(pixels)
                    && channels.is_multiple_of(size / pixels) =>
            {
                let lines = Lines {
                    outer,
                    size: pixels,
                    groups: count / outer,
                    run: size / pixels,
                };
                (form.tensor, lines)
            }
            Some(ChannelsLast([images, ..])) if images == count => {
                (form.tensor, Lines::around([count, size, 1]))
            }
            _ => (
                self.plain_as_stored(node.inputs[0]),
                Lines::around([count, size, 1]),
            ),
        };

        let moments = Moments {
            mean: match node.op {
                Op::Standardize { .. } => self.buffer(F32, count),
                _ => Tensor::ABSENT,
            },
            factor: self.buffer(F32, count),
            divisor: size,
            epsilon,
        };
        self.sums("moments", [input, Tensor::ABSENT], lines, moments);

        let mut y = x;
        for (function, tensor) in [(Binary::Sub, moments.mean), (Binary::Mul, moments.factor)] {
            if tensor != Tensor::ABSENT {
                let moment = self.read_view(program, tensor, walk(&[count, size], &[1, 0]));
                y = program.apply(&Op::Binary(function), &[y, moment], F32, self.precision);
            }
        }
        y
    }

    fn depthwise(&mut self, program: &mut Program, node: &Node) -> Result<Variable> {
        let Op::Convolution(layer) = &node.op else {
            unreachable!("it is given only convolutions");
        };
        let geometry = self.geometry(node, &layer.windows, layer.groups)?;
        let [order, _] = self.orders(node, &layer.windows);
        let tensors = [
            self.fetch(node.inputs[0], self.layer_type(), order),
            self.depthwise_filters(&layer.weights),
            self.biases(&[(layer.bias.as_ref(), layer.groups)]),
        ];
        Ok(program.depthwise(geometry, tensors))
    }

    /// Copies `source` to `target`, which has the same elements in another type or order.
    /// One of the two orders is the plain one, or they are the same.
    pub(super) fn convert(&mut self, label: &str, source: Form, target: Form) {
        let view = stored(source.order, target.tensor.row_elements);
        self.move_elements(label, (source.tensor, view), (target.tensor, target.order));
    }

    fn move_elements(
        &mut self,
        label: &str,
        (source, view): (Tensor, View),
        (target, order): (Tensor, Option<ChannelsLast>),
    ) {
        let mut program = Program::new(stored(order, target.row_elements));
        let x = program.read(source, view, source.element_type);
        let x = x.expect("the walks are the same, or one has a single axis");
        self.generate(label, program, x, target);
    }

    pub(super) fn apply_in_place(&mut self, function: Unary, tensor: Tensor) {
        let mut program = Program::new(stored(None, tensor.row_elements));
        let x = read_whole(&mut program, tensor, F32);
        let y = program.apply(&Op::Unary(function), &[x], F32, self.precision);
        self.generate(&name_of(function), program, y, tensor);
    }

    fn generate(&mut self, label: &str, program: Program, result: Variable, output: Tensor) {
        let work = program.steps() * output.row_elements;
        let (source, call) = program.finish(result, output);
        let known = self.sources.get(&*source).cloned();
        let source = known.unwrap_or_else(|| source.into());
        self.sources.insert(source.clone());
        self.launch(label, call, work).source = Some(source);
    }
}

/// Reads a buffer that has each element of the result, in the plain order.
fn read_whole(program: &mut Program, tensor: Tensor, to: ElementType) -> Variable {
    let whole = program.read(tensor, stored(None, tensor.row_elements), to);
    whole.expect("a single axis can be split in any way")
}
