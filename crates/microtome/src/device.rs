//! A device and its life cycle.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use microtome_abi::admin::{Command, Configure, Reply};

use crate::driver::{Driver, unexpected_reply};
use crate::metrics::Metrics;
use crate::stats::XstatSource;
use crate::{
    Buffer, Dequeuer, DeviceInfo, DeviceOptions, Error, ErrorKind, Model, ModelSource, Op,
    QueuePair, Result, Stats, Xstat, lock,
};

/// How many queue pairs and models a device has room for. The default is 1 and 64.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Config {
    queue_pairs: usize,
    models: usize,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            queue_pairs: 1,
            models: 64,
        }
    }
}

impl Config {
    /// Sets how many queue pairs there are. They are numbered from 0.
    #[must_use]
    pub fn queue_pairs(self, queue_pairs: usize) -> Self {
        Self {
            queue_pairs,
            ..self
        }
    }

    /// Sets how many models may be loaded at once.
    #[must_use]
    pub fn models(self, models: usize) -> Self {
        Self { models, ..self }
    }
}

/// An inference device: configure it, set up its queue pairs, start it, then load and start models.
///
/// Any thread may call its methods. They wait for the device, and none belongs on a data path.
/// It is given back by [`Self::close`], or when it and all that came from it have been dropped.
pub struct Device {
    pub(crate) driver: Arc<Driver>,
}

impl Device {
    /// Opens a device, which is stopped and not yet configured.
    pub fn open(options: &DeviceOptions) -> Result<Self> {
        Ok(Self {
            driver: Arc::new(Driver::open(options)?),
        })
    }

    /// Fails if the device cannot be used.
    pub(crate) fn check(&self) -> Result<()> {
        self.driver.port.check()
    }

    /// What the device is, its limits, and how much of its memory is in use.
    pub fn info(&self) -> Result<DeviceInfo> {
        match self.driver.command(Command::Identify(()))? {
            Reply::Device(info) => Ok(DeviceInfo::new(info, lock(&self.driver.queues).configured)),
            _ => Err(unexpected_reply()),
        }
    }

    /// The device's time in nanoseconds, as [`Command::timestamp`](crate::Command::timestamp) writes it.
    pub fn clock(&self) -> Result<u64> {
        match self.driver.command(Command::Identify(()))? {
            Reply::Device(info) => Ok(info.clock_ns),
            _ => Err(unexpected_reply()),
        }
    }

    /// Configures a stopped device whose queue pairs and lists have been dropped. Loaded models stay.
    pub fn configure(&self, config: Config) -> Result<()> {
        self.driver.port.check()?;
        let mut registry = lock(&self.driver.queues);
        if !registry.live.is_empty() {
            let message =
                "the device has queue pairs or lists: drop them before you configure it again";
            return Err(Error::new(ErrorKind::WrongState, message));
        }

        let narrow = |count: usize| u32::try_from(count).unwrap_or(u32::MAX);
        let limits = Configure {
            queue_pairs: narrow(config.queue_pairs),
            models: narrow(config.models),
        };
        self.driver.order(Command::Configure(limits))?;
        registry.configured = config.queue_pairs;
        Ok(())
    }

    /// Sets up queue pair `id` of a stopped device, to hold `depth` ops that carry a `T`.
    pub fn setup_queue_pair<T>(&self, id: usize, depth: usize) -> Result<QueuePair<T>> {
        self.check()?;
        if self.driver.started.load(Ordering::Relaxed) {
            let message = "the device is started: stop it before you set up a queue pair";
            return Err(Error::new(ErrorKind::WrongState, message));
        }
        QueuePair::new(&self.driver, id, depth)
    }

    /// Lets ops run.
    pub fn start(&self) -> Result<()> {
        self.driver.order(Command::Start(()))?;
        self.driver.started.store(true, Ordering::Relaxed);
        Ok(())
    }

    /// Stops the device, and cancels the work that it is doing. It can be started again.
    ///
    /// Every op can then be dequeued. One that had not finished has
    /// [`OpError::NotProcessed`](crate::OpError::NotProcessed).
    pub fn stop(&self) -> Result<()> {
        self.driver.started.store(false, Ordering::Relaxed);
        self.driver.order(Command::Stop(()))?;
        self.driver.hub.wait_for_host_calls();
        Ok(())
    }

    /// Stops the device, then calls `flush` with each op left in `queues` and its queue pair's id.
    pub fn stop_and_flush<T>(
        &self,
        queues: impl IntoIterator<Item = impl AsMut<Dequeuer<T>>>,
        mut flush: impl FnMut(usize, Op<T>),
    ) -> Result<()> {
        // A lost device has stopped too, and its ops must still come back.
        let stopped = self.stop();
        if stopped.is_ok() || self.driver.port.is_lost() {
            for mut queue in queues {
                let id = queue.as_mut().id();
                queue.as_mut().flush(|op| flush(id, op))?;
            }
        }
        stopped
    }

    /// Gives the device back now, with its models and queue pairs. Its other handles report that
    /// it is lost, and the ops that it had can still be dequeued.
    pub fn close(&self) {
        self.driver.port.close();
    }

    /// Loads a model, which is stopped at first. The device keeps its own copy.
    pub fn load(&self, source: &ModelSource) -> Result<Model> {
        Model::load(&self.driver, source)
    }

    /// `bytes` zeroed bytes that start on a page boundary. They do not count against the quota.
    pub fn allocate(&self, bytes: usize) -> Result<Buffer> {
        Buffer::new(&self.driver.port, bytes)
    }

    /// Counts of the ops that have passed through the queue pairs.
    pub fn stats(&self) -> Result<Stats> {
        self.driver.port.check_process()?;
        Ok(lock(&self.driver.queues).stats())
    }

    /// Restarts [`Self::stats`] from zero.
    pub fn reset_stats(&self) -> Result<()> {
        self.driver.port.check_process()?;
        lock(&self.driver.queues).reset_stats();
        Ok(())
    }

    /// The device's extended statistics, always in the same order: `nb_models_loaded`, `_unloaded`,
    /// `_started` and `_stopped`, `memory_used_bytes`, `compute_ns` and `copy_ns`.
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
            driver: &self.driver,
            model: 0,
        }
    }

    /// The metric groups, which say where the time goes. On a GPU the first call loads CUPTI.
    pub fn metrics(&self) -> Result<Metrics> {
        Metrics::new(&self.driver)
    }

    /// The device's state, models and kernels, for people to read. The format may change.
    pub fn dump(&self) -> Result<String> {
        match self.driver.command(Command::Dump(()))? {
            Reply::Text(text) => Ok(text),
            _ => Err(unexpected_reply()),
        }
    }

    /// Has the device check its kernels against a plain reference. It may be in any state.
    pub fn selftest(&self) -> Result<()> {
        self.driver.order(Command::Selftest(()))
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Device").finish_non_exhaustive()
    }
}
