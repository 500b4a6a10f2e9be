//! An imported model.

use std::fmt;
use std::sync::{Arc, Mutex};

use crate::error::{Result, bail, ensure, quoted};
use crate::import::{self, Program};
use crate::ir::Constant;
use crate::lower::{self, Argument, Cache, Lowering};
use crate::onnx::File;
use crate::{Budget, Buffer, Dimension, Graph, Port, passes};

/// Choices made when a model is imported.
#[derive(Clone, Copy, Debug, Default)]
pub struct ImportOptions {
    /// Shows the integers behind inputs and outputs that the model quantizes with one scale.
    pub quantized_io: bool,
}

/// A checked ONNX model whose input shapes are still open.
pub struct Model {
    program: Arc<Program>,
    /// The initializers, in file order.
    weights: Vec<Constant>,
    inputs: Vec<Port>,
    outputs: Vec<Port>,
    cache: Cache,
    /// The shapes of the last bind, and whether their rows stack, which is asked next.
    last_bound: Mutex<Option<(Vec<Vec<usize>>, bool)>>,
    budget: Budget,
}

impl Model {
    /// Reads a self-contained ONNX file. Everything it holds and derives is charged to `budget`.
    pub fn import(bytes: &[u8], options: ImportOptions, budget: &Budget) -> Result<Self> {
        let (program, weights) = import::import(File::Borrowed(bytes), options, budget)?;
        Self::assemble(Arc::new(program), weights, budget)
    }

    /// As [`Self::import`], and gives the file's memory back as its weights are taken out.
    pub fn import_owned(file: Buffer, options: ImportOptions, budget: &Budget) -> Result<Self> {
        let (program, weights) = import::import(File::Owned(file), options, budget)?;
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
            last_bound: Mutex::default(),
            budget: budget.clone(),
        };
        let declared = model
            .program
            .outputs
            .iter()
            .map(|output| output.port(&model.weights));
        let lower = |shapes: &[Vec<usize>]| model.lower(shapes);
        model.outputs = lower::infer_outputs(&model.inputs, declared.collect(), lower)?;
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

    /// What the model gives, as inferred from its nodes. A bound graph has the exact shapes.
    pub fn outputs(&self) -> &[Port] {
        &self.outputs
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

    /// The graph of one row, given the shape of each input.
    pub fn bind(&self, shapes: &[Vec<usize>]) -> Result<Graph> {
        let lowering = self.lower(shapes)?;
        if let Ok(mut last) = self.last_bound.lock() {
            *last = Some((shapes.to_vec(), lowering.rows_stack));
        }

        let mut graph = passes::optimise(lowering.emitter)?;
        for (port, actual) in self.outputs.iter().zip(graph.output_types()) {
            ensure!(
                port.element_type == actual.element_type,
                InvalidModel,
                "output {} is declared as {}, and is computed as {}",
                quoted(&port.name),
                port.element_type,
                actual.element_type
            );
        }
        passes::hide_float8(&mut graph);
        Ok(graph)
    }

    /// Whether it is proved that, for every `N`, the model on `[N, ..]` inputs gives the outputs of
    /// `N` separate rows of these `[1, ..]` shapes, stacked on axis 0.
    pub fn rows_stack(&self, shapes: &[Vec<usize>]) -> bool {
        if let Ok(Some((bound, rows_stack))) = self.last_bound.lock().as_deref()
            && bound == shapes
        {
            return *rows_stack;
        }
        self.lower(shapes).is_ok_and(|lowering| lowering.rows_stack)
    }

    fn lower(&self, shapes: &[Vec<usize>]) -> Result<Lowering<'_>> {
        let (given, needed) = (shapes.len(), self.inputs.len());
        ensure!(
            given == needed,
            InvalidShape,
            "got {given} input shapes, the model takes {needed}"
        );
        for (port, shape) in self.inputs.iter().zip(shapes) {
            check_shape(port, shape)?;
        }
        let arguments: Vec<_> = shapes.iter().cloned().map(Argument::Open).collect();
        lower::lower(
            &self.program,
            &self.weights,
            &arguments,
            &self.cache,
            &self.budget,
        )
    }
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
