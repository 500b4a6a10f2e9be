//! The choice between running a batch as rows and running it whole.

use super::{PlanCache, Shapes};
use crate::plan::PortUse;
use crate::{Dimension, Model, ModelInfo, Plan, Result, TensorInfo};

/// How several samples run to give the model's own answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Batching {
    /// Each is a row of the plan for one.
    Rows,
    /// The model may mix its batch, so all of them are one row of a plan of their own.
    Whole,
}

/// What a model's file says of its inputs' first axes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum FirstAxes {
    Open,
    PartlyOpen,
    FixedAtOne,
    Fixed,
}

impl FirstAxes {
    pub(crate) fn of(model: &ModelInfo) -> Self {
        let inputs = || model.inputs.iter();
        let is_one =
            |input: &TensorInfo| matches!(input.shape.as_deref(), Some([Dimension::Fixed(1), ..]));
        // A scalar, such as a sampling rate, says nothing about the axes of the others.
        let with_axes = || inputs().filter(|input| input.shape.as_deref() != Some(&[]));
        match (inputs().any(has_open_batch), inputs().all(has_open_batch)) {
            (true, true) => Self::Open,
            (true, false) => Self::PartlyOpen,
            _ if with_axes().all(is_one) => Self::FixedAtOne,
            _ => Self::Fixed,
        }
    }

    /// `check_batch` stands for [`Model::check_batch`], for which callers wait in their own ways.
    pub(crate) fn batching(
        self,
        sample: &Plan,
        check_batch: impl FnOnce() -> Result<()>,
    ) -> Result<Batching> {
        match self {
            _ if sample.rows_stack() => Ok(Batching::Rows),
            Self::Open | Self::PartlyOpen => Ok(Batching::Whole),
            Self::FixedAtOne => check_batch().map(|()| Batching::Rows),
            Self::Fixed => Ok(Batching::Rows),
        }
    }
}

fn has_open_batch(input: &TensorInfo) -> bool {
    let shape = input.shape.as_deref();
    shape.is_none_or(|shape| matches!(shape, [Dimension::Open(_), ..]))
}

impl Model {
    /// How several samples run, given the plan for one.
    ///
    /// It fails with `InvalidShape` if the inputs' first axes are fixed at 1 and are shown to be no
    /// batch, as in a time-major LSTM.
    pub fn batching(&self, sample: &Plan) -> Result<Batching> {
        FirstAxes::of(self.info()).batching(sample, || self.check_batch())
    }
}

/// A model with the plans for any number of samples of the same shapes.
#[derive(Debug)]
pub struct Batches {
    model: Model,
    sample: Plan,
    /// Those of one sample.
    capacities: Vec<usize>,
    wholes: PlanCache,
}

impl Batches {
    /// Prepares one sample, as [`Model::prepare_row`] does.
    pub fn new(model: Model, stated: &Shapes) -> Result<Self> {
        Ok(Self {
            sample: model.prepare_row(stated)?,
            capacities: stated.capacities(model.info()),
            wholes: PlanCache::default(),
            model,
        })
    }

    /// The model.
    pub fn model(&self) -> &Model {
        &self.model
    }

    /// The plan for one sample.
    pub fn sample(&self) -> &Plan {
        &self.sample
    }

    /// A plan, and how many of its rows give the model's answer for `count` samples.
    ///
    /// A whole batch has `count` times the capacities, and the length of each open first axis.
    pub fn plan(&self, count: usize) -> Result<(Plan, usize)> {
        let refused = |error: crate::Error| error.within(format_args!("a batch of {count}"));
        if count == 1 || self.model.batching(&self.sample).map_err(refused)? == Batching::Rows {
            return Ok((self.sample.clone(), count));
        }

        let mut shapes = Vec::from_iter(self.sample.inputs().iter().map(|row| row.shape.clone()));
        for (shape, input) in shapes.iter_mut().zip(&self.model.info().inputs) {
            if let Some(batch) = shape.first_mut().filter(|_| has_open_batch(input)) {
                *batch = batch.saturating_mul(count);
            }
        }
        let prepare = || {
            let capacities = self.capacities.iter().map(|it| it.saturating_mul(count));
            (self.model).prepare_with_capacities(&shapes, &Vec::from_iter(capacities))
        };
        Ok((
            self.wholes
                .get_or_prepare(&shapes, &PortUse::default(), prepare)?,
            1,
        ))
    }
}
