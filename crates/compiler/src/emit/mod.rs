//! What an operator builds its result with: adds values and nodes to a graph whose lengths are
//! expressions, and folds those that follow from constants and lengths.

mod attention;
mod blocks;
mod cache;
mod call;
mod float8;
mod lengths;
mod norms;
mod numeric;
mod quantized;
mod reshape;
mod sub_byte;
mod symbols;
mod unsigned;

use std::collections::HashMap;
use std::rc::Rc;

use microtome_convert::{Element, ElementType};

pub use self::attention::Scoring;
pub use self::blocks::BlockMatrix;
pub use self::call::{Call, axis_among, length};
pub use self::lengths::MAX_EXPRESSIONS;
pub use self::reshape::strides_of;
pub use self::symbols::Symbols;
use crate::Budget;
use crate::error::{Need, Result, bail, ensure};
use crate::evaluate::{Cache, Folder};
use crate::ir::{
    Constant, ConstantId, Graph, Length, Node, Op, Origin, Real, Scales, TensorType, ValueId,
};

/// The longest list that an operator may take as a shape, axes or the like.
const LONGEST_LIST: usize = 1 << 12;

/// A shape of lengths, references to lengths and plain numbers.
macro_rules! shape {
    ($($length:expr),* $(,)?) => {
        [$($crate::ir::Length::from($length)),*]
    };
}

pub(crate) use shape;

/// Anything that a shape may be a list of.
pub trait IntoLength: Clone + Into<Length> {}

impl<T: Clone + Into<Length>> IntoLength for T {}

pub fn to_shape(lengths: &[impl IntoLength]) -> Vec<Length> {
    lengths.iter().cloned().map(Into::into).collect()
}

/// The integers that a float tensor was dequantized from.
#[derive(Clone)]
pub struct Dequantized {
    pub integers: ValueId,
    pub scales: Scales,
}

pub struct Emitter<'a> {
    pub graph: Graph<Length>,
    pub symbols: Symbols,
    pub budget: &'a Budget,
    pub cache: &'a Cache,
    /// Folding forgets where a constant came from, and the integer kernels need to know.
    pub dequantized: HashMap<ValueId, Dequantized>,
    /// The node of the file that is being imported.
    pub origin: Option<Origin>,
    /// Whether what data decides is stood in for, so that the outputs' shapes can still be derived.
    pub is_surveying: bool,
    /// Whether anything has been stood in for. The graph then cannot run.
    pub has_unknowns: bool,
    /// The elements of the small tensors that follow from lengths.
    expressions: HashMap<ValueId, Rc<[Real]>>,
    /// The `F32` form of each half-precision value that has been computed with.
    widened: HashMap<ValueId, ValueId>,
    /// For each value, whether it is computed from an input's elements.
    is_data: Vec<bool>,
    /// Equal literals are one value, so that what is folded from them is seen to be equal too.
    literals: HashMap<ConstantId, ValueId>,
    folder: Folder<'a>,
}

impl<'a> Emitter<'a> {
    pub fn new(cache: &'a Cache, budget: &'a Budget) -> Result<Self> {
        Ok(Self {
            graph: Graph::new(budget)?,
            symbols: Symbols::default(),
            budget,
            cache,
            dequantized: HashMap::new(),
            origin: None,
            is_surveying: false,
            has_unknowns: false,
            expressions: HashMap::new(),
            widened: HashMap::new(),
            is_data: Vec::new(),
            literals: HashMap::new(),
            folder: Folder::new(cache, budget),
        })
    }

    pub fn tensor_type(&self, value: ValueId) -> TensorType<Length> {
        TensorType {
            element_type: self.element_type(value),
            shape: self.shape(value),
        }
    }

    pub fn element_type(&self, value: ValueId) -> ElementType {
        self.graph.tensor_type(value).element_type
    }

    pub fn shape(&self, value: ValueId) -> Vec<Length> {
        let shape = self.graph.tensor_type(value).shape.iter();
        shape.map(|length| self.symbols.simplify(length)).collect()
    }

    /// The shape of a weight, or of a tensor whose operator cannot do with expressions: see [`Self::fix`].
    pub fn fixed_shape(&self, value: ValueId) -> Result<Vec<usize>> {
        let shape = self.graph.tensor_type(value).shape.iter();
        shape.map(|length| self.fixed(length)).collect()
    }

    pub fn rank(&self, value: ValueId) -> usize {
        self.graph.tensor_type(value).shape.len()
    }

    pub fn elements(&self, value: ValueId) -> Length {
        self.tensor_type(value).count()
    }

    /// As [`Self::fixed_shape`], for the number of elements.
    pub fn fixed_elements(&self, value: ValueId) -> Result<usize> {
        Ok(self.fixed_shape(value)?.iter().product())
    }

    /// The number of elements before, along and after `axis`.
    pub fn around(&self, value: ValueId, axis: usize) -> [Length; 3] {
        let shape = self.shape(value);
        [&shape[..axis], &shape[axis..=axis], &shape[axis + 1..]].map(|part| part.iter().product())
    }

    /// This is always certain, since an axis whose length is an expression is never empty.
    pub fn is_empty(&self, value: ValueId) -> bool {
        let shape = &self.graph.tensor_type(value).shape;
        shape.iter().any(|length| length.is(0))
    }

    pub fn is_constant(&self, value: ValueId) -> bool {
        self.graph.constant(value).is_some()
    }

    /// Whether more than constants and lengths decide a value's elements.
    pub fn depends_on_data(&self, value: ValueId) -> bool {
        self.is_data.get(value.0) == Some(&true)
    }

    pub fn producer(&self, value: ValueId) -> Option<&Node> {
        self.graph.producer(value)
    }

    fn mark_as_data(&mut self, value: ValueId) {
        self.is_data.resize(value.0, false);
        self.is_data.push(true);
    }

    pub fn input(&mut self, tensor_type: TensorType<Length>) -> Result<ValueId> {
        let value = self.graph.add_input(tensor_type)?;
        self.mark_as_data(value);
        Ok(value)
    }

    /// In a survey, stands for an integer that data decides.
    pub fn unknown_length(&mut self) -> Length {
        self.has_unknowns = true;
        self.symbols.add(false, None, None)
    }

    /// In a survey, stands for a tensor that no graph computes.
    pub fn unknown(&mut self, element_type: ElementType, shape: Vec<Length>) -> Result<ValueId> {
        self.has_unknowns = true;
        let tensor_type = self.checked(element_type, shape)?;
        self.input(tensor_type)
    }

    /// Stands for any data, to see what is computed from it. No output may depend on it.
    pub fn stand_in(&mut self, tensor_type: TensorType<Length>) -> Result<ValueId> {
        let value = self.node(Op::Iota, &[], tensor_type)?;
        self.mark_as_data(value);
        Ok(value)
    }

    pub fn constant(&mut self, constant: Constant) -> Result<ValueId> {
        let tensor_type = constant.tensor_type().into();
        self.graph.add_value(tensor_type, Some(constant))
    }

    /// A constant of `shape`, from at least as many `elements`.
    pub fn literal<T: Element>(
        &mut self,
        shape: &[usize],
        elements: impl IntoIterator<Item = T>,
    ) -> Result<ValueId> {
        let constant = self.folder.literal(shape, elements)?;
        let earlier = self.literals.get(&constant.id).copied();
        let is_same = |&earlier: &ValueId| {
            let earlier = self.graph.constant(earlier);
            earlier.is_some_and(|earlier| earlier.tensor_type == constant.tensor_type)
        };
        if let Some(earlier) = earlier.filter(is_same) {
            return Ok(earlier);
        }
        let (id, value) = (constant.id, self.constant(constant)?);
        self.literals.insert(id, value);
        Ok(value)
    }

    /// An `F32` weight whose elements `fill` writes when they are read. Imports with an equal `recipe` share it.
    pub fn derived_weight(
        &mut self,
        recipe: impl std::hash::Hash,
        shape: &[usize],
        fill: impl Fn(&mut [f32]) -> Result<()> + Send + Sync + 'static,
    ) -> Result<ValueId> {
        let weight = self.folder.derive(recipe, shape, fill)?;
        self.constant(weight)
    }

    pub fn vector<T: Element>(&mut self, elements: &[T]) -> Result<ValueId> {
        self.literal(&[elements.len()], elements.iter().copied())
    }

    pub fn scalar(&mut self, value: impl Into<f64>, element_type: ElementType) -> Result<ValueId> {
        let scalar = self.literal(&[], [value.into()])?;
        self.cast(scalar, element_type)
    }

    /// The `I64` numbers from zero, in a tensor of `shape`.
    pub fn iota(&mut self, shape: &[impl IntoLength]) -> Result<ValueId> {
        let tensor_type = self.checked(ElementType::I64, to_shape(shape))?;
        match tensor_type.fixed() {
            Some(fixed) => self.literal(&fixed.shape, 0i64..),
            None => self.node(Op::Iota, &[], tensor_type),
        }
    }

    pub fn zeros(
        &mut self,
        element_type: ElementType,
        shape: &[impl IntoLength],
    ) -> Result<ValueId> {
        let tensor_type = self.checked(element_type, to_shape(shape))?;
        if let Some(fixed) = tensor_type.fixed() {
            let zeros = self.folder.zeros(fixed)?;
            return self.constant(zeros);
        }
        if tensor_type.count().is(0) {
            return self.node(Op::Lengths([].into()), &[], tensor_type);
        }
        let zero = self.zeros(element_type, &[1])?;
        self.expand(zero, &tensor_type.shape)
    }

    /// The elements of a value that an operator cannot do without.
    ///
    /// If they depend on data, the model is cut into stages here, and the stage that starts here is
    /// imported for each new value.
    pub fn known(&self, value: ValueId) -> Result<Constant> {
        let constant = self.graph.constant(value).ok_or(Need::Constant(value))?;
        // Only a layer's weights have several axes, so no other part of an op waits for its bytes.
        match self.rank(value) {
            0 | 1 => constant.settle(),
            _ => Ok(constant.clone()),
        }
    }

    /// A short constant list of any numeric type, converted to `T`.
    pub fn list<T: Element>(&mut self, value: ValueId, what: &str) -> Result<Vec<T>> {
        let count = self.known(value)?.tensor_type.elements();
        ensure!(
            count <= LONGEST_LIST,
            Unsupported,
            "its {what} has {count} entries, and at most {LONGEST_LIST} are supported"
        );
        let converted = self.cast(value, T::TYPE)?;
        Ok(self.known(converted)?.elements().to_vec())
    }

    pub fn integers(&mut self, value: ValueId, what: &str) -> Result<Vec<i64>> {
        let element_type = self.element_type(value);
        ensure!(
            !element_type.is_float(),
            InvalidModel,
            "its {what} must hold integers, not {element_type}"
        );
        self.list(value, what)
    }

    /// A constant of one element, converted to `T`.
    pub fn number<T: Element>(&mut self, value: ValueId, what: &str) -> Result<T> {
        match self.list(value, what)?[..] {
            [number] => Ok(number),
            _ => bail!(
                InvalidModel,
                "its {what} must be one number, not {}",
                self.tensor_type(value)
            ),
        }
    }

    /// A tensor type within the limits, in which an empty axis has the fixed length 0.
    fn checked(&self, element_type: ElementType, shape: Vec<Length>) -> Result<TensorType<Length>> {
        let settle = |length: Length| match self.symbols.simplify(&length) {
            length if length.number().is_some() || self.at_most(1, &length) => length,
            _ => 0.into(),
        };
        let shape: Vec<_> = shape.into_iter().map(settle).collect();
        let least = shape.iter().map(|length| match length.number() {
            Some(number) => usize::try_from(number).unwrap_or(usize::MAX),
            None => 1,
        });
        TensorType::checked(element_type, least.collect())?;
        Ok(TensorType {
            element_type,
            shape,
        })
    }

    /// The result of `op`. The caller has checked what the IR promises about its types and shapes.
    pub fn emit(
        &mut self,
        op: Op,
        inputs: &[ValueId],
        element_type: ElementType,
        shape: Vec<Length>,
    ) -> Result<ValueId> {
        let tensor_type = self.checked(element_type, shape)?;
        if tensor_type.shape.iter().any(|length| length.is(0)) {
            return self.zeros(element_type, &tensor_type.shape);
        }
        for &input in inputs {
            ensure!(
                !self.is_empty(input),
                InvalidShape,
                "it cannot take the empty tensor {}",
                self.tensor_type(input)
            );
        }
        if let Some(folded) = self.fold(&op, inputs, &tensor_type)? {
            return self.constant(folded);
        }
        match self.emit_on_lengths(&op, inputs, &tensor_type)? {
            Some(value) => Ok(value),
            None => self.node(op, inputs, tensor_type),
        }
    }

    /// Adds a node, whatever its inputs are.
    fn node(
        &mut self,
        op: Op,
        inputs: &[ValueId],
        tensor_type: TensorType<Length>,
    ) -> Result<ValueId> {
        let sizes = tensor_type.shape.iter().map(Length::size).sum::<usize>();
        self.graph.charge.grow(128 * sizes, "the graph")?;
        let origins = self.origin.clone().into_iter().collect();
        let output = (self.graph).add_node(op, inputs.to_vec(), tensor_type, origins)?;
        if inputs.iter().any(|&input| self.depends_on_data(input)) {
            self.mark_as_data(output);
        }
        Ok(output)
    }

    /// Counts work on constants against the limit of one import.
    pub fn spend(&self, work: usize) -> Result<()> {
        self.folder.spend(work)
    }

    fn fold(
        &self,
        op: &Op,
        inputs: &[ValueId],
        tensor_type: &TensorType<Length>,
    ) -> Result<Option<Constant>> {
        let sources = inputs.iter().map(|&input| self.graph.constant(input));
        let Some((sources, output)) = sources.collect::<Option<Vec<_>>>().zip(tensor_type.fixed())
        else {
            return Ok(None);
        };
        let op = match op {
            Op::View(strides) => {
                let elements = sources[0].tensor_type.elements();
                match strides.evaluate(&[], &output.shape, elements) {
                    Some(view) if view.strides == [1] && view.shape == [elements] => Op::Reshape,
                    Some(view) => Op::Copy(view),
                    None => return Ok(None),
                }
            }
            other => other.clone(),
        };
        self.folder.fold(op, &sources, output).map(Some)
    }

    /// Puts every length of the graph in its simplest form.
    pub fn simplify_lengths(&mut self) {
        if self.symbols.equalities.borrow().is_empty() {
            return;
        }
        let simplify = |length: &Length| self.symbols.simplify(length);
        for value in &mut self.graph.values {
            (value.tensor_type.shape.iter_mut()).for_each(|length| *length = simplify(length));
        }
        for node in &mut self.graph.nodes {
            match &mut node.op {
                Op::Lengths(lengths) => *lengths = lengths.iter().map(simplify).collect(),
                Op::View(view) => {
                    let view = std::sync::Arc::make_mut(view);
                    let lengths = view.strides.iter_mut().chain([&mut view.offset]);
                    lengths.for_each(|length| *length = simplify(length));
                }
                _ => {}
            }
        }
    }
}
