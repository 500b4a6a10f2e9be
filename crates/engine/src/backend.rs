//! What the engine asks of a back end.
//!
//! A kernel never sees tenant memory. The engine copies rows into a [`Lane`], submits them, polls
//! until they are done, and copies the results out. A *row* is one whole run of a [`Graph`], so the
//! rows of a batch cannot affect each other, whichever ops they came from.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use microtome_compiler::{Budget, Error, Fault, Graph, Instance};
use microtome_convert::Conversion;
use microtome_os::{SharedMemory, Window};

use crate::memory::PlainMemory;
use crate::probe::{CardCounter, Layer, Observer, Probe};

/// A kind of processor that runs graphs.
pub trait Backend: Send + Sync {
    /// A short description, such as `cpu (avx2)`.
    fn name(&self) -> String;

    /// How many batches one engine thread may keep in flight, each in a lane of its own.
    fn lanes(&self) -> usize;

    /// Whether batches compute on other hardware than the thread that submits them. More lanes would
    /// then add memory and no speed, so all inline queue pairs share one set.
    fn offloads(&self) -> bool {
        false
    }

    /// Itself for a VF of so many threads, if it can share a launch among them by [`crate::crew`].
    fn for_threads(&self, _threads: usize) -> Option<Arc<dyn Backend>> {
        None
    }

    /// An empty store for the packed weights of one model.
    fn program(&self, budget: &Budget) -> Box<dyn Program>;

    /// A lane for every plan whose [`Plan::lane_bytes`] is at most `bytes`.
    fn lane(&self, bytes: usize, budget: &Budget) -> Result<Box<dyn Lane>, Error>;

    /// The same for the plans of [`Program::prepare_stage`], which must be [admitted](Lane::admit).
    fn stage_lane(&self, bytes: usize, budget: &Budget) -> Result<Box<dyn Lane>, Error> {
        self.lane(bytes, budget)
    }

    /// `bytes` zeroed bytes of device memory, at least 1. By default they are this process's own.
    fn allocate(&self, bytes: usize, budget: &Budget) -> Result<Arc<dyn Memory>, Error> {
        Ok(Arc::new(PlainMemory::new(bytes, budget)?))
    }

    /// Why the hardware has failed, if it has. Nothing will run on it again.
    fn failure(&self) -> Option<String> {
        None
    }

    /// Present if it can run many commands as one. Otherwise the engine runs each by itself.
    fn recorder(&self) -> Option<&dyn Recorder> {
        None
    }

    /// How many passes the card needs to collect these counters, or why it cannot.
    fn counter_passes(&self, _counters: &[CardCounter]) -> Result<usize, String> {
        Err("the device is not a GPU".to_owned())
    }
}

/// One model on a back end. Its plans share their packed weights.
pub trait Program: Send {
    /// Fuses, packs and lays out the model at one shape. It runs off the data path.
    fn prepare(&mut self, graph: Graph) -> Result<Arc<dyn Plan>, Error>;

    /// The same for a model that is not bound yet, of which only a part may have to be.
    fn prepare_instance(&mut self, instance: &Instance) -> Result<Arc<dyn Plan>, Error> {
        self.prepare(instance.graph()?)
    }

    /// The same for one stage of a model, which runs a row at a time. An op waits for this.
    fn prepare_stage(&mut self, stage: &Instance) -> Result<Arc<dyn Plan>, Error> {
        self.prepare_instance(stage)
    }

    /// Lays out later plans for so many threads, as [`Backend::for_threads`] would have.
    fn set_threads(&mut self, _threads: usize) {}
}

/// A fixed list of kernel launches, which any number of lanes may run at once.
pub trait Plan: Any + Send + Sync {
    /// The most rows in one batch, at least 1. The engine merges and slices ops to fit.
    fn max_rows(&self) -> usize;

    /// The size of lane that a batch of [`Self::max_rows`] rows needs.
    fn lane_bytes(&self) -> usize;

    /// Whether an input needs [`Lane::lend`] in the place of [`Lane::input`]. Only those of
    /// [`Instance::lending`] can, and the plan then takes one row at a time.
    fn borrows(&self, _input: usize) -> bool {
        false
    }

    /// Whether it may share a batch with other plans, by [`Lane::join`].
    fn can_join(&self) -> bool {
        false
    }

    /// One line for each kernel launch, for people to read.
    fn kernels(&self) -> Vec<String>;

    /// The launches that [`Lane::submit_probed`] tells of, in order.
    fn layers(&self) -> &[Layer] {
        &[]
    }

    /// The arithmetic operations in one row, as far as they are known.
    fn operations(&self) -> u64 {
        let layers = self.layers().iter();
        layers.fold(0, |sum, layer| sum.saturating_add(layer.operations))
    }

    /// What each of the [`Self::kernels`] reads. Without it, each is drawn after the one before.
    fn flow(&self) -> Option<&Flow> {
        None
    }
}

/// How data moves through a plan. A *source* is a position among its inputs and then its kernels.
#[derive(Clone, Debug, Default)]
pub struct Flow {
    /// For each kernel, the sources that it reads.
    pub reads: Vec<Vec<usize>>,
    /// The source of each output.
    pub outputs: Vec<usize>,
}

/// Working memory for one batch at a time. Its calls neither allocate nor take a lock.
///
/// Plans take turns in a lane, so none may rely on what it left there.
pub trait Lane: Send {
    /// Comes before each run of a stage. Unlike the other calls, the first for a plan may block,
    /// allocate and lock.
    fn admit(&mut self, _stage: &Arc<dyn Plan>) -> Result<(), Error> {
        Ok(())
    }

    /// Adds some rows of a plan to the next batch as a *member*, if it has room and they can share its
    /// products. Every member joins before any has its inputs, and one `submit` runs them all.
    fn join(&mut self, _plan: &Arc<dyn Plan>, _rows: usize) -> bool {
        false
    }

    /// Makes the calls for inputs, outputs and faults speak of one member.
    fn select(&mut self, _member: usize) {}

    /// Forgets the members, once their outputs have been copied.
    fn disband(&mut self) {}

    /// Room for [`Plan::max_rows`] rows of one input, or for a member's, with no padding between.
    fn input(&mut self, plan: &dyn Plan, index: usize) -> &mut [u8];

    /// Gives the next batch an input that its plan [borrows](Plan::borrows). The first call may allocate.
    ///
    /// # Safety
    /// The bytes must be readable, aligned for their elements and unchanged until the batch has ended.
    unsafe fn lend(&mut self, _plan: &dyn Plan, _index: usize, _bytes: *const [u8]) {
        unreachable!("no plan of this back end borrows an input");
    }

    /// Starts the first `rows` rows. Work done inside this call gives up soon after `cancelled` is set.
    fn submit(&mut self, plan: &dyn Plan, rows: usize, cancelled: &AtomicBool);

    /// As [`Self::submit`], and tells `observer` of each layer before it returns. Unlike the other
    /// calls, it may block, allocate and lock.
    fn submit_probed(
        &mut self,
        plan: &dyn Plan,
        rows: usize,
        cancelled: &AtomicBool,
        _probe: Probe<'_>,
        _observer: &mut dyn Observer,
    ) {
        self.submit(plan, rows, cancelled);
    }

    /// How the submitted batch ended, or `None` while it runs.
    fn poll(&mut self) -> Option<Outcome>;

    /// Asks a running batch to end early. It is over only when [`Self::poll`] says so.
    fn cancel(&mut self);

    /// One output of the finished batch, laid out as an input is. Only the first call may be slow.
    fn output(&self, plan: &dyn Plan, index: usize) -> &[u8];

    /// What went wrong in one row of a batch that ended as [`Outcome::RowsFaulted`].
    fn fault(&self, row: usize) -> Option<Fault>;

    /// Offers to let the lane fetch a large input of the next batch, of `rows` rows, by its own DMA.
    /// The copy is over when it returns. The first use of some memory may be slow.
    ///
    /// If it declines, or memory was unmapped meanwhile, the engine fills [`Self::input`] instead.
    fn load(&mut self, _plan: &dyn Plan, _index: usize, _rows: usize, _from: Extents) -> bool {
        false
    }

    /// The same for an output of the finished batch.
    fn store(&mut self, _plan: &dyn Plan, _index: usize, _to: Extents) -> bool {
        false
    }

    /// As [`Self::load`], for one row of an input that is the start of what [`Backend::allocate`] gave.
    fn load_memory(&mut self, _plan: &dyn Plan, _index: usize, _from: &dyn Memory) -> bool {
        false
    }

    /// The same for an output of the finished batch.
    fn store_memory(&mut self, _plan: &dyn Plan, _index: usize, _to: &dyn Memory) -> bool {
        false
    }
}

/// Where each op of a batch has its rows of one tensor, or `None` if that is not in one piece.
pub type Extents<'a, 'memory> = &'a mut dyn Iterator<Item = Option<Extent<'memory>>>;

/// Some bytes of tenant memory.
#[derive(Clone, Copy, Debug)]
pub struct Extent<'a> {
    /// The mapping that holds them.
    pub memory: &'a SharedMemory,
    /// Where in it they start.
    pub offset: usize,
    /// How many they are.
    pub length: usize,
}

/// How a batch ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// Every row has its outputs.
    Done,
    /// Some rows have a [`Lane::fault`], and every other row has its outputs.
    RowsFaulted,
    /// The one row has a [`Lane::fault`], and only those outputs that had room.
    OverCapacity,
    /// The batch was cut short and has no outputs.
    Cancelled,
    /// The processor has failed. The batch has no outputs, and no later one will have.
    DeviceFailed,
}

/// The processor has failed, and nothing more will run on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DeviceFailed;

/// One allocation of device memory. The engine checks every range, and each call blocks.
pub trait Memory: Any + Send + Sync {
    /// Copies bytes out.
    fn read(&self, offset: usize, target: &mut [u8]) -> Result<(), DeviceFailed>;

    /// Copies bytes in.
    fn write(&self, offset: usize, source: &[u8]) -> Result<(), DeviceFailed>;

    /// Copies several runs of bytes in, each to its offset.
    fn write_all(&self, pieces: &[(usize, &[u8])]) -> Result<(), DeviceFailed> {
        (pieces.iter()).try_for_each(|&(offset, source)| self.write(offset, source))
    }

    /// All of it, if the engine's threads can reach it directly.
    fn window(&self) -> Option<Window<'_>> {
        None
    }
}

/// Prepares the part of a graph that needs nothing from outside once it has started.
pub trait Recorder {
    /// It runs off the data path, and must not touch the places: they hold the tenant's state.
    fn record(
        &self,
        steps: &[Step],
        staging_bytes: usize,
        budget: &Budget,
    ) -> Result<Box<dyn Recording>, Error>;
}

/// Steps with working memory of their own, which run as one. Only one run is in flight at a time.
pub trait Recording: Send {
    /// Stands in for tenant memory, which the engine copies in before a run and out after it.
    fn staging(&mut self) -> &mut [u8];

    /// Starts a run.
    fn submit(&mut self);

    /// How the run ended, or `None` while it lasts. The steps after a fault still run.
    fn poll(&mut self) -> Option<Outcome>;

    /// Asks the run to end early. It is over only when [`Self::poll`] says so.
    fn cancel(&mut self);

    /// One thing that went wrong in a run that ended as [`Outcome::RowsFaulted`].
    fn fault(&self) -> Option<Fault>;
}

/// One node of a [`Recording`].
#[derive(Clone)]
pub struct Step {
    /// What it does.
    pub operation: Operation,
    /// The earlier steps that must end first. Steps that no path joins may run side by side.
    pub after: Vec<usize>,
}

/// What a [`Step`] does.
#[derive(Clone)]
pub enum Operation {
    /// It only orders other steps.
    Nothing,
    /// Runs a plan. It reads all its inputs first, since an output may be in the place of one.
    Launch {
        /// One of this back end's.
        plan: Arc<dyn Plan>,
        /// From 1 to [`Plan::max_rows`].
        rows: usize,
        /// The rows of each input.
        inputs: Vec<Place>,
        /// Room for exactly the rows of each output.
        outputs: Vec<Place>,
    },
    /// Copies bytes.
    Copy {
        /// The source.
        from: Place,
        /// The target.
        to: Place,
        /// At least 1.
        bytes: usize,
    },
    /// Repeats a pattern, the last time perhaps in part.
    Fill {
        /// The target.
        to: Place,
        /// At least 1.
        bytes: usize,
        /// The bytes to repeat.
        pattern: [u8; 16],
    },
    /// Converts numbers.
    Convert {
        /// The source.
        from: Place,
        /// The target.
        to: Place,
        /// How many numbers, at least 1.
        count: usize,
        /// From what to what.
        conversion: Conversion,
    },
}

/// Where the bytes of a [`Step`] start. They are in bounds, and may have any alignment.
#[derive(Clone)]
pub enum Place {
    /// At an offset in what [`Backend::allocate`] gave.
    Device(Arc<dyn Memory>, usize),
    /// At an offset in [`Recording::staging`].
    Staging(usize),
}
