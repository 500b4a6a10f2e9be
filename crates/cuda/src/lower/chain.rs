//! Elementwise nodes, copies and casts, which are all chains to `elementwise.cu`.

use microtome_compiler::ir::{
    Binary, Bits, Comparison, Function, MAX_RANK, Node, Op, Unary, ValueId, View, dense_strides,
};
use microtome_convert::ElementType;

use super::patterns::{Finder, Match};
use super::strides::{Strided, broadcast, merge_axes};
use super::tensors::{ChannelsLast, Form};
use super::{Lowering, spread};
use crate::Precision;
use crate::kernels::Kernel;
use crate::schedule::{Arguments, Call, Place, Tensor};

const MAX_OPERANDS: usize = 5;
const MAX_STEPS: usize = 8;

/// One node of a chain.
pub(super) struct Link<'a> {
    op: Step,
    /// The result of the link before, if there is one.
    running: ValueId,
    /// Whether `running` is the right-hand side.
    swapped: bool,
    inputs: &'a [ValueId],
    output: ValueId,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Step {
    Cast,
    Apply(Unary),
    Combine(Binary),
    Bits(Bits),
    Compare(Comparison),
    Select,
}

impl<'a> Link<'a> {
    /// `node` as a link whose running value is the first operand that `is_running`.
    fn of(node: &'a Node, is_running: impl Fn(ValueId) -> bool) -> Option<Self> {
        let op = match node.op {
            Op::Cast => Step::Cast,
            Op::Unary(function) => Step::Apply(function),
            Op::Binary(function) => Step::Combine(function),
            Op::Bits(function) => Step::Bits(function),
            Op::Compare(test) => Step::Compare(test),
            Op::Select => Step::Select,
            _ => return None,
        };
        let sides = &node.inputs[usize::from(op == Step::Select)..];
        let side = sides.iter().position(|&input| is_running(input))?;
        Some(Self {
            op,
            running: sides[side],
            swapped: side == 1,
            inputs: &node.inputs,
            output: node.output,
        })
    }

    /// The operands other than the running value, in the order in which the kernel takes them.
    fn operands(&self) -> Vec<ValueId> {
        let other = usize::from(!self.swapped);
        match self.op {
            Step::Cast | Step::Apply(_) => vec![],
            Step::Combine(_) | Step::Bits(_) | Step::Compare(_) => vec![self.inputs[other]],
            Step::Select => vec![self.inputs[0], self.inputs[1 + other]],
        }
    }
}

impl<'a> Finder<'a> {
    pub(super) fn chain(&self, head: &'a Node) -> Match<'a, Vec<Link<'a>>> {
        let (mut links, mut nodes) = (vec![Link::of(head, |_| true)?], vec![head]);
        let mut operands = 1 + links[0].operands().len();
        let computed = computed_type(self.graph, &links[0]);

        // A result of another type is converted as it is stored, so it ends the chain.
        while let Some(&Link { output, op, .. }) = links.last()
            && self.graph.tensor_type(output).element_type == computed
            && (op != Step::Cast || links.len() == 1)
            && links.len() < MAX_STEPS
            && let Some(node) = self.next(output)
            && let Some(link) = Link::of(node, |input| self.same(input, output))
            && operands + link.operands().len() <= MAX_OPERANDS
        {
            operands += link.operands().len();
            links.push(link);
            nodes.push(node);
        }
        Some((links, nodes))
    }
}

/// The type in which a chain that starts with `head` computes. Loading converts to it.
fn computed_type(graph: &microtome_compiler::Graph, head: &Link) -> ElementType {
    match graph.tensor_type(head.output).element_type {
        float @ (ElementType::F32 | ElementType::F64) => float,
        _ => graph.tensor_type(head.running).element_type,
    }
}

impl Lowering<'_> {
    pub(super) fn chain(&mut self, links: &[Link]) {
        let (head, output) = (&links[0], links[links.len() - 1].output);
        let others = links.iter().flat_map(Link::operands);
        let inputs: Vec<_> = [head.running].into_iter().chain(others).collect();
        let steps = links.iter().filter(|link| link.op != Step::Cast);
        let steps: Vec<_> = steps.map(|link| (link.op, link.swapped)).collect();

        // A norm's square passes the range of `float16` from an element of 256 on.
        let outgrows_half = |link: &Link| match (link.op, link.inputs) {
            (Step::Combine(Binary::Mul), &[a, b]) => self.graph.storage(a) == self.graph.storage(b),
            (step, _) => matches!(step, Step::Apply(Unary::Exp) | Step::Combine(Binary::Pow)),
        };
        let stored = match links.iter().any(outgrows_half) {
            true => self.graph.tensor_type(output).element_type,
            false => self.result_type(output, &inputs),
        };

        // Between `float16` and a `float32` that is stored as one, a cast has nothing to do.
        let source = self.form(head.running);
        let is_unchanged = steps.is_empty() && source.tensor.element_type == stored;
        if is_unchanged && stored == ElementType::F16 && self.precision == Precision::F16 {
            return self.bind(output, source);
        }

        // Walking in the order of a convolution's result spares converting it, twice.
        let mut shape = self.shape(output).to_vec();
        let order = ChannelsLast::of(&shape)
            .filter(|&order| inputs.iter().any(|&it| self.form(it).order == Some(order)));
        let mut operands: Vec<_> = inputs
            .iter()
            .map(|&it| self.operand(it, shape.len()))
            .collect();
        if order.is_some() {
            shape[1..].rotate_left(1);
            for operand in &mut operands {
                operand.strides[1..].rotate_left(1);
            }
        }

        let computed = computed_type(self.graph, head);
        let call = |tensor| {
            let target = Strided::new(tensor, &dense_strides(&shape));
            chain_call(computed, &shape, target, operands.clone(), &steps)
        };

        // Exporters compute an attention mask anew in every layer.
        let elements = self.elements(output);
        let signature = call(Tensor {
            element_type: stored,
            ..Tensor::ABSENT
        });
        let known = self.known_chains.get(&signature).copied();
        let tensor = known.unwrap_or_else(|| {
            let tensor = self.buffer(stored, elements);
            let names: Vec<_> = links.iter().map(|link| link.op.name()).collect();
            self.launch(names.join(" + "), call(tensor), elements * links.len());
            self.known_chains.insert(signature, tensor);
            tensor
        });
        self.bind(output, Form { tensor, order });
    }

    /// `value`, broadcast to `rank` axes.
    fn operand(&mut self, value: ValueId, rank: usize) -> Strided {
        let (shape, form) = (self.shape(value), self.form(value));
        let (tensor, strides) = if form.order.is_some() && form.order == ChannelsLast::of(shape) {
            let mut stored = shape.to_vec();
            stored[1..].rotate_left(1);
            let mut strides = dense_strides(&stored);
            strides[1..].rotate_right(1);
            (form.tensor, strides)
        } else {
            (self.plain_as_stored(value), dense_strides(shape))
        };
        Strided::new(tensor, &broadcast(shape, &strides, rank))
    }

    pub(super) fn move_elements(
        &mut self,
        label: &str,
        shape: &[usize],
        from: Strided,
        to: Strided,
    ) {
        let call = chain_call(from.tensor.element_type, shape, to, vec![from], &[]);
        self.launch(label, call, shape.iter().product());
    }

    pub(super) fn apply_in_place(&mut self, function: Unary, tensor: Tensor) {
        let (whole, shape) = (Strided::new(tensor, &[1]), [tensor.row_elements]);
        let steps = [(Step::Apply(function), false)];
        let call = chain_call(
            tensor.element_type,
            &shape,
            whole.clone(),
            vec![whole],
            &steps,
        );
        self.launch(name_of(function), call, tensor.row_elements);
    }

    pub(super) fn rare_function(&mut self, node: &Node, function: Function) {
        let Form { tensor, order } = self.form(node.inputs[0]);
        let output = self.define(
            node.output,
            self.graph.tensor_type(node.output).element_type,
            order,
        );
        let arguments = Arguments::default()
            .tensors([tensor, output])
            .counts([function as usize]);
        let call = spread(Kernel::RareFunction, arguments, output.row_elements, 1);
        self.launch(name_of(function), call, 4 * output.row_elements);
    }

    pub(super) fn reinterpret(&mut self, node: &Node) {
        let [from, to] =
            [node.inputs[0], node.output].map(|it| self.graph.tensor_type(it).element_type);
        let element_type = match from.size() {
            1 => ElementType::U8,
            2 => ElementType::U16,
            4 => ElementType::I32,
            _ => ElementType::I64,
        };
        let [source, target] = [
            self.plain(node.inputs[0], from),
            self.define(node.output, to, None),
        ]
        .map(|tensor| {
            Strided::new(
                Tensor {
                    element_type,
                    ..tensor
                },
                &[1],
            )
        });
        self.move_elements("bit cast", &[self.elements(node.output)], source, target);
    }

    pub(super) fn copy(&mut self, node: &Node, view: &View) {
        let tensor = self.plain_as_stored(node.inputs[0]);
        let target = self.define(node.output, tensor.element_type, None);
        if self.elements(node.output) > 0 {
            let source = Strided {
                tensor,
                offset: view.offset,
                strides: view.strides.clone(),
            };
            let target = Strided::new(target, &dense_strides(&view.shape));
            self.move_elements("copy", &view.shape, source, target);
        }
    }

    pub(super) fn concat(&mut self, node: &Node, axis: usize) {
        let element_type = self.result_type(node.output, &node.inputs);
        let strides = dense_strides(self.shape(node.output));
        let mut target = Strided::new(self.define(node.output, element_type, None), &strides);

        for &input in &node.inputs {
            let (shape, source) = (self.shape(input), self.operand(input, strides.len()));
            self.move_elements("concat", shape, source, target.clone());
            target.offset += shape[axis] * strides[axis];
        }
    }
}

fn chain_call(
    computed: ElementType,
    shape: &[usize],
    target: Strided,
    mut operands: Vec<Strided>,
    steps: &[(Step, bool)],
) -> Call {
    operands.insert(0, target);
    let shape = merge_axes(shape, &mut operands);
    operands.resize(1 + MAX_OPERANDS, Strided::new(Tensor::ABSENT, &[]));

    let mut arguments = Arguments::default().address(Place::Faults);
    for operand in &operands {
        #[allow(clippy::cast_possible_truncation, reason = "no tensor is that long")]
        let stride = |axis| {
            operand
                .strides
                .get(axis)
                .map_or(0, |&stride: &isize| stride as i32)
        };
        arguments = (arguments.tensors([operand.tensor]).counts([operand.offset]))
            .value::<[i32; MAX_RANK]>(std::array::from_fn(stride))
            .end_struct();
    }

    let elements = shape.iter().product();
    arguments = arguments
        .counts([elements, shape.len()])
        .counts((0..MAX_RANK).map(|axis| shape.get(axis).copied().unwrap_or(1)))
        .counts([steps.len()]);
    for position in 0..MAX_STEPS {
        let (step, swapped) = steps.get(position).copied().unwrap_or((Step::Cast, false));
        arguments = arguments
            .counts([step.code(), swapped.into()])
            .function(match step {
                Step::Apply(function) => Some(function),
                _ => None,
            });
    }

    let kernel = match computed {
        ElementType::F32 | ElementType::F16 | ElementType::Bf16 => Kernel::ChainF32,
        ElementType::F64 => Kernel::ChainF64,
        ElementType::U64 => Kernel::ChainU64,
        ElementType::I64 | ElementType::U32 => Kernel::ChainI64,
        _ => Kernel::ChainI32,
    };
    spread(kernel, arguments, elements, 1)
}

impl Step {
    /// `StepKind` in `elementwise.cu`.
    fn code(self) -> usize {
        match self {
            Self::Cast | Self::Apply(_) => 0,
            Self::Combine(Binary::Add) => 1,
            Self::Combine(Binary::Sub) => 2,
            Self::Combine(Binary::Mul) => 3,
            Self::Combine(Binary::Div) => 4,
            Self::Combine(Binary::Rem) => 5,
            Self::Combine(Binary::Pow) => 6,
            Self::Combine(Binary::Min) => 7,
            Self::Combine(Binary::Max) => 8,
            Self::Compare(Comparison::Equal) => 9,
            Self::Compare(Comparison::Less) => 10,
            Self::Compare(Comparison::LessOrEqual) => 11,
            Self::Select => 12,
            Self::Bits(function) => 13 + function as usize,
        }
    }

    fn name(self) -> String {
        match self {
            Self::Apply(function) => name_of(function),
            Self::Combine(function) => name_of(function),
            Self::Bits(function) => name_of(function),
            Self::Compare(test) => name_of(test),
            Self::Cast | Self::Select => name_of(self),
        }
    }
}

/// The name of an enum's variant, for a label.
pub(super) fn name_of(variant: impl std::fmt::Debug) -> String {
    let text = format!("{variant:?}").to_lowercase();
    text.chars().take_while(char::is_ascii_alphabetic).collect()
}

impl Arguments {
    /// `Function` in `functions.cuh`.
    pub(super) fn function(self, function: Option<Unary>) -> Self {
        let plain = |code| (code, [0.0; 2]);
        let (code, parameters) = function.map_or(plain(0), |function| match function {
            Unary::Abs => plain(1),
            Unary::Neg => plain(2),
            Unary::Sign => plain(3),
            Unary::Floor => plain(4),
            Unary::Ceil => plain(5),
            Unary::Round => plain(6),
            Unary::Sqrt => plain(7),
            Unary::Exp => plain(8),
            Unary::Log => plain(9),
            Unary::Sin => plain(10),
            Unary::Cos => plain(11),
            Unary::Erf => plain(12),
            Unary::Tanh => plain(13),
            Unary::Sigmoid => plain(14),
            Unary::Relu => plain(15),
            Unary::Clip { min, max } => (16, [min, max]),
            Unary::LeakyRelu { alpha } => (17, [alpha, 0.0]),
            Unary::Elu { alpha } => (18, [alpha, 0.0]),
            Unary::HardSigmoid { alpha, beta } => (19, [alpha, beta]),
            Unary::Softplus => plain(20),
            Unary::Gelu => plain(21),
        });
        self.counts([code]).value::<[f32; 2]>(parameters)
    }
}
