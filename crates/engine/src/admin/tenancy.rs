//! The state of an enabled function, and the commands that concern the device as a whole.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::{Arc, Weak};

use microtome_abi::QueueId;
use microtome_abi::admin::{Command, Configure, DeviceInfo, Failure, Reply};

use super::graphs::Instance;
use super::memory::Allocations;
use super::metrics::Metrics;
use super::models::Loaded;
use super::replies::{invalid, shorten_text, wrong_state};
use super::sharing::Loading;
use super::staging::Staged;
use super::stats::DeviceStats;
use crate::Engine;
use crate::data::ServedPlan;
use crate::link::Link;
use crate::resident::TensorTable;

const MAX_QUEUE_PAIRS: u32 = 63;
const MAX_MODELS: u32 = 1024;

const _: () = assert!(MAX_QUEUE_PAIRS as usize == QueueId::COUNT - 1);

pub(super) struct Tenancy {
    pub engine: Arc<Engine>,
    pub link: Arc<Link>,
    /// Absent until the device is configured.
    limits: Option<Configure>,
    pub started: bool,
    pub models: BTreeMap<u32, Loaded>,
    /// Plans that a queue may still know of, kept so that no engine thread has to free them.
    pub released: Vec<Arc<ServedPlan>>,
    /// Plans that a recut has replaced. A list may be in the middle of one, so the lanes must fit them.
    pub superseded: Vec<Weak<ServedPlan>>,
    /// The pieces so far of what the next load or update takes.
    pub staged: Option<Staged>,
    /// Present while other clients wait for the file that this one has been told to send.
    pub loading: Option<Loading>,
    pub graphs: BTreeMap<u32, Instance>,
    pub allocations: Allocations,
    pub tensors: Arc<TensorTable>,
    /// The last id given to a model, a plan or a graph.
    pub last_id: u32,
    pub stats: DeviceStats,
    /// Absent until the client asks, since finding what can be measured takes time.
    pub metrics: Option<Metrics>,
}

impl Tenancy {
    pub(super) fn new(engine: Arc<Engine>, link: Arc<Link>) -> Self {
        let stats = DeviceStats::default();
        Self {
            tensors: Arc::new(TensorTable::new(&engine.backend, &engine.budget)),
            engine,
            link,
            limits: None,
            started: false,
            models: BTreeMap::new(),
            released: Vec::new(),
            superseded: Vec::new(),
            staged: None,
            loading: None,
            graphs: BTreeMap::new(),
            allocations: Allocations::default(),
            last_id: 0,
            stats,
            metrics: None,
        }
    }

    pub(super) fn execute(&mut self, command: Command) -> Result<Reply, Failure> {
        match command {
            Command::Identify(()) => return Ok(self.identify()),
            Command::Configure(limits) => self.configure(limits)?,
            Command::CreateQueue(request) => self.create_queue(&request)?,
            Command::DeleteQueue(number) => self.delete_queue(self.queue_or_list_id(number)?),
            Command::CancelQueue(number) => self.cancel_queue(number)?,
            Command::Start(()) => self.start()?,
            Command::Stop(()) => self.stop(),
            Command::Stage(request) => {
                let staged = self.stage(&request);
                // The file will not come, if its pieces have been dropped.
                self.loading.take_if(|_| self.staged.is_none());
                staged?;
            }
            Command::ShareModel(request) => return self.share(&request),
            Command::LoadModel(request) => return self.load(&request),
            Command::UnloadModel(id) => self.unload(id)?,
            Command::StartModel(id) => self.start_model(id)?,
            Command::StopModel(id) => self.stop_model(id)?,
            Command::UpdateParameters(request) => return self.update_parameters(&request),
            Command::PreparePlan(request) => return self.prepare(&request),
            Command::ExplainFailure(request) => return Err(self.explain(&request)?),
            Command::CheckBatch(id) => self.check_batch(id)?,
            Command::ReleasePlan(request) => self.release(&request)?,
            Command::ReadStats(selection) => return self.read_stats(&selection),
            Command::ResetStats(selection) => self.reset_stats(&selection)?,
            Command::Selftest(()) => super::selftest::run(&self.engine)?,
            Command::Dump(()) => return Ok(Reply::Text(shorten_text(self.dump()))),
            Command::CreateList(request) => return self.create_list(&request),
            Command::Allocate(bytes) => return self.allocate(bytes),
            Command::Free(address) => self.free(address)?,
            Command::Instantiate(request) => return self.instantiate(&request),
            Command::ReleaseGraph(id) => self.release_graph(id)?,
            Command::ListKernels(request) => return self.list_kernels(&request),
            Command::WriteTensor(request) => self.write_tensor(&request)?,
            Command::ReadTensor(request) => self.read_tensor(&request)?,
            Command::ReleaseTensors(request) => self.tensors.release(&request.ids),
            Command::Metrics(request) => return self.measure(request),
        }
        Ok(Reply::Done(()))
    }

    fn identify(&self) -> Reply {
        let (
            Engine {
                backend, budget, ..
            },
            settings,
        ) = (&*self.engine, self.engine.settings());
        Reply::Device(DeviceInfo {
            backend: backend.name(),
            threads: u32::try_from(settings.threads).unwrap_or(u32::MAX),
            numa_node: settings.numa_node,
            memory_bytes: budget.limit() as u64,
            memory_used_bytes: budget.used() as u64,
            memory_peak_bytes: budget.peak() as u64,
            max_queue_pairs: MAX_QUEUE_PAIRS,
            max_models: MAX_MODELS,
            clock_ns: microtome_os::clock::monotonic_nanoseconds(),
        })
    }

    pub(super) fn limits(&self) -> Result<&Configure, Failure> {
        self.limits
            .as_ref()
            .ok_or_else(|| wrong_state("the device is not configured: configure it first"))
    }

    pub(super) fn require_stopped(&self, action: &str) -> Result<(), Failure> {
        match self.started {
            true => Err(wrong_state(format!(
                "the device is started: stop it before you {action}"
            ))),
            false => Ok(()),
        }
    }

    fn configure(&mut self, limits: Configure) -> Result<(), Failure> {
        self.require_stopped("configure it")?;
        for (what, asked, most) in [
            ("queue pairs", limits.queue_pairs, MAX_QUEUE_PAIRS),
            ("models", limits.models, MAX_MODELS),
        ] {
            if !(1..=most).contains(&asked) {
                return Err(invalid(format!(
                    "asked for {asked} {what}, and the device takes 1 to {most}"
                )));
            }
        }
        if self.models.len() > limits.models as usize {
            let (loaded, asked) = (self.models.len(), limits.models);
            return Err(wrong_state(format!(
                "{loaded} models are loaded, which is more than {asked}"
            )));
        }

        QueueId::all().for_each(|queue| self.delete_queue(queue));
        self.limits = Some(limits);
        Ok(())
    }

    fn start(&mut self) -> Result<(), Failure> {
        self.limits()?;
        self.started = true;
        self.link.set_halted(false);
        Ok(())
    }

    fn stop(&mut self) {
        self.started = false;
        self.link.set_halted(true);
        let link = self.link.id;
        for executor in self.link.executors() {
            executor.change(move |runner| runner.flush(link));
        }
    }

    fn dump(&self) -> String {
        let (
            Engine {
                backend, budget, ..
            },
            settings,
        ) = (&*self.engine, self.engine.settings());
        let queues = QueueId::all().filter(|&queue| self.link.executor(queue).is_some());
        let mut text = format!(
            "back end: {}\nstate: {}\ncores: {:?}\nmemory: {} of {} bytes\nqueue pairs: {}\n",
            backend.name(),
            if self.started { "started" } else { "stopped" },
            settings.cores,
            budget.used(),
            budget.limit(),
            queues.count(),
        );
        for (id, loaded) in &self.models {
            let _ = write!(text, "model {id} {loaded}");
        }
        for (id, instance) in &self.graphs {
            let _ = writeln!(text, "graph {id}: {instance}");
        }
        text
    }
}

impl Drop for Tenancy {
    fn drop(&mut self) {
        // Once more, since a Start may have overtaken the reset or the failure.
        self.link.set_halted(true);
        QueueId::all().for_each(|queue| self.delete_queue(queue));
        self.graphs.clear();
        self.metrics = None;
        self.staged = None;
        self.loading = None;
        self.models.clear();
        self.allocations.clear();
        self.tensors.clear();
        self.withdraw();
        self.engine.publish_memory_use();
    }
}
