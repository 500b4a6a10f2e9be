//! Commands that load models and prepare their plans.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use microtome_abi::admin::{
    ExplainFailure, Failure, FailureKind, LoadModel, PreparePlan, ReleasePlan, Reply, Shape,
    UpdateParameters,
};
use microtome_compiler::{Charge, ImportOptions, Model};

use super::label::{self, Fingerprint};
use super::plans::Prepared;
use super::replies::{describe, failure, fit, invalid, wrong_state};
use super::sharing::{Imported, Outline};
use super::stats::ModelStats;
use super::tenancy::Tenancy;
use crate::data::{ModelCounters, ModelEntry, ModelTable, ServedPlan};
use crate::link::View;
use crate::lock;
use crate::resident::TensorTable;

/// The most plans that one model may have at once.
const MAX_PLANS: usize = 256;

/// A model with so many plans meets ever new lengths, and releases a plan for nearly each op.
const MANY_PLANS: usize = 16;

pub(super) struct Loaded {
    compiled: Compiled,
    started: bool,
    pub stats: ModelStats,
    _counters_charge: Charge,
}

/// All that depends on a model's parameters.
struct Compiled {
    imported: Arc<Imported>,
    tensors: Arc<TensorTable>,
    plans: BTreeMap<u32, Prepared>,
}

impl Compiled {
    fn prepare(
        &self,
        request: &PreparePlan,
        id: u32,
        counters: &Arc<ModelCounters>,
    ) -> Result<Prepared, Failure> {
        if let Some(screened) = &self.imported.screened {
            let shapes: Vec<_> = request.inputs.iter().map(Shape::to_vec).collect();
            lock(screened).bind(&shapes).map_err(failure)?;
        }
        Prepared::new(&self.imported.runtime, &self.tensors, request, id, counters)
    }

    fn plan(&self, id: u32) -> Option<&Arc<ServedPlan>> {
        self.plans.get(&id).map(|prepared| &prepared.served)
    }

    fn lane_bytes(&self) -> Option<usize> {
        self.plans
            .values()
            .filter_map(|prepared| prepared.served.lane_bytes())
            .max()
    }
}

impl Loaded {
    pub(super) fn lane_bytes(&self) -> Option<usize> {
        self.compiled.lane_bytes()
    }

    pub(super) fn is_started(&self) -> bool {
        self.started
    }

    pub(super) fn plan(&self, id: u32) -> Option<&Arc<ServedPlan>> {
        self.compiled.plan(id)
    }

    fn require_stopped(&self, action: &str) -> Result<(), Failure> {
        match self.started {
            true => Err(wrong_state(format!(
                "the model is started: stop it before you {action}"
            ))),
            false => Ok(()),
        }
    }
}

/// The model's part of a dump.
impl fmt::Display for Loaded {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let state = if self.started { "started" } else { "stopped" };
        writeln!(
            formatter,
            "{:?}: {state}",
            self.compiled.imported.runtime.model.name()
        )?;
        for (
            id,
            Prepared {
                request, served, ..
            },
        ) in &self.compiled.plans
        {
            let input_shapes: Vec<_> = request.inputs.iter().map(Shape::to_vec).collect();
            let (rows, bytes) = (served.max_rows, served.plan.lane_bytes());
            writeln!(
                formatter,
                "  plan {id} for {input_shapes:?}: up to {rows} rows in {bytes} bytes"
            )?;
            for kernel in served.plan.kernels() {
                writeln!(formatter, "    {}", kernel.replace(char::is_control, "?"))?;
            }
        }
        Ok(())
    }
}

impl Tenancy {
    pub(super) fn model(&mut self, id: u32) -> Result<&mut Loaded, Failure> {
        self.models
            .get_mut(&id)
            .ok_or_else(|| invalid(format!("no model with id {id} is loaded")))
    }

    pub(super) fn new_id(&mut self) -> Result<u32, Failure> {
        let spent = || {
            Failure::new(
                FailureKind::OutOfMemory,
                "every id has been used: reset the device",
            )
        };
        self.last_id = self.last_id.checked_add(1).ok_or_else(spent)?;
        Ok(self.last_id)
    }

    pub(super) fn require_room_for_model(&self) -> Result<(), Failure> {
        let limit = self.limits()?.models;
        if self.models.len() >= limit as usize {
            let message =
                format!("the device is configured for {limit} models, and that many are loaded");
            return Err(Failure::new(FailureKind::OutOfMemory, message));
        }
        Ok(())
    }

    pub(super) fn has_imported(&self, model: &Arc<Imported>) -> bool {
        (self.models.values()).any(|loaded| Arc::ptr_eq(&loaded.compiled.imported, model))
    }

    pub(super) fn load(&mut self, request: &LoadModel) -> Result<Reply, Failure> {
        let (staged, _loading) = (self.staged.take(), self.loading.take());
        self.require_room_for_model()?;

        let budget = &self.engine.budget;
        let file = self.complete(staged, request.file, "the model's file")?;
        let (bytes, quantized_io) = (file.bytes().len(), request.quantized_io);
        let options = ImportOptions { quantized_io };
        let screened =
            (self.engine.screen.get()).map(|it| it.import(file.bytes(), options, budget));
        let screened = screened.transpose().map_err(failure)?;
        let (fingerprint, digest) = (
            Fingerprint::of(file.bytes()),
            self.digest_to_share(file.bytes()),
        );
        let model = Model::import_owned(file, options, budget).map_err(failure)?;

        let imported = Imported::new(&self.engine, model, screened, fingerprint);
        if let Some(digest) = digest {
            let outline = Outline {
                bytes,
                quantized_io,
            };
            self.engine.shared_models.add(outline, digest, &imported);
        }
        self.add_model(imported, request)
    }

    pub(super) fn add_model(
        &mut self,
        imported: Arc<Imported>,
        request: &LoadModel,
    ) -> Result<Reply, Failure> {
        let (id, model) = (self.new_id()?, &imported.runtime.model);
        let reply = describe(id, model)?;
        let charge = (self.engine.budget)
            .charge(size_of::<ModelCounters>(), "the model's counters")
            .map_err(failure)?;
        let label = match &*request.label {
            "" => label::of_graph(model.name(), imported.fingerprint),
            given => given.to_owned(),
        };
        let slot = self.engine.counters.slot(&label, &request.path);
        let compiled = Compiled {
            imported,
            tensors: self.tensors.clone(),
            plans: BTreeMap::new(),
        };
        self.models.insert(
            id,
            Loaded {
                compiled,
                started: false,
                stats: ModelStats::new(slot),
                _counters_charge: charge,
            },
        );
        self.stats.loaded += 1;
        self.offer();
        Ok(reply)
    }

    pub(super) fn unload(&mut self, id: u32) -> Result<(), Failure> {
        self.model(id)?.require_stopped("unload it")?;
        self.require_unused("model", |graph| graph.uses_model(id))?;
        self.models.remove(&id);
        self.stats.unloaded += 1;
        self.withdraw();
        Ok(())
    }

    pub(super) fn start_model(&mut self, id: u32) -> Result<(), Failure> {
        if !self.started {
            return Err(wrong_state(
                "the device is stopped: start it before you start a model",
            ));
        }
        if !std::mem::replace(&mut self.model(id)?.started, true) {
            self.stats.started += 1;
            self.offer();
        }
        Ok(())
    }

    pub(super) fn stop_model(&mut self, id: u32) -> Result<(), Failure> {
        if std::mem::replace(&mut self.model(id)?.started, false) {
            self.stats.stopped += 1;
            // The withdrawal waits for the batch that is running, and a loop may never end.
            let runtime = self.model(id)?.compiled.imported.runtime.clone();
            runtime.is_stopping.store(true, Ordering::Relaxed);
            self.withdraw();
            runtime.is_stopping.store(false, Ordering::Relaxed);
        }
        Ok(())
    }

    pub(super) fn prepare(&mut self, request: &PreparePlan) -> Result<Reply, Failure> {
        let id = self.new_id()?;
        let Loaded {
            compiled, stats, ..
        } = self.model(request.model)?;
        if compiled.plans.len() == MAX_PLANS {
            let message =
                format!("the model has {MAX_PLANS} plans, which is the most: drop one first");
            return Err(Failure::new(FailureKind::OutOfMemory, message));
        }

        let prepared = compiled.prepare(request, id, &stats.counters)?;
        let reply = fit(Reply::Plan(prepared.info.clone()))?;

        self.size_lanes(prepared.served.lane_bytes())?;
        self.model(request.model)?
            .compiled
            .plans
            .insert(id, prepared);
        self.offer();
        Ok(reply)
    }

    /// The error that an op of a model in stages has met.
    pub(super) fn explain(&mut self, request: &ExplainFailure) -> Result<Failure, Failure> {
        let error = self
            .model(request.model)?
            .compiled
            .imported
            .runtime
            .failure(request.number);
        (error.map(failure))
            .ok_or_else(|| invalid("the op has failed, and too many have failed since to say why"))
    }

    pub(super) fn check_batch(&mut self, id: u32) -> Result<(), Failure> {
        if self
            .model(id)?
            .compiled
            .imported
            .runtime
            .model
            .works_along_first_axes()
        {
            let message = "the model steps or sums along the first axis of an input, so that axis is no batch";
            return Err(Failure::new(FailureKind::InvalidShape, message));
        }
        Ok(())
    }

    pub(super) fn release(&mut self, request: &ReleasePlan) -> Result<(), Failure> {
        let ReleasePlan { model, plan } = *request;
        self.require_unused("plan", |graph| graph.uses_plan(model, plan))?;
        let compiled = &mut self.model(model)?.compiled;
        let Some(Prepared { served, .. }) = compiled.plans.remove(&plan) else {
            return Err(invalid(format!("the model has no plan with id {plan}")));
        };

        // Freeing it at once means waiting for every batch that is running, and so would the next command.
        let frees_lanes = served.lane_bytes().map(|it| it / 2) > compiled.lane_bytes();
        if compiled.plans.len() >= MANY_PLANS && !frees_lanes {
            self.released.push(served);
            self.offer();
        } else {
            drop(served);
            self.withdraw();
        }
        self.released.retain(|plan| Arc::strong_count(plan) > 1);
        Ok(())
    }

    /// Compiles the model, its plans and their graphs again, and swaps them in only if every one succeeds.
    pub(super) fn update_parameters(
        &mut self,
        request: &UpdateParameters,
    ) -> Result<Reply, Failure> {
        let (id, staged) = (request.model, self.staged.take());
        self.model(id)?.require_stopped("update its parameters")?;
        let parameters = self.complete(staged, request.parameters, "the parameter buffer")?;
        let engine = self.engine.clone();

        let Loaded {
            compiled: old,
            stats,
            ..
        } = self.model(id)?;
        let screened =
            (old.imported.screened.as_ref()).map(|it| lock(it).with_parameters(parameters.bytes()));
        let screened = screened.transpose().map_err(failure)?;
        let model = old
            .imported
            .runtime
            .model
            .with_parameters(parameters.bytes())
            .map_err(failure)?;
        drop(parameters);
        let reply = describe(id, &model)?;
        let mut new = Compiled {
            imported: Imported::new(&engine, model, screened, old.imported.fingerprint),
            tensors: old.tensors.clone(),
            plans: BTreeMap::new(),
        };
        for (&plan, before) in &old.plans {
            let after = new.prepare(&before.request, plan, &stats.counters)?;
            if after.output_types != before.output_types
                || before.info.rows_stack && !after.info.rows_stack
            {
                return Err(invalid(
                    "the new parameters change the model's outputs: load it anew instead",
                ));
            }
            new.plans.insert(plan, after);
        }

        let graphs = self.graphs_with_plans(Some(id), |_, plan| new.plan(plan).cloned())?;
        self.size_lanes(new.lane_bytes())?;
        self.model(id)?.compiled = new;
        self.graphs.extend(graphs);
        self.withdraw();
        Ok(reply)
    }

    /// Swaps every plan for one that suits what the VF has after a recut.
    pub(super) fn prepare_again(&mut self) -> Result<(), Failure> {
        self.superseded.retain(|plan| plan.strong_count() > 0);
        let ids = Vec::from_iter(self.models.keys().copied());
        let prepared = ids.iter().try_for_each(|&id| self.prepare_model_again(id));
        // Last, since a graph may launch several models.
        let result = prepared.and_then(|()| {
            let graphs = self
                .graphs_with_plans(None, |model, plan| self.models[&model].plan(plan).cloned())?;
            self.graphs.extend(graphs);
            Ok(())
        });
        self.withdraw();
        result
    }

    fn prepare_model_again(&mut self, id: u32) -> Result<(), Failure> {
        let compiled = &self.models[&id].compiled;
        compiled
            .imported
            .runtime
            .set_threads(self.engine.plan_threads());
        for plan in Vec::from_iter(compiled.plans.keys().copied()) {
            let Loaded {
                compiled, stats, ..
            } = &self.models[&id];
            let before = &compiled.plans[&plan];
            // The same shapes have passed the screen already.
            let after = Prepared::new(
                &compiled.imported.runtime,
                &compiled.tensors,
                &before.request,
                plan,
                &stats.counters,
            )?;
            self.superseded.push(Arc::downgrade(&before.served));
            self.size_lanes(after.served.lane_bytes())?;
            self.model(id)?.compiled.plans.insert(plan, after);
        }
        self.withdraw();
        Ok(())
    }

    /// Shows the data path all that commands can name as it now is, after something was added.
    pub(super) fn offer(&self) -> View {
        let entry = |(&id, loaded): (&u32, &Loaded)| ModelEntry {
            id,
            started: loaded.started,
            plans: loaded
                .compiled
                .plans
                .values()
                .map(|prepared| prepared.served.clone())
                .collect(),
        };
        let models = ModelTable(self.models.iter().map(entry).collect());
        let (graphs, memory) = (self.graph_table(), self.allocations.table());
        let queries = self.query_table();
        let change = |view: &mut View| {
            view.queries = queries;
            (view.models, view.graphs, view.memory) = (models, graphs, memory);
        };
        self.link.publish(change).1
    }

    /// The same after something was removed. When it returns, that is out of use and its memory is free.
    pub(super) fn withdraw(&mut self) {
        self.link.retire(self.offer());
        self.released.clear();
        self.trim_lanes();
    }
}
