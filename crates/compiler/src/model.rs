//! An imported model.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use microtome_convert::ElementType;

use crate::error::{Result, bail, ensure, quoted};
use crate::evaluate::Cache;
use crate::import::{Body, Source, Variants, Whole};
use crate::ir::{Constant, Length, TensorType};
use crate::onnx::File;
use crate::operators::{Generators, catalogue};
use crate::program::{self, Program};
use crate::rewrite::rows::Proof;
use crate::run::{Device, Run, Stages};
use crate::{Budget, Buffer, Dimension, Graph, Instance, Port};

/// Choices made when a model is imported.
#[derive(Clone, Copy, Debug, Default)]
pub struct ImportOptions {
    /// Shows the integers behind inputs and outputs that the model quantizes with one scale.
    pub quantized_io: bool,
}

/// A model at one set of input shapes.
#[derive(Debug)]
pub enum Binding<'a> {
    /// One graph is all of it.
    Graph {
        /// The graph of one row.
        instance: Instance<'a>,
        /// Whether it is proved that, for every `N`, the model on `[N, ..]` inputs gives the outputs
        /// of `N` separate rows of these `[1, ..]` shapes, stacked on axis 0.
        rows_stack: bool,
    },
    /// Data decides a length, a branch or the turns of a loop, so it needs [`Model::run`].
    Staged {
        /// The shape of each output, where the inputs' shapes decide it.
        outputs: Vec<Option<Vec<usize>>>,
    },
}

/// A checked ONNX model whose input shapes are still open.
pub struct Model {
    program: Arc<Program>,
    /// The initializers, in file order.
    weights: Vec<Constant>,
    inputs: Vec<Port>,
    outputs: Vec<Port>,
    cache: Cache,
    /// Usually there is one, which serves every shape.
    imports: Variants<Whole>,
    generators: Generators,
    budget: Budget,
}

impl Model {
    /// Reads a self-contained ONNX file. Everything it holds and derives is charged to `budget`.
    pub fn import(bytes: &[u8], options: ImportOptions, budget: &Budget) -> Result<Self> {
        let (program, weights) = program::read(File::Borrowed(bytes), catalogue, options, budget)?;
        Self::assemble(Arc::new(program), weights, budget)
    }

    /// As [`Self::import`], and gives the file's memory back as its weights are taken out.
    pub fn import_owned(file: Buffer, options: ImportOptions, budget: &Budget) -> Result<Self> {
        let (program, weights) = program::read(File::Owned(file), catalogue, options, budget)?;
        Self::assemble(Arc::new(program), weights, budget)
    }

    fn assemble(program: Arc<Program>, weights: Vec<Constant>, budget: &Budget) -> Result<Self> {
        let mut model = Self {
            inputs: program
                .inputs
                .iter()
                .map(|input| input.port(&weights))
                .collect(),
            outputs: Vec::new(),
            program,
            weights,
            cache: Cache::default(),
            imports: Variants::default(),
            generators: Generators::default(),
            budget: budget.clone(),
        };
        let declared = model.program.outputs.iter();
        model.outputs = declared.map(|output| output.port(&model.weights)).collect();
        if let Some(whole) = Whole::for_any_shapes(model.source())? {
            let whole = model.imports.add(whole);
            for (port, derived) in model.outputs.iter_mut().zip(whole.outputs.iter().flatten()) {
                correct(port, derived, &model.inputs, &whole);
            }
        }
        Ok(model)
    }

    /// The graph's name, which may be empty.
    pub fn name(&self) -> &str {
        &self.program.name
    }

    /// What the model takes. Inputs that have an initializer are weights, and are not listed.
    pub fn inputs(&self) -> &[Port] {
        &self.inputs
    }

    /// What the model gives, as derived from its nodes. A bound graph has the exact shapes.
    pub fn outputs(&self) -> &[Port] {
        &self.outputs
    }

    /// The positions of its *switches*: inputs of one truth value, which may choose a branch.
    ///
    /// A binding that knows their values needs no stages for those branches.
    pub fn switches(&self) -> Vec<usize> {
        self.program.switches(&self.weights)
    }

    /// Each ONNX operator in the file and how often it occurs, sorted by name.
    pub fn operators(&self) -> Vec<(String, usize)> {
        let counts = self.program.operator_counts.iter();
        counts
            .map(|(&name, &count)| (name.to_owned(), count))
            .collect()
    }

    /// The size of the buffer that [`Self::with_parameters`] takes.
    pub fn parameter_bytes(&self) -> usize {
        self.weights
            .iter()
            .map(|weight| weight.tensor_type.bytes())
            .sum()
    }

    /// The same model with other weights: the bytes of every initializer, in file order.
    pub fn with_parameters(&self, mut buffer: &[u8]) -> Result<Self> {
        let (given, needed) = (buffer.len(), self.parameter_bytes());
        ensure!(
            given == needed,
            InvalidParameters,
            "the parameter buffer has {given} bytes, the model takes {needed}"
        );

        let mut weights = Vec::with_capacity(self.weights.len());
        for old in &self.weights {
            let (bytes, rest) = buffer.split_at(old.tensor_type.bytes());
            buffer = rest;
            // Sharing an entrusted weight would keep the old model's packed copy alive.
            let is_kept = !old.contents.is_entrusted() && bytes == old.passing()?.bytes();
            weights.push(if is_kept {
                old.clone()
            } else {
                Constant::unique(old.tensor_type.clone(), &self.budget, |new| {
                    new.copy_from_slice(bytes)
                })?
            });
        }

        let model = match Self::assemble(self.program.clone(), weights, &self.budget) {
            Err(error) if error.kind() != crate::ErrorKind::OutOfMemory => {
                bail!(
                    InvalidParameters,
                    "the model is not valid with these parameters: {error}"
                )
            }
            assembled => assembled?,
        };
        for (old, new) in self.outputs.iter().zip(&model.outputs) {
            ensure!(
                old.shape == new.shape,
                InvalidParameters,
                "these parameters change the shape of output {}; load them as a new model",
                quoted(&old.name)
            );
        }
        Ok(model)
    }

    /// The graph of one row, for a model that needs no stages.
    pub fn bind(&self, shapes: &[Vec<usize>]) -> Result<Graph> {
        match self.binding(shapes)? {
            Binding::Graph { instance, .. } => instance.graph(),
            Binding::Staged { .. } => bail!(
                Unsupported,
                "the model is no single graph: its data decides a length, a branch or a loop"
            ),
        }
    }

    /// The model for one row, given the shape of each input.
    pub fn binding(&self, shapes: &[Vec<usize>]) -> Result<Binding<'_>> {
        self.binding_without(shapes, &[])
    }

    /// The same without the work for the `skipped` outputs, which are then empty.
    pub fn binding_without(&self, shapes: &[Vec<usize>], skipped: &[usize]) -> Result<Binding<'_>> {
        self.binding_for(shapes, &[], skipped)
    }

    /// The same for these values of the [`Self::switches`], whatever a row holds. With none it reads them.
    pub fn binding_for(
        &self,
        shapes: &[Vec<usize>],
        switches: &[bool],
        skipped: &[usize],
    ) -> Result<Binding<'_>> {
        self.check_shapes(shapes)?;
        ensure!(
            switches.is_empty() || switches.len() == self.switches().len(),
            InvalidParameters,
            "got values for {} switches, the model has {}",
            switches.len(),
            self.switches().len()
        );
        match self.bind_checked(shapes, switches, skipped) {
            Err(error) if error.kind() == crate::ErrorKind::OutOfMemory => {
                self.imports.trim(1);
                self.bind_checked(shapes, switches, skipped)
            }
            binding => binding,
        }
    }

    fn bind_checked(
        &self,
        shapes: &[Vec<usize>],
        switches: &[bool],
        skipped: &[usize],
    ) -> Result<Binding<'_>> {
        let admit = |whole: &Whole| {
            (whole.switches == switches).then(|| whole.guard.admit_shapes(shapes))?
        };
        let (whole, symbols) = match self.imports.find(admit) {
            Some(found) => found,
            None => {
                let whole = Whole::for_shapes(self.source(), shapes, switches)?;
                let Some(symbols) = admit(&whole) else {
                    bail!(
                        InvalidShape,
                        "the lengths that follow from shapes {shapes:?} are too large"
                    );
                };
                (self.imports.add(whole), symbols)
            }
        };

        for (port, actual) in self.outputs.iter().zip(whole.outputs.iter().flatten()) {
            check_type(port, actual.element_type)?;
        }
        let Body::Graph(graph, proof) = &whole.body else {
            let derived = |index: usize| {
                Some(
                    whole.outputs.as_ref()?[index]
                        .evaluate(&symbols)
                        .ok()?
                        .shape,
                )
            };
            let declared =
                |port: &Port| port.shape.as_ref()?.iter().map(Dimension::fixed).collect();
            let ports = self.outputs.iter().enumerate();
            let outputs = ports.map(|(index, port)| match skipped.contains(&index) {
                true => Some(vec![0]),
                false => derived(index).or_else(|| declared(port)),
            });
            return Ok(Binding::Staged {
                outputs: outputs.collect(),
            });
        };
        let is_one_row = shapes.iter().all(|shape| shape.first() == Some(&1));
        let covers = |proof: &Proof| proof.covers(&symbols);
        Ok(Binding::Graph {
            rows_stack: is_one_row && proof.as_ref().is_some_and(covers),
            instance: Instance::new(self.source(), graph, symbols).skipping(skipped),
        })
    }

    /// Whether the first axes of the inputs are shown to be no batch, as in a time-major LSTM.
    pub fn works_along_first_axes(&self) -> bool {
        Whole::works_along_first_axes(self.source())
    }

    /// Runs one row of a model whose binding is [`Binding::Staged`]. Each input has its shape and its bytes.
    ///
    /// `stages` keeps the plans that `device` makes, and serves this model alone. The `skipped` outputs are empty.
    pub fn run(
        &self,
        inputs: Vec<(Vec<usize>, Buffer)>,
        (stages, skipped): (&Stages, &[usize]),
        device: &mut dyn Device,
        cancelled: &AtomicBool,
    ) -> Result<Vec<Constant>> {
        let outputs = Run::new(self.source(), (stages, skipped), device, cancelled)
            .model([&self.inputs, &self.outputs], inputs)?;
        for (port, output) in self.outputs.iter().zip(&outputs) {
            check_type(port, output.tensor_type.element_type)?;
        }
        Ok(outputs)
    }

    fn source(&self) -> Source<'_> {
        Source {
            program: &self.program,
            weights: &self.weights,
            cache: &self.cache,
            budget: &self.budget,
            generators: &self.generators,
        }
    }

    fn check_shapes(&self, shapes: &[Vec<usize>]) -> Result<()> {
        let (given, needed) = (shapes.len(), self.inputs.len());
        ensure!(
            given == needed,
            InvalidShape,
            "got {given} input shapes, the model takes {needed}"
        );
        for (port, shape) in self.inputs.iter().zip(shapes) {
            check_shape(port, shape)?;
            TensorType::checked(port.element_type, shape.clone())
                .map_err(|error| error.within(format_args!("input {}", quoted(&port.name))))?;
        }
        Ok(())
    }
}

/// Gives a port the type and shape that the nodes give it, since files often declare them wrongly.
fn correct(port: &mut Port, derived: &TensorType<Length>, inputs: &[Port], whole: &Whole) {
    let declared = port
        .shape
        .take()
        .filter(|shape| shape.len() == derived.shape.len());
    // An open axis keeps its declared name, or else takes that of an input axis which it follows.
    let dimension = |(axis, length): (usize, &Length)| {
        let operands = inputs.iter().zip(&whole.guard.operands);
        let axes =
            operands.flat_map(|(port, it)| port.shape.iter().flatten().zip(&it.tensor_type.shape));
        let followed = axes
            .filter(|(_, own)| *own == length)
            .map(|(dimension, _)| dimension);
        let mut candidates = declared.iter().map(|shape| &shape[axis]).chain(followed);
        let named = candidates.find(|it| matches!(it, Dimension::Open(name) if !name.is_empty()));
        let open = || named.cloned().unwrap_or(Dimension::Open(String::new()));
        length.fixed().map_or_else(open, Dimension::Fixed)
    };
    port.shape = Some(derived.shape.iter().enumerate().map(dimension).collect());
    port.element_type = derived.element_type;
}

fn check_type(port: &Port, actual: ElementType) -> Result<()> {
    ensure!(
        port.element_type == actual,
        InvalidModel,
        "output {} is declared as {}, and is computed as {actual}",
        quoted(&port.name),
        port.element_type
    );
    Ok(())
}

impl fmt::Debug for Model {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Model")
            .field("name", &self.name())
            .field("inputs", &self.inputs)
            .field("outputs", &self.outputs)
            .finish_non_exhaustive()
    }
}

fn check_shape(port: &Port, shape: &[usize]) -> Result<()> {
    let Some(declared) = &port.shape else {
        return Ok(());
    };
    let name = quoted(&port.name);
    let pattern = || {
        let lengths = declared.iter().map(|dimension| match dimension {
            Dimension::Fixed(length) => length.to_string(),
            Dimension::Open(_) => "any".to_owned(),
        });
        format!("[{}]", lengths.collect::<Vec<_>>().join(", "))
    };
    ensure!(
        shape.len() == declared.len(),
        InvalidShape,
        "input {name} has shape {shape:?}, the model takes {}",
        pattern()
    );

    for (axis, (&given, dimension)) in shape.iter().zip(declared).enumerate() {
        let &Dimension::Fixed(needed) = dimension else {
            continue;
        };
        match (shape.len(), axis) {
            _ if given == needed => {}
            (2, 0) => bail!(
                InvalidShape,
                "input {name} has {given} rows, the model takes {needed}"
            ),
            (2, 1) => bail!(
                InvalidShape,
                "input {name} has {given} columns, the model takes {needed}"
            ),
            _ => bail!(
                InvalidShape,
                "input {name} has length {given} on axis {axis}, the model takes {needed} (shape {})",
                pattern()
            ),
        }
    }
    Ok(())
}
