//! The IR: what the importer emits, and what a back end runs.
//!
//! A [`Graph`] describes one *row*: one run of the model. Tensors are dense and row-major. A model is
//! imported as a `Graph<Length>`, whose lengths are expressions. Binding gives them their values, and
//! yields a `Graph<usize>`. Of that, a back end may rely on these promises without checking them:
//!
//! - Nodes are in an order in which they can run. Each writes one value, and each is needed.
//! - Types and shapes agree with what each [`Op`] documents, and no rank exceeds [`MAX_RANK`].
//! - Constants are folded: every node has an input that is not constant, so the input of a
//!   one-input node is never constant. Any *other* input may be. In a [segment](crate::segment), an
//!   [`Op::Copy`] may also take one piece of a constant.
//! - No node is an [`Op::View`], an [`Op::Lengths`] or an [`Op::Iota`].
//! - No value has an 8-bit float type: such an input or output is `U8`.
//! - No node touches a tensor without elements, though a graph's input may be one.
//! - Every output of the graph has a [`Graph::storage`] of its own, which a node writes. To keep
//!   this promise, an [`Op::Copy`] that writes an output is exempt from the two above.

mod attention;
mod axes;
mod condition;
mod constant;
mod contents;
mod forest;
mod layers;
mod length;
mod lines;
mod op;
mod prune;
mod resize;
mod sampling;
mod tensor;

use std::fmt;
use std::sync::Arc;

use microtome_convert::ElementType;
pub use microtome_onnx::tensor::MAX_ELEMENTS;

pub use attention::{Attention, NanGuard, ScoreEdit};
pub(crate) use condition::Condition;
pub use constant::{Constant, ConstantId};
pub(crate) use contents::Contents;
pub use forest::{Aggregate, Branch, Child, Forest, Test, Tree};
pub use layers::{
    BlockWeights, Cell, Convolution, Dense, Pool, PoolKind, QuantizedOutput, QuantizedWeights,
    Recurrent, Scales, Window,
};
pub use length::{Length, Real, RealBinary, RealUnary, Symbol};
pub use lines::{Accumulation, Fourier, FourierLine, Scan};
pub use op::{Binary, Bits, Comparison, Function, Op, Reduction, Strides, Unary, View};
pub use resize::{Coordinates, Resize, Rounding, Stretch};
pub use sampling::{BoxSide, Filter, GridSample, Padding, RoiAlign};
pub(crate) use tensor::{Datum, Label, Tensor, TensorKind};

use crate::error::{Result, ensure, quoted};
use crate::{Budget, Charge};

/// The most axes that a tensor or a [`View`] has.
pub const MAX_RANK: usize = 8;

/// The element type and shape of a tensor.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TensorType<L = usize> {
    /// The type of each element.
    pub element_type: ElementType,
    /// The length of each axis; empty for a scalar.
    pub shape: Vec<L>,
}

impl TensorType<Length> {
    /// The number of elements.
    pub fn count(&self) -> Length {
        self.shape.iter().product()
    }

    /// The same type with plain numbers, if all its lengths are fixed.
    pub fn fixed(&self) -> Option<TensorType> {
        let shape: Option<Vec<_>> = self.shape.iter().map(Length::fixed).collect();
        Some(TensorType::new(self.element_type, shape?))
    }

    /// What it is at these values of the symbols.
    pub(crate) fn evaluate(&self, symbols: &[Option<i64>]) -> Result<TensorType> {
        let evaluate = |length: &Length| {
            let value = length.evaluate(symbols).map(usize::try_from);
            value.and_then(Result::ok).unwrap_or(usize::MAX)
        };
        TensorType::checked(self.element_type, self.shape.iter().map(evaluate).collect())
    }
}

impl From<&TensorType> for TensorType<Length> {
    fn from(fixed: &TensorType) -> Self {
        Self {
            element_type: fixed.element_type,
            shape: fixed.shape.iter().copied().map(Length::from).collect(),
        }
    }
}

impl TensorType {
    /// A tensor of `element_type` and `shape`.
    pub fn new(element_type: ElementType, shape: impl Into<Vec<usize>>) -> Self {
        Self {
            element_type,
            shape: shape.into(),
        }
    }

    /// As [`Self::new`], for a shape that comes from outside.
    pub fn checked(element_type: ElementType, shape: Vec<usize>) -> Result<Self> {
        let rank = shape.len();
        ensure!(
            rank <= MAX_RANK,
            Unsupported,
            "a tensor has {rank} axes, and at most {MAX_RANK} are supported"
        );
        // Empty axes count as 1, so that the product of any of the axes is bounded too.
        let bound = shape
            .iter()
            .fold(1, |product, &length| length.max(1).saturating_mul(product));
        ensure!(
            bound <= MAX_ELEMENTS,
            InvalidShape,
            "a tensor of shape {shape:?} is too large: it may have {MAX_ELEMENTS} elements"
        );
        Ok(Self::new(element_type, shape))
    }

    /// The number of elements.
    pub fn elements(&self) -> usize {
        self.shape.iter().product()
    }

    /// The size in bytes.
    pub fn bytes(&self) -> usize {
        self.elements() * self.element_type.size()
    }

    /// The number of elements before, along and after `axis`.
    pub fn around(&self, axis: usize) -> [usize; 3] {
        [
            self.shape[..axis].iter().product(),
            self.shape[axis],
            self.shape[axis + 1..].iter().product(),
        ]
    }
}

/// Prints as `float32[1, 32]`.
impl<L: fmt::Debug> fmt::Display for TensorType<L> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}{:?}", self.element_type, self.shape)
    }
}

/// A position in [`Graph::values`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ValueId(pub usize);

/// A tensor: an input of the graph, a constant, or the output of a node.
#[derive(Clone, Debug)]
pub struct Value<L = usize> {
    /// Its element type and shape.
    pub tensor_type: TensorType<L>,
    /// Its elements, if they are the same in every run.
    pub constant: Option<Constant>,
    /// The value that owns its bytes: itself, unless it is the output of an [`Op::Reshape`].
    pub(crate) storage: ValueId,
}

/// One operation.
#[derive(Clone, Debug)]
pub struct Node {
    /// What it computes.
    pub op: Op,
    /// What it reads, in the order that [`Op`] documents.
    pub inputs: Vec<ValueId>,
    /// What it writes.
    pub output: ValueId,
    /// The nodes of the file whose work, or a part of it, it does. Empty if only a pass needed it.
    pub origins: Vec<Origin>,
}

/// A node of the model's file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin {
    /// Its place in the order of running, which tells nodes of one name apart.
    pub position: usize,
    /// Its name or, failing that, its first output's.
    pub name: Arc<str>,
    /// Its ONNX operator.
    pub operator: &'static str,
}

/// Prints as `Conv node "stem"`.
impl fmt::Display for Origin {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} node {}", self.operator, quoted(&*self.name))
    }
}

/// A model, or one stage of it.
#[derive(Debug)]
pub struct Graph<L = usize> {
    pub(crate) values: Vec<Value<L>>,
    pub(crate) nodes: Vec<Node>,
    pub(crate) inputs: Vec<ValueId>,
    pub(crate) outputs: Vec<ValueId>,
    pub(crate) charge: Charge,
    /// How many more values `charge` has paid for.
    prepaid: usize,
}

impl<L: Clone> Graph<L> {
    /// A value and its node, with their shapes, in vectors that double and are compacted once.
    const VALUE_BYTES: usize =
        3 * (size_of::<Value>() + size_of::<Node>() + size_of::<Origin>()) + 256;

    pub(crate) fn new(budget: &Budget) -> Result<Self> {
        Ok(Self {
            values: Vec::new(),
            nodes: Vec::new(),
            inputs: Vec::new(),
            outputs: Vec::new(),
            charge: budget.charge(0, "the graph")?,
            prepaid: 0,
        })
    }

    /// Makes room, and pays, for `values` more values and their nodes at once.
    pub(crate) fn reserve(&mut self, values: usize) -> Result<()> {
        self.charge.grow(values * Self::VALUE_BYTES, "the graph")?;
        self.prepaid += values;
        self.values.reserve(values);
        self.nodes.reserve(values);
        Ok(())
    }

    /// Adds a value that no node writes.
    pub(crate) fn add_value(
        &mut self,
        tensor_type: TensorType<L>,
        constant: Option<Constant>,
    ) -> Result<ValueId> {
        if self.prepaid == 0 {
            self.reserve(1)?;
        }
        self.prepaid -= 1;
        let storage = ValueId(self.values.len());
        self.values.push(Value {
            tensor_type,
            constant,
            storage,
        });
        Ok(storage)
    }

    pub(crate) fn add_input(&mut self, tensor_type: TensorType<L>) -> Result<ValueId> {
        let value = self.add_value(tensor_type, None)?;
        self.inputs.push(value);
        Ok(value)
    }

    /// Adds a node, whatever its inputs are.
    pub(crate) fn add_node(
        &mut self,
        op: Op,
        inputs: Vec<ValueId>,
        tensor_type: TensorType<L>,
        origins: Vec<Origin>,
    ) -> Result<ValueId> {
        // A value's charge covers the few inputs of all but a join.
        if inputs.len() > MAX_RANK {
            self.charge.grow(size_of_val(&inputs[..]), "the graph")?;
        }
        let output = self.add_value(tensor_type, None)?;
        if let Op::Reshape = op {
            self.values[output.0].storage = self.storage(inputs[0]);
        }
        self.nodes.push(Node {
            op,
            inputs,
            output,
            origins,
        });
        Ok(output)
    }

    /// The node that writes `value`. It relies on nodes being in the order of their outputs.
    pub(crate) fn producer(&self, value: ValueId) -> Option<&Node> {
        let index = self.nodes.binary_search_by_key(&value, |node| node.output);
        index.ok().map(|index| &self.nodes[index])
    }

    /// Every value, indexed by [`ValueId`].
    pub fn values(&self) -> &[Value<L>] {
        &self.values
    }

    /// The nodes, in the order in which they run.
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// The model's inputs, in order.
    pub fn inputs(&self) -> &[ValueId] {
        &self.inputs
    }

    /// The model's outputs, in order.
    pub fn outputs(&self) -> &[ValueId] {
        &self.outputs
    }

    /// The type of each input.
    pub fn input_types(&self) -> Vec<TensorType<L>> {
        self.types_of(&self.inputs)
    }

    /// The type of each output.
    pub fn output_types(&self) -> Vec<TensorType<L>> {
        self.types_of(&self.outputs)
    }

    /// The type of `value`.
    pub fn tensor_type(&self, value: ValueId) -> &TensorType<L> {
        &self.values[value.0].tensor_type
    }

    /// The elements of `value`, if it is a constant.
    pub fn constant(&self, value: ValueId) -> Option<&Constant> {
        self.values[value.0].constant.as_ref()
    }

    /// The value whose bytes `value` names: itself, or the source of a chain of reshapes.
    pub fn storage(&self, value: ValueId) -> ValueId {
        self.values[value.0].storage
    }

    /// How often each value is read, by nodes and as an output of the graph, indexed by [`ValueId`].
    pub fn use_counts(&self) -> Vec<usize> {
        let mut counts = vec![0; self.values.len()];
        let read = self.nodes.iter().flat_map(|node| &node.inputs);
        for value in read.chain(&self.outputs) {
            counts[value.0] += 1;
        }
        counts
    }

    pub(crate) fn types_of(&self, values: &[ValueId]) -> Vec<TensorType<L>> {
        let type_of = |&value| self.tensor_type(value).clone();
        values.iter().map(type_of).collect()
    }
}

/// The distance between neighbours along each axis of a row-major tensor.
pub fn dense_strides(shape: &[usize]) -> Vec<usize> {
    let stride = |axis: usize| shape[axis + 1..].iter().product();
    (0..shape.len()).map(stride).collect()
}
