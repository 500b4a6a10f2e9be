//! A model on a device.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::{Arc, OnceLock};

use microtome_abi::admin::{
    Command, ExplainFailure, LoadModel, PreparePlan, Reply, Shape, TENSOR_ID_BYTES,
    UpdateParameters,
};

use crate::driver::{Driver, unexpected_reply};
use crate::plan::{PlanInner, PortUse, Side};
use crate::stats::XstatSource;
use crate::{
    ElementType, Error, ModelInfo, ModelSource, OpError, Plan, Result, Tensor, TensorInfo, Xstat,
};

/// A loaded model. It is stopped and unloaded when it and all its plans have been dropped.
pub struct Model {
    loaded: Arc<Loaded>,
    info: ModelInfo,
    /// The positions of the inputs that may choose a branch.
    switches: Vec<u32>,
    /// Set once the device has found no reason against a batch.
    takes_batch: OnceLock<()>,
}

/// What follows an output that is smaller than its capacity.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Padding {
    Zeros,
    /// Whatever was there, so that spare room costs nothing.
    None,
}

/// A model's place on its device, which its plans share.
pub(crate) struct Loaded {
    pub driver: Arc<Driver>,
    pub id: u32,
    pub name: String,
}

impl Model {
    pub(crate) fn load(driver: &Arc<Driver>, source: &ModelSource) -> Result<Self> {
        let load = |file| LoadModel {
            file,
            quantized_io: source.quantized_io,
            label: source.label.clone(),
            path: source.path.clone(),
        };
        let (source, _) = source.parts()?;
        let read = |offset, piece: &mut [u8]| source.read(offset, piece);
        let reply = match driver.share_model(source.size(), read, load)? {
            Some(reply) => reply,
            None => driver
                .command_in_pieces(source.size(), read, |file| Command::LoadModel(load(file)))?,
        };
        let Reply::Model(info) = reply else {
            return Err(unexpected_reply());
        };
        let loaded = Arc::new(Loaded {
            driver: driver.clone(),
            id: info.id,
            name: info.name.clone(),
        });
        Ok(Self {
            loaded,
            switches: info.switches.clone(),
            info: ModelInfo::new(info)?,
            takes_batch: OnceLock::new(),
        })
    }

    /// The model's name, inputs and outputs. If it has operators that look inside strings, its inputs
    /// here are what those give: only a [`Session`](crate::Session) computes them.
    pub fn info(&self) -> &ModelInfo {
        &self.info
    }

    /// Prepares the model for rows whose inputs have these shapes, one for each input.
    ///
    /// Plans share their weights, so a second one is cheap. If data decides the shape of an output,
    /// use [`Self::prepare_with_capacities`].
    pub fn prepare(&self, shapes: &[impl AsRef<[usize]>]) -> Result<Plan> {
        self.prepare_with_capacities(shapes, &[])
    }

    /// As [`Self::prepare`], with the most elements that each output may have, for a model whose data
    /// decides a length or a branch. Zero stands for the shape that follows from the inputs' shapes.
    ///
    /// An output then has a buffer of its capacity, with zeros after its elements, and the plan has
    /// one more output, which [`Op::output_shape`](crate::Op::output_shape) reads. For any other
    /// model the capacities are ignored.
    pub fn prepare_with_capacities(
        &self,
        shapes: &[impl AsRef<[usize]>],
        capacities: &[usize],
    ) -> Result<Plan> {
        self.prepare_plan(shapes, capacities, &PortUse::default(), Padding::Zeros)
    }

    /// As [`Self::prepare_with_capacities`], for ops of one row in which the `inputs` and `outputs`
    /// at these positions are [`DeviceTensor`](crate::DeviceTensor)s. See [`Op::bind`](crate::Op::bind).
    ///
    /// If any output is, the plan has one more input, which holds their ids.
    pub fn prepare_resident(
        &self,
        shapes: &[impl AsRef<[usize]>],
        capacities: &[usize],
        inputs: &[usize],
        outputs: &[usize],
    ) -> Result<Plan> {
        let positions = |positions: &[usize]| {
            let narrow = |&position| u32::try_from(position).unwrap_or(u32::MAX);
            Vec::from_iter(BTreeSet::from_iter(positions.iter().map(narrow)))
        };
        let ports = PortUse {
            resident_inputs: positions(inputs),
            resident_outputs: positions(outputs),
            ..PortUse::default()
        };
        self.prepare_plan(shapes, capacities, &ports, Padding::Zeros)
    }

    pub(crate) fn prepare_plan(
        &self,
        shapes: &[impl AsRef<[usize]>],
        capacities: &[usize],
        ports: &PortUse,
        padding: Padding,
    ) -> Result<Plan> {
        let inputs = shapes
            .iter()
            .map(|shape| Shape::from(shape.as_ref()))
            .collect();
        let Reply::Plan(plan) = self
            .loaded
            .driver
            .command(Command::PreparePlan(PreparePlan {
                model: self.loaded.id,
                inputs,
                capacities: capacities.iter().map(|&it| it as u64).collect(),
                is_unpadded: padding == Padding::None,
                skipped_outputs: ports.skipped_outputs.clone(),
                resident_inputs: ports.resident_inputs.clone(),
                resident_outputs: ports.resident_outputs.clone(),
                switches: ports.switches.clone(),
            }))?
        else {
            return Err(unexpected_reply());
        };

        let input_shapes = shapes.iter().map(|shape| shape.as_ref().to_vec());
        let output_ids =
            (!ports.resident_outputs.is_empty()).then(|| vec![ports.resident_outputs.len()]);
        let input_ports = self
            .info
            .inputs
            .iter()
            .map(port)
            .chain([("output ids", ElementType::I64)]);
        Ok(Plan(Arc::new(PlanInner {
            model: self.loaded.clone(),
            process: self.loaded.driver.port.process,
            id: plan.id,
            inputs: Side::new("input", input_ports, input_shapes.chain(output_ids))
                .with_resident(&ports.resident_inputs, TENSOR_ID_BYTES),
            outputs: Side::new(
                "output",
                self.info
                    .outputs
                    .iter()
                    .map(port)
                    .chain([(&*self.lengths_name(), ElementType::I64)]),
                plan.outputs.iter().map(Shape::to_vec),
            )
            .with_resident(&ports.resident_outputs, 0),
            rows_stack: plan.rows_stack,
            has_lengths: plan.has_lengths,
            ports: ports.clone(),
            row_ticks: u64::MAX.into(),
        })))
    }

    /// The values of its switches, or none if `input` does not give each as one element.
    ///
    /// With them a merged decoder is one graph for each branch, instead of a model in stages.
    pub(crate) fn switches<'a>(&self, input: impl Fn(usize) -> Option<&'a Tensor>) -> Vec<bool> {
        let value = |&position: &u32| match input(position as usize)?.as_bytes() {
            [byte] => Some(*byte != 0),
            _ => None,
        };
        let values = self.switches.iter().map(value);
        values.collect::<Option<_>>().unwrap_or_default()
    }

    /// The name of the output that holds the others' shapes, which none of the others has.
    fn lengths_name(&self) -> String {
        let mut name = "lengths".to_owned();
        while self.info.outputs.iter().any(|output| output.name == name) {
            name.push('_');
        }
        name
    }

    /// The error of one of its ops, with the reason that the device has kept.
    pub fn explain(&self, error: OpError) -> Error {
        explain(&self.loaded.driver, self.loaded.id, error)
    }

    /// Fails if the first axes of the inputs are shown to be no batch, as in a time-major LSTM.
    pub(crate) fn check_batch(&self) -> Result<()> {
        if !self.is_batch_checked() {
            (self.loaded.driver).order(Command::CheckBatch(self.loaded.id))?;
            self.takes_batch.get_or_init(|| ());
        }
        Ok(())
    }

    /// Whether [`Self::check_batch`] would pass without asking the device.
    pub(crate) fn is_batch_checked(&self) -> bool {
        self.takes_batch.get().is_some()
    }

    /// Lets the model's ops run. The device must be started.
    pub fn start(&self) -> Result<()> {
        self.loaded
            .driver
            .order(Command::StartModel(self.loaded.id))
    }

    /// Makes the model's ops fail, those that are waiting or in a loop too. Other models go on.
    pub fn stop(&self) -> Result<()> {
        self.loaded.driver.order(Command::StopModel(self.loaded.id))
    }

    /// Unloads a stopped model and frees its memory. Every later call on it fails.
    ///
    /// It is refused while an [`Executable`](crate::Executable) launches the model.
    pub fn unload(&mut self) -> Result<()> {
        self.loaded.driver.hub.release_finished()?;
        self.loaded
            .driver
            .order(Command::UnloadModel(self.loaded.id))
    }

    /// Replaces a stopped model's weights. Its plans and ops stay valid, and a failure changes nothing.
    ///
    /// `parameters` is every initializer's bytes in file order, as [`ModelSource::parameters`] gives them.
    pub fn update_parameters(&mut self, parameters: &[u8]) -> Result<()> {
        let update = |parameters| {
            Command::UpdateParameters(UpdateParameters {
                model: self.loaded.id,
                parameters,
            })
        };
        let read = |offset: usize, piece: &mut [u8]| {
            piece.copy_from_slice(&parameters[offset..][..piece.len()]);
            Ok(())
        };
        let driver = &self.loaded.driver;
        let Reply::Model(info) = driver.command_in_pieces(parameters.len(), read, update)? else {
            return Err(unexpected_reply());
        };
        self.info = ModelInfo::new(info)?;
        Ok(())
    }

    /// The model's extended statistics, always in the same order: `ops`, `failed_ops`, `rows`,
    /// `batches`, and `avg_latency_ns`, `min_latency_ns` and `max_latency_ns` from enqueue to completion.
    pub fn xstats(&self) -> Result<Vec<Xstat>> {
        self.xstat_source().read(&[])
    }

    /// One of [`Self::xstats`].
    pub fn xstat(&self, name: &str) -> Result<u64> {
        self.xstat_source().read_one(name)
    }

    /// Restarts the named extended statistics from zero, or all of them if `names` is empty.
    pub fn reset_xstats(&self, names: &[&str]) -> Result<()> {
        self.xstat_source().reset(names)
    }

    fn xstat_source(&self) -> XstatSource<'_> {
        XstatSource {
            driver: &self.loaded.driver,
            model: self.loaded.id,
        }
    }
}

fn port(info: &TensorInfo) -> (&str, ElementType) {
    (&info.name, info.element_type)
}

/// [`Model::explain`], for the model with this id.
pub(crate) fn explain(driver: &Driver, model: u32, error: OpError) -> Error {
    let OpError::StageFailed { number } = error else {
        return error.into();
    };
    let explained = driver.order(Command::ExplainFailure(ExplainFailure { model, number }));
    explained.err().unwrap_or_else(unexpected_reply)
}

impl Drop for Loaded {
    fn drop(&mut self) {
        // They fail only if the model or the device has gone already.
        let _ = self.driver.order(Command::StopModel(self.id));
        let _ = self.driver.order(Command::UnloadModel(self.id));
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Model").field(&self.info).finish()
    }
}
