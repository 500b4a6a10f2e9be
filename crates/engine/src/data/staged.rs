//! Runs the models in which data decides a length, a branch or the turns of a loop.
//!
//! The compiler cuts such a model into stages and steers between them. Here each stage becomes a plan
//! of the back end, and runs in a lane that belongs to the model. Unlike any other op, one of these
//! allocates, and compiles the stages that it is the first to meet.

use std::any::Any;
use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use microtome_abi::admin::LENGTHS_PER_OUTPUT;
use microtome_compiler::ir::Constant;
use microtome_compiler::{
    Budget, Buffer, Device, Error, ErrorKind, Fault, Instance, Model, StagePlan, Stages, TensorType,
};
use microtome_os::clock;
use microtome_os::thread::lock;
use microtome_os::wait::Backoff;
use zerocopy::IntoBytes;

use super::stage_times::{self, StageTimes};
use crate::backend::{Backend, Lane, Outcome, Plan, Program};
use crate::crew;
use crate::probe::{Layer, Observer, Probe};

/// How many failures stay for their tenant to ask about.
const KEPT_FAILURES: usize = 64;

/// A model on a back end, with all that its plans share.
pub(crate) struct Runtime {
    pub model: Model,
    pub program: Mutex<Box<dyn Program>>,
    /// Set while the model is being stopped, which ends its ops that are running.
    pub is_stopping: AtomicBool,
    /// Those in use, and those from before the last recut, which keep the weights packed.
    stages: Mutex<[Arc<Stages>; 2]>,
    backend: Arc<dyn Backend>,
    budget: Budget,
    /// One for each op that has run at the same time as others, with its size.
    idle_lanes: Mutex<Vec<(usize, Box<dyn Lane>)>>,
    /// The latest, with their numbers.
    failures: Mutex<VecDeque<(u64, Error)>>,
}

impl Runtime {
    pub(crate) fn new(model: Model, backend: &Arc<dyn Backend>, budget: &Budget) -> Arc<Self> {
        Arc::new(Self {
            model,
            program: Mutex::new(backend.program(budget)),
            is_stopping: AtomicBool::new(false),
            stages: Mutex::new([(); 2].map(|()| Arc::new(Stages::new(budget)))),
            backend: backend.clone(),
            budget: budget.clone(),
            idle_lanes: Mutex::default(),
            failures: Mutex::default(),
        })
    }

    /// Has the plans and stages that are prepared from now on suit the VF's threads and SMs.
    pub(crate) fn set_threads(&self, threads: usize) {
        lock(&self.program).set_threads(threads);
        let [current, earlier] = &mut *lock(&self.stages);
        *earlier = std::mem::replace(current, Arc::new(Stages::new(&self.budget)));
    }

    /// The error behind a [`Fault::Reported`], unless many have followed it.
    pub(crate) fn failure(&self, number: u64) -> Option<Error> {
        let failures = lock(&self.failures);
        let found = failures.iter().find(|(own, _)| *own == number);
        found.map(|(_, error)| error.clone())
    }

    /// Keeps an op's error for its tenant to ask about.
    pub(crate) fn report(&self, error: Error) -> Fault {
        let mut failures = lock(&self.failures);
        let number = failures.back().map_or(0, |(last, _)| last + 1);
        if failures.len() == KEPT_FAILURES {
            failures.pop_front();
        }
        failures.push_back((number, error));
        Fault::Reported { number }
    }
}

/// A model in stages, for one set of input shapes.
pub(crate) struct StagedPlan {
    pub runtime: Arc<Runtime>,
    pub inputs: Vec<TensorType>,
    /// The room for each output of the model. Without lengths it is the output's very shape.
    pub outputs: Vec<TensorType>,
    /// The positions of the outputs that are left empty.
    pub skipped: Vec<usize>,
    /// Whether one more output gives the shapes of the others.
    pub has_lengths: bool,
    /// Whether the room that an output leaves is zeroed. If not, it is left as it was.
    pub is_padded: bool,
}

impl Plan for StagedPlan {
    fn max_rows(&self) -> usize {
        1
    }

    fn lane_bytes(&self) -> usize {
        0
    }

    fn kernels(&self) -> Vec<String> {
        vec!["stages that the data decides".to_owned()]
    }

    fn layers(&self) -> &[Layer] {
        match self.runtime.backend.offloads() {
            true => &[],
            false => &*stage_times::LAYERS,
        }
    }
}

fn own(plan: &dyn Plan) -> &StagedPlan {
    let plan: &dyn Any = plan;
    plan.downcast_ref().expect("it is given only staged plans")
}

/// Holds the inputs and outputs of one row, and does all its work inside `submit`.
#[derive(Default)]
pub(crate) struct StagedLane {
    inputs: Vec<Option<Result<Buffer, Error>>>,
    outputs: Vec<Output>,
    outcome: Option<Outcome>,
    fault: Option<Fault>,
    /// Present while an op is timed.
    times: Option<StageTimes>,
}

enum Output {
    Tensor(Constant),
    Padded(Buffer),
    Lengths(Vec<i64>),
    /// It is too large, and only its lengths go out.
    Withheld,
}

impl StagedLane {
    /// Frees the outputs once they have been copied, and the inputs of a row that did not run.
    pub(crate) fn clear(&mut self) {
        self.inputs.clear();
        self.outputs.clear();
    }

    fn run(&mut self, plan: &StagedPlan, device: &mut Stager) -> Result<Outcome, Error> {
        let (model, stages) = (&plan.runtime.model, &lock(&plan.runtime.stages)[0].clone());
        let shapes = plan.inputs.iter().map(|input| input.shape.clone());
        let buffers = self
            .inputs
            .drain(..)
            .flatten()
            .collect::<Result<Vec<_>, _>>()?;
        let cancelled = device.cancelled;
        let results = model.run(
            shapes.zip(buffers).collect(),
            (stages, &plan.skipped),
            device,
            cancelled,
        )?;

        let mut lengths = vec![0; results.len() * LENGTHS_PER_OUTPUT];
        for (index, (result, room)) in results.into_iter().zip(&plan.outputs).enumerate() {
            let (actual, name) = (result.tensor_type(), &model.outputs()[index].name);
            if !plan.has_lengths && actual != room {
                let message = format!(
                    "output {name:?} is {actual}, and its plan has room for {room}: prepare the model \
                     with a capacity for it"
                );
                return Err(Error::new(ErrorKind::InvalidShape, message));
            }
            let entries = [actual.shape.len()]
                .into_iter()
                .chain(actual.shape.iter().copied());
            for (place, entry) in lengths[index * LENGTHS_PER_OUTPUT..]
                .iter_mut()
                .zip(entries)
            {
                *place = entry as i64;
            }

            let elements = actual.elements();
            self.outputs.push(if elements > room.elements() {
                self.fault = Some(Fault::OverCapacity {
                    output: index,
                    elements,
                });
                Output::Withheld
            } else if elements < room.elements() && plan.is_padded {
                let mut padded =
                    Buffer::untouched(room.bytes(), &plan.runtime.budget, "an output")?;
                padded
                    .part_mut(0..actual.bytes())
                    .copy_from_slice(result.bytes());
                Output::Padded(padded)
            } else {
                Output::Tensor(result.settle()?)
            });
        }
        self.outputs.push(Output::Lengths(lengths));
        Ok(self.fault.map_or(Outcome::Done, |_| Outcome::OverCapacity))
    }
}

impl Lane for StagedLane {
    /// Empty if the quota has no room for it. The op then fails when it is submitted.
    fn input(&mut self, plan: &dyn Plan, index: usize) -> &mut [u8] {
        let (plan, inputs) = (own(plan), &mut self.inputs);
        let bytes = plan.inputs[index].bytes();
        inputs.resize_with(plan.inputs.len(), || None);
        match inputs[index].insert(Buffer::untouched(bytes, &plan.runtime.budget, "an input")) {
            Ok(buffer) => buffer.part_mut(0..bytes),
            Err(_) => &mut [],
        }
    }

    fn submit(&mut self, plan: &dyn Plan, _rows: usize, cancelled: &AtomicBool) {
        let (plan, runtime) = (own(plan), &*own(plan).runtime);
        self.inputs.truncate(plan.inputs.len());
        self.outputs.clear();
        self.fault = None;
        let mut device = Stager {
            runtime,
            cancelled,
            lane: lock(&runtime.idle_lanes).pop(),
            has_failed: false,
            times: self.times,
        };

        // This compiles, and the process of a GPU serves other tenants too.
        let result = catch_unwind(AssertUnwindSafe(|| self.run(plan, &mut device)));
        let result =
            result.unwrap_or_else(|_| Err(Error::unsupported("compiling the model crashed")));
        self.times = device.times;
        lock(&runtime.idle_lanes).extend(device.lane);
        self.outcome = Some(result.unwrap_or_else(|error| {
            self.clear();
            self.fault = Some(match error.kind() {
                _ if device.has_failed => return Outcome::DeviceFailed,
                ErrorKind::Cancelled => return Outcome::Cancelled,
                ErrorKind::Fault(fault) => fault,
                _ => runtime.report(error),
            });
            Outcome::RowsFaulted
        }));
    }

    fn submit_probed(
        &mut self,
        plan: &dyn Plan,
        rows: usize,
        cancelled: &AtomicBool,
        probe: Probe<'_>,
        observer: &mut dyn Observer,
    ) {
        let is_timed = matches!(probe, Probe::Time) && !plan.layers().is_empty();
        self.times = is_timed.then(StageTimes::default);
        let start = clock::now();
        self.submit(plan, rows, cancelled);
        if let Some(times) = self.times.take() {
            let ticks = clock::now().saturating_sub(start);
            times.report(clock::to_nanoseconds(ticks), observer);
        }
    }

    fn poll(&mut self) -> Option<Outcome> {
        self.outcome
    }

    /// No row is ever running when this can be called.
    fn cancel(&mut self) {}

    /// It may be shorter than the plan's room for it.
    fn output(&self, _plan: &dyn Plan, index: usize) -> &[u8] {
        match self.outputs.get(index) {
            Some(Output::Tensor(tensor)) => tensor.bytes(),
            Some(Output::Padded(buffer)) => buffer.bytes(),
            Some(Output::Lengths(lengths)) => lengths.as_bytes(),
            Some(Output::Withheld) | None => &[],
        }
    }

    fn fault(&self, _row: usize) -> Option<Fault> {
        self.fault
    }
}

/// The back end, as the stages of one op see it.
struct Stager<'a> {
    runtime: &'a Runtime,
    cancelled: &'a AtomicBool,
    lane: Option<(usize, Box<dyn Lane>)>,
    has_failed: bool,
    times: Option<StageTimes>,
}

impl Stager<'_> {
    /// The op's lane, ready for `stage`.
    fn lane_for(&mut self, stage: &Arc<dyn Plan>) -> Result<&mut dyn Lane, Error> {
        let Runtime {
            backend, budget, ..
        } = self.runtime;
        let needed = stage.lane_bytes();
        self.lane.take_if(|(bytes, _)| *bytes < needed);
        let (_, lane) = match &mut self.lane {
            Some(lane) => lane,
            none => none.insert((needed, backend.stage_lane(needed, budget)?)),
        };
        lane.admit(stage)?;
        Ok(&mut **lane)
    }
}

impl Device for Stager<'_> {
    fn is_interrupted(&self) -> bool {
        self.runtime.is_stopping.load(Ordering::Relaxed) || microtome_os::deadline::has_passed()
    }

    fn prepare(&mut self, stage: &Instance) -> Result<StagePlan, Error> {
        let plan = lock(&self.runtime.program).prepare_stage(stage);
        self.has_failed = self.runtime.backend.failure().is_some();
        Ok(Arc::new(plan?))
    }

    fn run(
        &mut self,
        plan: &StagePlan,
        inputs: &[&[u8]],
        outputs: &mut [&mut [u8]],
    ) -> Result<(), Error> {
        let stage = plan
            .downcast_ref::<Arc<dyn Plan>>()
            .expect("it is from `prepare`");
        let (plan, cancelled, mut times) = (&**stage, self.cancelled, self.times);
        let lane = match self.lane_for(stage) {
            Ok(lane) => lane,
            Err(error) => {
                self.has_failed = self.runtime.backend.failure().is_some();
                return Err(error);
            }
        };

        for (index, input) in inputs.iter().enumerate() {
            crew::copy(input, &mut lane.input(plan, index)[..input.len()]);
        }
        match &mut times {
            Some(times) => {
                let observer = &mut times.of(plan.layers());
                lane.submit_probed(plan, 1, cancelled, Probe::Time, observer);
            }
            None => lane.submit(plan, 1, cancelled),
        }
        let mut backoff = Backoff::default();
        let outcome = loop {
            match lane.poll() {
                Some(outcome) => break outcome,
                None if cancelled.load(Ordering::Relaxed) => lane.cancel(),
                None => {}
            }
            backoff.pause_awake();
        };

        if outcome != Outcome::Done {
            let fault = (outcome == Outcome::RowsFaulted)
                .then(|| lane.fault(0))
                .flatten();
            self.has_failed = outcome == Outcome::DeviceFailed;
            let kind = fault.map_or(ErrorKind::Cancelled, ErrorKind::Fault);
            return Err(Error::new(kind, "a stage has no result"));
        }
        for (index, output) in outputs.iter_mut().enumerate() {
            crew::copy(&lane.output(plan, index)[..output.len()], output);
        }
        self.times = times;
        Ok(())
    }
}
