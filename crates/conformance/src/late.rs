//! A back end that completes late, as a GPU does: the CPU's kernels on a thread for each lane.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::JoinHandle;

use microtome_compiler::{Budget, Error, Fault, Graph};
use microtome_cpu::CpuBackend;
use microtome_engine::backend::{Backend, Extents, Lane, Outcome, Plan, Program};
use microtome_engine::probe::{Layer, Observer, Probe};

use crate::rig::wait_until;

/// Clones share their controls, so a test keeps one and gives another to the device.
#[derive(Clone, Default)]
pub struct LateBackend(Arc<Controls>);

#[derive(Default)]
struct Controls {
    held: AtomicBool,
    holds_several_rows: AtomicBool,
    broken: AtomicBool,
    failed: AtomicBool,
    in_flight: AtomicUsize,
    stalls: AtomicBool,
    stalled: AtomicUsize,
    uses_dma: AtomicBool,
    stalls_copies: AtomicBool,
}

impl Controls {
    /// Keeps the calling thread for as long as `flag` is set, and returns whether it did.
    fn stall_while(&self, flag: &AtomicBool) -> bool {
        let stalls = flag.load(SeqCst);
        if stalls {
            self.stalled.fetch_add(1, SeqCst);
            wait_until(|| !flag.load(SeqCst));
            self.stalled.fetch_sub(1, SeqCst);
        }
        stalls
    }

    fn stall(&self) -> bool {
        self.stall_while(&self.stalls)
    }

    fn stall_copy(&self) {
        self.stall_while(&self.stalls_copies);
    }
}

impl LateBackend {
    /// Batches in flight for each engine thread.
    pub const LANES: usize = 3;
    /// Few and odd, so that most ops are sliced, and at awkward places.
    pub const MAX_ROWS: usize = 13;
    /// What it says after [`Self::fail`].
    pub const FAILURE: &str = "the hardware was told to fail";

    /// While held, no batch ends unless it is cancelled.
    pub fn hold(&self, held: bool) {
        self.0.held.store(held, SeqCst);
    }

    /// From now on, no batch of more than one row ends unless it is cancelled.
    pub fn hold_several_rows(&self) {
        self.0.holds_several_rows.store(true, SeqCst);
    }

    /// While it stalls, a batch or a compilation keeps the thread that began it, even if it is cancelled.
    pub fn stall(&self, stalls: bool) {
        self.0.stalls.store(stalls, SeqCst);
    }

    /// The same for a lane's own DMA, and for its fetching of an output.
    pub fn stall_copies(&self, stalls: bool) {
        self.0.stalls_copies.store(stalls, SeqCst);
    }

    /// The threads that it keeps by stalling.
    pub fn stalled(&self) -> usize {
        self.0.stalled.load(SeqCst)
    }

    /// Makes its lanes accept the large tensors that they are offered for their own DMA.
    pub fn use_dma(&self) {
        self.0.uses_dma.store(true, SeqCst);
    }

    /// Makes the next poll of any lane panic.
    pub fn break_once(&self) {
        self.0.broken.store(true, SeqCst);
    }

    /// Makes it say that its hardware has failed.
    pub fn fail(&self) {
        self.0.failed.store(true, SeqCst);
    }

    /// Batches that were submitted, and that no poll has yet found to be over.
    pub fn in_flight(&self) -> usize {
        self.0.in_flight.load(SeqCst)
    }
}

impl Backend for LateBackend {
    fn name(&self) -> String {
        "cpu (late)".to_owned()
    }

    fn lanes(&self) -> usize {
        Self::LANES
    }

    fn offloads(&self) -> bool {
        true
    }

    fn program(&self, budget: &Budget) -> Box<dyn Program> {
        Box::new(LateProgram(
            CpuBackend::new().program(budget),
            self.0.clone(),
        ))
    }

    fn lane(&self, bytes: usize, budget: &Budget) -> Result<Box<dyn Lane>, Error> {
        let lane = CpuBackend::new().lane(bytes, budget)?;
        Ok(Box::new(LateLane::new(lane, self.0.clone())))
    }

    fn failure(&self) -> Option<String> {
        self.0.failed.load(SeqCst).then(|| Self::FAILURE.to_owned())
    }
}

struct LateProgram(Box<dyn Program>, Arc<Controls>);

impl Program for LateProgram {
    fn prepare(&mut self, graph: Graph) -> Result<Arc<dyn Plan>, Error> {
        self.1.stall();
        Ok(Arc::new(LatePlan(self.0.prepare(graph)?)))
    }
}

struct LatePlan(Arc<dyn Plan>);

impl Plan for LatePlan {
    fn max_rows(&self) -> usize {
        self.0.max_rows().min(LateBackend::MAX_ROWS)
    }

    fn lane_bytes(&self) -> usize {
        self.0.lane_bytes()
    }

    fn kernels(&self) -> Vec<String> {
        self.0.kernels()
    }

    fn layers(&self) -> &[Layer] {
        self.0.layers()
    }
}

fn cpu_plan(plan: &dyn Plan) -> &Arc<dyn Plan> {
    let plan: &dyn Any = plan;
    &plan.downcast_ref::<LatePlan>().expect("our own plan").0
}

struct Job {
    lane: Box<dyn Lane>,
    plan: Arc<dyn Plan>,
    rows: usize,
}

struct LateLane {
    /// The worker has it while a batch runs, so an engine that touches it too early panics.
    lane: Option<Box<dyn Lane>>,
    controls: Arc<Controls>,
    cancelled: Arc<AtomicBool>,
    finished: Receiver<Box<dyn Lane>>,
    worker: Option<(Sender<Job>, JoinHandle<()>)>,
}

const BUSY: &str = "the lane is used while its batch runs";

impl LateLane {
    fn new(lane: Box<dyn Lane>, controls: Arc<Controls>) -> Self {
        let (jobs, inbox) = mpsc::channel::<Job>();
        let (outbox, finished) = mpsc::channel();
        let cancelled = Arc::new(AtomicBool::new(false));

        let (gate, flag) = (controls.clone(), cancelled.clone());
        let thread = std::thread::spawn(move || {
            for job in inbox {
                let is_held = gate.holds_several_rows.load(SeqCst) && job.rows > 1;
                wait_until(|| !(is_held || gate.held.load(SeqCst)) || flag.load(SeqCst));
                outbox.send(run(job, &flag)).expect("the lane joins us");
            }
        });
        Self {
            lane: Some(lane),
            controls,
            cancelled,
            finished,
            worker: Some((jobs, thread)),
        }
    }
}

/// Lets go of the plan before the batch is seen to end, as the count of memory in use expects.
fn run(mut job: Job, cancelled: &AtomicBool) -> Box<dyn Lane> {
    job.lane.submit(&*job.plan, job.rows, cancelled);
    job.lane
}

impl Lane for LateLane {
    fn input(&mut self, plan: &dyn Plan, index: usize) -> &mut [u8] {
        let lane = self.lane.as_mut().expect(BUSY);
        lane.input(&**cpu_plan(plan), index)
    }

    fn submit(&mut self, plan: &dyn Plan, rows: usize, cancelled: &AtomicBool) {
        assert!((1..=plan.max_rows()).contains(&rows));
        if self.controls.stall() {
            let lane = self.lane.as_mut().expect(BUSY);
            return lane.submit(&**cpu_plan(plan), rows, cancelled);
        }
        let job = Job {
            lane: self.lane.take().expect(BUSY),
            plan: cpu_plan(plan).clone(),
            rows,
        };
        self.cancelled.store(false, SeqCst);
        self.controls.in_flight.fetch_add(1, SeqCst);
        let (jobs, _) = self.worker.as_ref().expect("the lane is alive");
        jobs.send(job).expect("the worker is alive");
    }

    /// The observer must be told before this returns, so such a batch is over at once.
    fn submit_probed(
        &mut self,
        plan: &dyn Plan,
        rows: usize,
        cancelled: &AtomicBool,
        probe: Probe<'_>,
        observer: &mut dyn Observer,
    ) {
        let lane = self.lane.as_mut().expect(BUSY);
        lane.submit_probed(&**cpu_plan(plan), rows, cancelled, probe, observer);
    }

    fn poll(&mut self) -> Option<Outcome> {
        assert!(!self.controls.broken.swap(false, SeqCst), "a staged fault");
        if let Some(probed) = &mut self.lane {
            return probed.poll();
        }
        let lane = self.lane.insert(self.finished.try_recv().ok()?);
        self.controls.in_flight.fetch_sub(1, SeqCst);
        match self.cancelled.load(SeqCst) {
            true => Some(Outcome::Cancelled),
            false => lane.poll(),
        }
    }

    fn cancel(&mut self) {
        self.cancelled.store(true, SeqCst);
    }

    fn output(&self, plan: &dyn Plan, index: usize) -> &[u8] {
        self.controls.stall_copy();
        let lane = self.lane.as_ref().expect(BUSY);
        lane.output(&**cpu_plan(plan), index)
    }

    fn fault(&self, row: usize) -> Option<Fault> {
        self.lane.as_ref().expect(BUSY).fault(row)
    }

    fn load(&mut self, plan: &dyn Plan, index: usize, _: usize, from: Extents) -> bool {
        if !self.controls.uses_dma.load(SeqCst) {
            return false;
        }
        self.controls.stall_copy();
        let mut room = self.input(plan, index);
        for extent in from {
            let Some(extent) = extent else { return false };
            let rows = room.split_off_mut(..extent.length).expect("the rows fit");
            (extent.memory.window().part(extent.offset, extent.length)).read(rows);
        }
        true
    }

    fn store(&mut self, plan: &dyn Plan, index: usize, to: Extents) -> bool {
        if !self.controls.uses_dma.load(SeqCst) {
            return false;
        }
        let mut output = self.output(plan, index);
        for extent in to {
            let Some(extent) = extent else { return false };
            let rows = output.split_off(..extent.length).expect("it has the rows");
            (extent.memory.window().part(extent.offset, extent.length)).write(rows);
        }
        true
    }
}

impl Drop for LateLane {
    fn drop(&mut self) {
        self.cancel();
        if let Some((jobs, thread)) = self.worker.take() {
            drop(jobs);
            let _ = thread.join();
        }
    }
}
