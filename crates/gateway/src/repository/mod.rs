//! Admits a request to its model, has that loaded, and sees the request through a device's loss.

mod catalog;
mod devices;
mod layout;
mod manager;

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::time::{Duration, SystemTime};

use microtome::DeviceOptions;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tracing::{info, warn};

use self::catalog::Catalog;
pub use self::catalog::{DeviceStatus, Entry, State, Version};
use self::devices::Devices;
use self::manager::{Manager, Task};
use crate::failure::{Kind, Result, fail, quoted};
use crate::folder::Folder;
use crate::limits::{MAX_EXPECTED_WAIT, MAX_OUTAGE, MAX_QUEUE, MIN_QUEUE};
use crate::lock;
use crate::model::Model;
use crate::statistics::Outcome;

/// How often a request is run again after its device was lost. It may itself be the cause.
const MAX_RERUNS: usize = 2;

pub struct Repository {
    catalog: Arc<Catalog>,
    manager: mpsc::Sender<Task>,
    max_queue: Option<NonZeroUsize>,
}

/// A model as a client names it. An empty version stands for the highest.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub name: &'a str,
    pub version: &'a str,
}

impl Repository {
    pub fn open(
        folder: Folder,
        devices: Vec<(String, DeviceOptions)>,
        max_queue: Option<NonZeroUsize>,
    ) -> anyhow::Result<Self> {
        let catalog = Arc::new(Catalog::default());
        let manager = Manager::new(folder, catalog.clone(), Devices::open(devices)?);
        match Vec::from_iter(lock(&catalog.models).keys()) {
            names if names.is_empty() => warn!("found no model yet: put one at NAME/model.onnx"),
            names => info!("found {names:?}"),
        }

        let (sender, tasks) = mpsc::channel();
        let thread = std::thread::Builder::new().name("manager".to_owned());
        thread.spawn(move || manager.run(&tasks))?;
        Ok(Self {
            catalog,
            manager: sender,
            max_queue,
        })
    }

    pub fn models(&self) -> BTreeMap<String, Entry> {
        lock(&self.catalog.models).clone()
    }

    pub fn entry(&self, name: &str) -> Option<Entry> {
        self.catalog.entry(name)
    }

    pub fn devices(&self) -> Vec<DeviceStatus> {
        lock(&self.catalog.devices).clone()
    }

    pub fn has_a_device(&self) -> bool {
        self.devices().iter().any(|it| it.memory_bytes.is_some())
    }

    /// Runs `work` on a model, as one request. Dropping the future withdraws all that is left of it.
    pub async fn serve<T, Work: Future<Output = Result<T>>>(
        &self,
        target: Target<'_>,
        deadline: Option<Instant>,
        work: impl Fn(Arc<Model>) -> Work,
    ) -> Result<T> {
        let version = self.find(target).await?;
        let mut request = Request::new(&version);
        let admission = self.admit(&request);
        let admitted = async {
            admission?;
            self.see_through(target, &version, work).await
        };
        let late = || Err(Kind::DeadlinePassed.because("the request's deadline has passed"));
        let result = match deadline {
            Some(deadline) if deadline <= request.started => late(),
            Some(deadline) => timeout_at(deadline, admitted)
                .await
                .unwrap_or_else(|_| late()),
            None => admitted.await,
        };
        request.outcome = Outcome::of(&result);
        result
    }

    fn admit(&self, request: &Request) -> Result<()> {
        let Request { version, ahead, .. } = *request;
        let is_slow = |model: Arc<Model>| model.session.expected_wait() > MAX_EXPECTED_WAIT;
        let is_full = match self.max_queue {
            Some(limit) => ahead >= limit.get(),
            None if ahead < MIN_QUEUE => false,
            None => ahead >= MAX_QUEUE || version.loaded().is_some_and(is_slow),
        };
        if is_full {
            let name = &version.name;
            fail!(
                Overloaded,
                "the queue of model {name:?} is full, at {ahead} requests: try again later"
            );
        }
        Ok(())
    }

    async fn see_through<T, Work: Future<Output = Result<T>>>(
        &self,
        target: Target<'_>,
        version: &Arc<Version>,
        work: impl Fn(Arc<Model>) -> Work,
    ) -> Result<T> {
        let mut reruns = 0;
        loop {
            // The model is let go before any wait for the manager, which may be waiting to unload it.
            let failure = match work(self.loaded(target, version).await?).await {
                Ok(answer) => return Ok(answer),
                Err(failure) => failure,
            };
            let version = version.clone();
            let goes_on = match failure.kind {
                Kind::Unavailable if reruns < MAX_RERUNS => {
                    reruns += 1;
                    self.ask(Manager::check_devices).await.is_ok()
                }
                Kind::NoMemory => self.ask(move |it| it.make_room_beside(&version)).await?,
                _ => false,
            };
            if !goes_on {
                return Err(failure);
            }
        }
    }

    /// The model, for a call that is no inference.
    pub async fn model(&self, target: Target<'_>) -> Result<Arc<Model>> {
        let version = self.find(target).await?;
        version.touch();
        self.loaded(target, &version).await
    }

    pub async fn find(&self, Target { name, version }: Target<'_>) -> Result<Arc<Version>> {
        match self.catalog.find(name, version) {
            Err(failure) if failure.kind == Kind::NotFound && self.entry(name).is_none() => {
                let owned = name.to_owned();
                self.ask(move |manager| manager.discover(&owned)).await?;
                self.catalog.find(name, version)
            }
            found => found,
        }
    }

    async fn loaded(&self, target: Target<'_>, version: &Version) -> Result<Arc<Model>> {
        match version.state() {
            State::Loaded(model) => return Ok(model),
            State::Failed(failure) => return Err(failure),
            State::Unloaded => {}
        }
        let started = Instant::now();
        loop {
            let (name, version) = (target.name.to_owned(), target.version.to_owned());
            match self.ask(move |it| it.load(&name, &version)).await? {
                Err(it) if it.kind == Kind::Unavailable && started.elapsed() < MAX_OUTAGE => {
                    sleep(Duration::from_millis(100)).await;
                }
                loaded => return loaded,
            }
        }
    }

    /// Loads what a model's folder holds now. Triton's `parameters` would replace its files.
    pub async fn start(
        &self,
        name: &str,
        mut parameters: impl Iterator<Item = &String>,
    ) -> Result<()> {
        if let Some(parameter) = parameters.next() {
            let parameter = quoted(parameter);
            fail!(
                Invalid,
                "the parameter {parameter} is not supported: a model is what its folder holds"
            );
        }
        let name = name.to_owned();
        self.ask(move |manager| manager.start(&name)).await?
    }

    /// Unloads a model, and refuses its requests until it is started again.
    pub async fn stop(&self, name: &str) -> Result<()> {
        let name = name.to_owned();
        self.ask(move |manager| manager.stop(&name)).await?
    }

    /// Adds the devices' counts to the statistics. Those of a device that is slow to answer come later.
    pub async fn count_batches(&self) {
        let versions = self.models().into_values().flat_map(|entry| entry.versions);
        let count = || {
            versions
                .filter_map(|it| it.loaded())
                .for_each(|it| it.count_batches())
        };
        let _ = timeout(Duration::from_secs(1), tokio::task::spawn_blocking(count)).await;
    }

    /// Has the manager do something, unless the request has gone before its turn.
    async fn ask<T: Send + 'static>(
        &self,
        task: impl FnOnce(&mut Manager) -> T + Send + 'static,
    ) -> Result<T> {
        let (reply, answer) = oneshot::channel();
        let _ = self.manager.send(Box::new(|manager| {
            if !reply.is_closed() {
                let _ = reply.send(task(manager));
            }
        }));
        (answer.await).map_err(|_| {
            Kind::Internal.because("a fault in the gateway itself: its log has the cause")
        })
    }
}

impl Version {
    fn touch(&self) {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let now = u64::try_from(now.as_micros()).unwrap_or(u64::MAX);
        self.statistics.last_use_microseconds.store(now, Relaxed);
    }
}

/// Counts a request however it ends.
struct Request<'a> {
    version: &'a Version,
    /// How many were in progress when it came.
    ahead: usize,
    started: Instant,
    outcome: Outcome,
}

impl<'a> Request<'a> {
    fn new(version: &'a Version) -> Self {
        version.touch();
        Self {
            version,
            ahead: version.in_progress.fetch_add(1, Relaxed),
            started: Instant::now(),
            outcome: Outcome::ClientGone,
        }
    }
}

impl Drop for Request<'_> {
    fn drop(&mut self) {
        let statistics = &self.version.statistics;
        self.version.in_progress.fetch_sub(1, Relaxed);
        statistics.requests[self.outcome as usize].add(1);
        match self.outcome {
            Outcome::Success => statistics.succeeded.record(self.started.elapsed()),
            _ => statistics.failed.record(self.started.elapsed()),
        }
    }
}
