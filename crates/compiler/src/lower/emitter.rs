//! Adds values and nodes to a graph, folding those whose inputs are constant.

use std::cell::Cell;
use std::collections::HashMap;
use std::hash::{Hash, Hasher};
use std::sync::atomic::AtomicBool;

use microtome_convert::{Element, ElementType};

use super::Cache;
use crate::Budget;
use crate::buffer::Buffer;
use crate::error::{Error, Result, bail, ensure};
use crate::evaluate::{Evaluator, Stop};
use crate::ir::{
    Constant, ConstantId, Contents, Graph, Node, Op, Origin, Scales, TensorType, Value, ValueId,
};

/// A value and its node, with their shapes, in vectors that double and are compacted once.
const VALUE_BYTES: usize = 3 * (size_of::<Value>() + size_of::<Node>() + size_of::<Origin>()) + 256;

/// The most arithmetic that one bind spends on folding, so that no file can stall it for long.
const MOST_FOLDING_WORK: usize = 1 << 33;

/// The longest list that an operator may take as a shape, axes or the like.
const LONGEST_LIST: usize = 1 << 12;

/// The integers that a float tensor was dequantized from.
#[derive(Clone)]
pub struct Dequantized {
    pub integers: ValueId,
    pub scales: Scales,
}

/// An op, its constant inputs and its output: all that decides the bytes of a folded constant.
struct Folding<'a>(&'a Op, &'a [&'a Constant], &'a TensorType);

impl Hash for Folding<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        let Self(op, sources, output) = self;
        (std::mem::discriminant(*op), sources.len(), output).hash(state);
        for source in *sources {
            (source.id, &source.tensor_type).hash(state);
        }
        match op {
            // Each new shape folds these by the hundred.
            Op::Cast | Op::Select => {}
            Op::Copy(view) => view.hash(state),
            Op::Concat { axis } | Op::Gather { axis } => axis.hash(state),
            Op::Binary(function) => function.hash(state),
            // The debug form spells out all parameters, and the ids of any weights.
            _ => format!("{op:?}").hash(state),
        }
    }
}

pub struct Emitter<'a> {
    pub graph: Graph,
    pub budget: &'a Budget,
    pub cache: &'a Cache,
    /// Folding forgets where a constant came from, and the integer kernels need to know.
    pub dequantized: HashMap<ValueId, Dequantized>,
    /// The node of the file that is being lowered.
    pub origin: Option<Origin>,
    /// Equal literals are one value, so that what is folded from them is seen to be equal too.
    literals: HashMap<ConstantId, ValueId>,
    folding_work: Cell<usize>,
}

impl<'a> Emitter<'a> {
    pub fn new(cache: &'a Cache, budget: &'a Budget) -> Result<Self> {
        cache.forget_dropped();
        let graph = Graph {
            values: Vec::new(),
            nodes: Vec::new(),
            inputs: Vec::new(),
            outputs: Vec::new(),
            charge: budget.charge(0, "the graph")?,
        };
        Ok(Self {
            graph,
            budget,
            cache,
            dequantized: HashMap::new(),
            origin: None,
            literals: HashMap::new(),
            folding_work: Cell::new(0),
        })
    }

    pub fn tensor_type(&self, value: ValueId) -> &TensorType {
        self.graph.tensor_type(value)
    }

    pub fn element_type(&self, value: ValueId) -> ElementType {
        self.tensor_type(value).element_type
    }

    pub fn shape(&self, value: ValueId) -> Vec<usize> {
        self.tensor_type(value).shape.clone()
    }

    pub fn rank(&self, value: ValueId) -> usize {
        self.tensor_type(value).shape.len()
    }

    pub fn elements(&self, value: ValueId) -> usize {
        self.tensor_type(value).elements()
    }

    pub fn is_constant(&self, value: ValueId) -> bool {
        self.graph.constant(value).is_some()
    }

    /// The node that writes `value`. It relies on nodes being in the order of their outputs.
    pub fn producer(&self, value: ValueId) -> Option<&Node> {
        let index = self
            .graph
            .nodes
            .binary_search_by_key(&value, |node| node.output);
        index.ok().map(|index| &self.graph.nodes[index])
    }

    fn value(&mut self, tensor_type: TensorType, constant: Option<Constant>) -> Result<ValueId> {
        self.graph.charge.grow(VALUE_BYTES, "the graph")?;
        let storage = ValueId(self.graph.values.len());
        self.graph.values.push(Value {
            tensor_type,
            constant,
            storage,
        });
        Ok(storage)
    }

    pub fn input(&mut self, tensor_type: TensorType) -> Result<ValueId> {
        let value = self.value(tensor_type, None)?;
        self.graph.inputs.push(value);
        Ok(value)
    }

    pub fn constant(&mut self, constant: Constant) -> Result<ValueId> {
        self.value(constant.tensor_type.clone(), Some(constant))
    }

    /// A constant of `shape`, from at least as many `elements`.
    pub fn literal<T: Element>(
        &mut self,
        shape: &[usize],
        elements: impl IntoIterator<Item = T>,
    ) -> Result<ValueId> {
        let tensor_type = TensorType::checked(T::TYPE, shape.to_vec())?;
        let mut buffer = Buffer::zeroed(tensor_type.bytes(), self.budget, "a constant")?;
        self.spend(tensor_type.bytes())?;
        for (bytes, element) in buffer
            .bytes_mut()
            .chunks_exact_mut(size_of::<T>())
            .zip(elements)
        {
            bytes.copy_from_slice(element.as_bytes());
        }
        let id = ConstantId::of(("literal", buffer.bytes()));
        if let Some(&earlier) = self.literals.get(&id)
            && *self.tensor_type(earlier) == tensor_type
        {
            return Ok(earlier);
        }

        let contents = self.cache.get_or_make(id, || Ok(buffer.into()))?;
        let value = self.constant(Constant {
            id,
            tensor_type,
            contents,
        })?;
        self.literals.insert(id, value);
        Ok(value)
    }

    pub fn vector<T: Element>(&mut self, elements: &[T]) -> Result<ValueId> {
        self.literal(&[elements.len()], elements.iter().copied())
    }

    pub fn scalar(&mut self, value: impl Into<f64>, element_type: ElementType) -> Result<ValueId> {
        let scalar = self.literal(&[], [value.into()])?;
        self.cast(scalar, element_type)
    }

    pub fn zeros(&mut self, element_type: ElementType, shape: &[usize]) -> Result<ValueId> {
        let tensor_type = TensorType::checked(element_type, shape.to_vec())?;
        let id = ConstantId::of(("zeros", tensor_type.bytes()));
        let make =
            || Buffer::zeroed(tensor_type.bytes(), self.budget, "a constant").map(Into::into);
        let contents = self.cache.get_or_make(id, make)?;
        self.constant(Constant {
            id,
            tensor_type,
            contents,
        })
    }

    /// The elements of a value that must not depend on the model's inputs.
    pub fn known(&self, value: ValueId, what: &str) -> Result<Constant> {
        // Only a layer's weights have several axes, so no other part of an op waits for its bytes.
        let keep = |constant: &Constant| match self.rank(value) {
            0 | 1 => constant.settle(),
            _ => Ok(constant.clone()),
        };
        self.graph.constant(value).map(keep).ok_or_else(|| {
            let mut error = Error::unsupported(format!(
                "its {what} must be constant, and here depends on the model's input data"
            ));
            error.unknown = Some(value);
            error
        })?
    }

    /// A short constant list of any numeric type, converted to `T`.
    pub fn list<T: Element>(&mut self, value: ValueId, what: &str) -> Result<Vec<T>> {
        self.known(value, what)?;
        let count = self.elements(value);
        ensure!(
            count <= LONGEST_LIST,
            Unsupported,
            "its {what} has {count} entries, and at most {LONGEST_LIST} are supported"
        );
        let converted = self.cast(value, T::TYPE)?;
        Ok(self.known(converted, what)?.elements().to_vec())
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

    /// The result of `op`. The caller has checked what the IR promises about its types and shapes.
    pub fn emit(
        &mut self,
        op: Op,
        inputs: &[ValueId],
        element_type: ElementType,
        shape: Vec<usize>,
    ) -> Result<ValueId> {
        let tensor_type = TensorType::checked(element_type, shape)?;
        if tensor_type.elements() == 0 {
            return self.zeros(element_type, &tensor_type.shape);
        }
        for &input in inputs {
            ensure!(
                self.elements(input) > 0,
                InvalidShape,
                "it cannot take the empty tensor {}",
                self.tensor_type(input)
            );
        }
        if inputs.iter().all(|&input| self.is_constant(input)) {
            let folded = self.fold(op, inputs, tensor_type)?;
            return self.constant(folded);
        }
        self.node(op, inputs, tensor_type)
    }

    /// Adds a node, whatever its inputs are.
    pub fn node(&mut self, op: Op, inputs: &[ValueId], tensor_type: TensorType) -> Result<ValueId> {
        self.graph.charge.grow(size_of_val(inputs), "the graph")?;
        let output = self.value(tensor_type, None)?;
        if let Op::Reshape = op {
            self.graph.values[output.0].storage = self.graph.storage(inputs[0]);
        }
        self.graph.nodes.push(Node {
            op,
            inputs: inputs.to_vec(),
            output,
            origins: self.origin.clone().into_iter().collect(),
        });
        Ok(output)
    }

    /// Counts work on constants against the limit of one bind.
    pub fn spend(&self, work: usize) -> Result<()> {
        self.folding_work.update(|spent| spent.saturating_add(work));
        ensure!(
            self.folding_work.get() <= MOST_FOLDING_WORK,
            Unsupported,
            "the model's constants and loops take too long to compute, at more than \
             {MOST_FOLDING_WORK} steps; fold them before exporting it"
        );
        Ok(())
    }

    fn fold(&self, op: Op, inputs: &[ValueId], tensor_type: TensorType) -> Result<Constant> {
        let sources: Vec<&Constant> = inputs
            .iter()
            .filter_map(|&input| self.graph.constant(input))
            .collect();
        if let Op::Reshape = op {
            return Ok(Constant {
                tensor_type,
                ..sources[0].clone()
            });
        }

        let id = ConstantId::of(Folding(&op, &sources, &tensor_type));
        let contents = self.cache.get_or_make(id, || {
            let can_wait = Contents::can_wait(&op, &sources, &tensor_type);
            let evaluator = Evaluator::of(op, self.graph.types_of(inputs), tensor_type.clone());
            if can_wait {
                self.spend(evaluator.work())?;
                return Contents::deferred(evaluator, &sources, tensor_type.bytes(), self.budget);
            }

            let mut output = Buffer::zeroed(tensor_type.bytes(), self.budget, "a folded constant")?;
            let mut scratch = Buffer::zeroed(evaluator.scratch_bytes(), self.budget, "folding")?;
            self.spend(evaluator.work())?;
            let input = |index: usize| sources[index].bytes();
            match evaluator.run(
                &input,
                output.bytes_mut(),
                scratch.bytes_mut(),
                &AtomicBool::new(false),
            ) {
                Err(Stop::Fault(fault)) => bail!(InvalidShape, "{fault}"),
                _ => Ok(output.into()),
            }
        })?;
        Ok(Constant {
            id,
            tensor_type,
            contents,
        })
    }

    /// Pays back the values that compacting the graph has removed.
    pub fn refund(graph: &mut Graph, removed: usize) {
        graph.charge.shrink(removed * VALUE_BYTES);
    }
}
