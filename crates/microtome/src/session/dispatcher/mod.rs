//! Calls that do not block, for a server that has many at once.
//!
//! A call waits in the `backlog`, where it can still be withdrawn. Each queue pair has a `worker`
//! thread, which takes the waiting calls of one model and enqueues them as one burst, so that the
//! device merges them. Nothing ever waits for a burst to fill.

mod backlog;
mod call;
mod worker;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use self::backlog::{Backlog, Served};
pub use self::call::{Answer, Call};
use self::worker::Worker;
use super::Session;
use super::queues::{MAX_MODELS, Queues};
use crate::{Config, Device, Error, ModelSource, Result, Tensor};

/// With two, a short call need not wait for a long one, and a GPU copies while it computes.
const MIN_WORKERS: usize = 2;
/// Each has two of the device's queue pairs. Further threads of the device share large launches.
const MAX_WORKERS: usize = 24;

/// Shares a device among any number of calls that do not block. It needs no particular async runtime.
///
/// Dropping it closes the device, and fails the calls that are left.
pub struct Dispatcher {
    queues: Arc<Queues>,
    backlog: Arc<Backlog>,
}

impl Dispatcher {
    /// Configures and starts a device that has just been opened.
    pub fn new(device: Device) -> Result<Self> {
        let workers = device.info()?.threads.clamp(MIN_WORKERS, MAX_WORKERS);
        let config = Config::default().queue_pairs(2 * workers);
        device.configure(config.models(MAX_MODELS))?;
        let burst_queues = (workers..2 * workers)
            .map(|id| device.setup_queue_pair(id, backlog::MAX_BURST_CALLS))
            .collect::<Result<Vec<_>>>()?;

        let dispatcher = Self {
            queues: Arc::new(Queues::start(device, workers)?),
            backlog: Arc::new(Backlog::new(workers)),
        };
        dispatcher.queues.open_all();
        for queue in burst_queues {
            let worker = Worker::new(queue, &dispatcher.queues, &dispatcher.backlog);
            microtome_os::thread::spawn("microtome-burst", || worker.run())
                .map_err(Error::io("start a thread"))?;
        }
        Ok(dispatcher)
    }

    /// Its device, for its information and statistics.
    pub fn device(&self) -> &Device {
        &self.queues.device
    }

    /// Loads and starts a model. This blocks, while the other models go on serving.
    pub fn load(&self, source: &ModelSource) -> Result<AsyncSession> {
        Ok(AsyncSession {
            served: Arc::new(Served::new(Session::on(self.queues.clone(), source)?)),
            backlog: self.backlog.clone(),
        })
    }
}

impl Drop for Dispatcher {
    fn drop(&mut self) {
        self.backlog.close();
        self.device().close();
    }
}

/// One model of a [`Dispatcher`]. Dropping it unloads the model, which waits for the device.
pub struct AsyncSession {
    served: Arc<Served>,
    backlog: Arc<Backlog>,
}

impl AsyncSession {
    /// The same model as a blocking session, for its information and statistics.
    pub fn session(&self) -> &Session {
        &self.served.session
    }

    /// Starts what [`Session::run_for`] does, and returns at once.
    ///
    /// Any number of calls may wait, so a server sets its own limit. See [`Self::expected_wait`].
    pub fn submit(&self, outputs: Arc<[usize]>, inputs: Arc<[Tensor]>) -> Call {
        self.backlog.add(&self.served, outputs, inputs)
    }

    /// How long the device will take over this model's calls that are waiting, by its recent speed.
    pub fn expected_wait(&self) -> Duration {
        self.backlog.expected_wait(&self.served)
    }

    /// Blocks until its calls have ended, and then until the model's memory is free.
    pub fn unload(self) {
        // A worker may hold the model for a moment after its last answer.
        while Arc::strong_count(&self.served) > 1 {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

impl fmt::Debug for Dispatcher {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Dispatcher").finish_non_exhaustive()
    }
}

impl fmt::Debug for AsyncSession {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let info = self.session().info();
        formatter.debug_tuple("AsyncSession").field(info).finish()
    }
}
