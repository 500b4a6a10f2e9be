//! The rule for open axes: the shapes of one row, from the model's file and what its user states.

use std::collections::BTreeMap;

use crate::{Dimension, Error, ErrorKind, Model, ModelInfo, Plan, Result, TensorInfo};

/// What a user states about the shapes that a model leaves open.
///
/// An input has the shape that is stated for it. Otherwise each of its open axes has the length that
/// is stated for the axis's name, or else that of an axis of the same name in a stated shape. A first
/// axis that is still open is 1.
///
/// An empty name stands for a model's only input or output. Names that a model lacks are ignored, so
/// that one `Shapes` can serve several models; [`Self::check_names`] refuses them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Shapes {
    lengths: BTreeMap<String, usize>,
    shapes: BTreeMap<String, Vec<usize>>,
    capacities: BTreeMap<String, usize>,
}

/// A part of an input's shape that nobody has given.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{} of input {input:?} is open", axis.map_or("the rank".to_owned(), |it| format!("axis {it}")))]
#[non_exhaustive]
pub struct OpenAxis {
    /// The input's name.
    pub input: String,
    /// The axis's position, unless even the number of axes is open.
    pub axis: Option<usize>,
    /// The file's name for the axis, which may be empty.
    pub name: String,
}

impl From<OpenAxis> for Error {
    fn from(open: OpenAxis) -> Self {
        let message = format!("{open}: give the input's shape");
        Self::new(ErrorKind::InvalidShape, message)
    }
}

impl Shapes {
    /// States the length of every open axis of this name.
    pub fn set_length(&mut self, axis: &str, length: usize) {
        self.lengths.insert(axis.to_owned(), length);
    }

    /// States an input's shape in one row.
    pub fn set_shape(&mut self, input: &str, shape: Vec<usize>) {
        self.shapes.insert(input.to_owned(), shape);
    }

    /// States the most elements that an output may have in one row, where data decides its shape.
    pub fn set_capacity(&mut self, output: &str, elements: usize) {
        self.capacities.insert(output.to_owned(), elements);
    }

    /// Fails if a shape or a capacity is stated for a tensor that the model does not have.
    pub fn check_names(&self, model: &ModelInfo) -> Result<()> {
        check_names(&self.shapes, &model.inputs, "input")?;
        check_names(&self.capacities, &model.outputs, "output")
    }

    /// The axes of one of the model's inputs, with those fixed that are stated.
    pub fn axes(&self, model: &ModelInfo, input: &TensorInfo) -> Option<Vec<Dimension>> {
        if let Some(shape) = stated(&self.shapes, &model.inputs, input) {
            return Some(shape.iter().copied().map(Dimension::Fixed).collect());
        }
        let settle = |axis: &Dimension| match axis {
            Dimension::Open(name) if !name.is_empty() => {
                (self.length(model, name)).map_or_else(|| axis.clone(), Dimension::Fixed)
            }
            _ => axis.clone(),
        };
        Some(input.shape.as_ref()?.iter().map(settle).collect())
    }

    fn length(&self, model: &ModelInfo, name: &str) -> Option<usize> {
        let in_shape_of = |input: &TensorInfo| {
            let shape = stated(&self.shapes, &model.inputs, input)?;
            let is_named = |axis: &Dimension| matches!(axis, Dimension::Open(own) if own == name);
            shape.get(input.shape.as_ref()?.iter().position(is_named)?)
        };
        let length = self.lengths.get(name);
        length
            .or_else(|| model.inputs.iter().find_map(in_shape_of))
            .copied()
    }

    /// The shape of one of the model's inputs in one row.
    pub fn of_input(&self, model: &ModelInfo, input: &TensorInfo) -> Result<Vec<usize>, OpenAxis> {
        let open = |axis, name| OpenAxis {
            input: input.name.clone(),
            axis,
            name,
        };
        let length = |(index, axis)| match axis {
            Dimension::Fixed(length) => Ok(length),
            Dimension::Open(_) if index == 0 => Ok(1),
            Dimension::Open(name) => Err(open(Some(index), name)),
        };
        let axes = (self.axes(model, input)).ok_or_else(|| open(None, String::new()))?;
        axes.into_iter().enumerate().map(length).collect()
    }

    /// The shapes that [`Model::prepare`] takes.
    pub fn of_inputs(&self, model: &ModelInfo) -> Result<Vec<Vec<usize>>, OpenAxis> {
        let inputs = model.inputs.iter();
        inputs.map(|input| self.of_input(model, input)).collect()
    }

    /// The capacities that [`Model::prepare_with_capacities`] takes: none, unless one is stated.
    pub fn capacities(&self, model: &ModelInfo) -> Vec<usize> {
        let capacity = |output| stated(&self.capacities, &model.outputs, output);
        let capacities = || model.outputs.iter().map(capacity);
        match capacities().any(|it| it.is_some()) {
            true => capacities().map(|it| it.copied().unwrap_or(0)).collect(),
            false => Vec::new(),
        }
    }
}

impl Model {
    /// Prepares the shapes in the file, with those that are open settled by `stated`.
    pub fn prepare_row(&self, stated: &Shapes) -> Result<Plan> {
        let info = self.info();
        self.prepare_with_capacities(&stated.of_inputs(info)?, &stated.capacities(info))
    }

    /// Prepares the shapes in the file, with 1 for an open first axis. No other axis may be open.
    pub fn prepare_one_row(&self) -> Result<Plan> {
        self.prepare_row(&Shapes::default())
    }
}

/// What is stated for `tensor`, which is one of `all`.
fn stated<'a, T>(
    values: &'a BTreeMap<String, T>,
    all: &[TensorInfo],
    tensor: &TensorInfo,
) -> Option<&'a T> {
    let unnamed = || values.get("").filter(|_| all.len() == 1);
    values.get(&tensor.name).or_else(unnamed)
}

fn check_names<T>(values: &BTreeMap<String, T>, all: &[TensorInfo], role: &str) -> Result<()> {
    let names: Vec<_> = all.iter().map(|tensor| &tensor.name).collect();
    let is_known = |name: &&String| names.contains(name) || (name.is_empty() && all.len() == 1);
    let message = match values.keys().find(|name| !is_known(name)) {
        None => return Ok(()),
        Some(name) if name.is_empty() => format!("name one of the model's {role}s, {names:?}"),
        Some(name) => format!("there is no {role} {name:?}: the model has {names:?}"),
    };
    Err(Error::new(ErrorKind::InvalidShape, message))
}
