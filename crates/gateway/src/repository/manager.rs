//! The one thread that reads the folder and loads models, both of which block.

use std::collections::{BTreeSet, HashMap};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use tracing::warn;

use super::catalog::{Catalog, Entry, State, Version};
use super::devices::Devices;
use super::layout::{self, Files};
use crate::failure::{Failure, Kind, Result, fail, quoted};
use crate::folder::Folder;
use crate::lock;
use crate::model::Model;

/// A change is taken up once two scans in a row have seen the same, so that a copy can finish.
const SCAN_INTERVAL: Duration = Duration::from_secs(1);

pub type Task = Box<dyn FnOnce(&mut Manager) + Send>;

pub struct Manager {
    root: Folder,
    catalog: Arc<Catalog>,
    devices: Devices,
    /// What the last scan saw of each model, and whether that has been acted on.
    seen: HashMap<String, (Seen, bool)>,
}

type Seen = Result<Vec<Files>, String>;

impl Manager {
    pub fn new(root: Folder, catalog: Arc<Catalog>, devices: Devices) -> Self {
        let mut manager = Self {
            root,
            catalog,
            devices,
            seen: HashMap::new(),
        };
        manager.check_devices();
        manager.scan();
        manager
    }

    pub fn run(mut self, tasks: &Receiver<Task>) {
        let mut last_scan = Instant::now();
        loop {
            match tasks.recv_timeout(SCAN_INTERVAL.saturating_sub(last_scan.elapsed())) {
                Ok(task) => self.attempt(task),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
            if last_scan.elapsed() >= SCAN_INTERVAL {
                self.attempt(Self::check_devices);
                self.attempt(Self::scan);
                last_scan = Instant::now();
            }
        }
    }

    /// A file that makes a parser panic must not stop every other model from loading.
    fn attempt(&mut self, task: impl FnOnce(&mut Self)) {
        let _ = catch_unwind(AssertUnwindSafe(|| task(self)));
    }

    pub fn check_devices(&mut self) {
        let statuses = self.devices.check();
        *lock(&self.catalog.devices) = statuses;
    }

    /// Loads a version for a request, or the one that has replaced it meanwhile.
    pub fn load(&mut self, name: &str, version: &str) -> Result<Arc<Model>> {
        self.load_version(&self.catalog.find(name, version)?)
    }

    fn load_version(&mut self, version: &Arc<Version>) -> Result<Arc<Model>> {
        match version.state() {
            State::Loaded(model) => Ok(model),
            State::Failed(failure) => Err(failure),
            State::Unloaded => {
                self.check_devices();
                let loaded = self.devices.load(version);
                loaded.inspect_err(|failure| {
                    if failure.kind != Kind::Unavailable {
                        warn!(
                            "cannot load {:?}: {}",
                            version.name,
                            failure.message.escape_debug()
                        );
                        version.set_state(State::Failed(failure.clone()));
                    }
                })
            }
        }
    }

    pub fn make_room_beside(&mut self, version: &Version) -> bool {
        self.devices.make_room_beside(version)
    }

    /// Looks for a model that has come since the last scan. A client's name never becomes a path.
    pub fn discover(&mut self, name: &str) {
        let is_listed = || {
            self.root
                .list()
                .is_ok_and(|all| all.iter().any(|it| it == name))
        };
        if self.catalog.entry(name).is_none() && is_listed() {
            self.scan_model(name);
        }
    }

    /// Loads what a model's folder holds now, whatever has failed or been unloaded before.
    pub fn start(&mut self, name: &str) -> Result<()> {
        self.discover(name);
        self.entry(name)?;
        let result = self.adopt(name, layout::find(&self.root, name), true);
        if result.is_ok() {
            self.set_stopped(name, false);
        }
        result
    }

    pub fn stop(&mut self, name: &str) -> Result<()> {
        let entry = self.entry(name)?;
        self.set_stopped(name, true);
        (entry.versions.iter()).for_each(|it| it.set_state(State::Unloaded));
        self.check_devices();
        Ok(())
    }

    fn entry(&self, name: &str) -> Result<Entry> {
        match self.catalog.entry(name) {
            Some(entry) => Ok(entry),
            None => fail!(NotFound, "there is no model {}", quoted(name)),
        }
    }

    fn set_stopped(&self, name: &str, is_stopped: bool) {
        if let Some(entry) = lock(&self.catalog.models).get_mut(name) {
            entry.is_stopped = is_stopped;
        }
    }

    fn scan(&mut self) {
        // While the folder cannot be read, what is known goes on serving.
        if let Ok(listed) = self.root.list() {
            let names = BTreeSet::from_iter(listed.into_iter().chain(self.seen.keys().cloned()));
            names.iter().for_each(|name| self.scan_model(name));
        }
    }

    fn scan_model(&mut self, name: &str) {
        let found = layout::find(&self.root, name);
        let now = found.clone().map_err(|failure| failure.message);
        let entry = self.catalog.entry(name);
        if entry.is_none() && now.as_ref().is_ok_and(Vec::is_empty) {
            self.seen.remove(name);
            return;
        }

        let is_stable = match self.seen.get(name) {
            Some((before, true)) if *before == now => return,
            Some((before, false)) => *before == now,
            _ => false,
        };
        let entry = entry.unwrap_or_default();
        let is_working = |it: &Arc<Version>| !matches!(it.state(), State::Failed(_));
        let was_used = |it: &Arc<Version>| it.statistics.loads.get() > 0;
        let mut is_done = false;
        if is_stable || !entry.versions.iter().any(is_working) {
            let loads_first = !entry.is_stopped && entry.versions.iter().any(was_used);
            let adopted = self.adopt(name, found, loads_first);
            is_done = !adopted.is_err_and(|failure| failure.kind == Kind::Unavailable);
        }
        self.seen.insert(name.to_owned(), (now, is_done));
    }

    /// Serves these versions in place of the model's others. If that fails, those go on serving.
    fn adopt(&mut self, name: &str, found: Result<Vec<Files>>, loads_first: bool) -> Result<()> {
        let old = self.catalog.entry(name).unwrap_or_default();
        let new = found.and_then(|found| self.prepare(name, found, &old, loads_first));

        let mut models = lock(&self.catalog.models);
        let entry = models.entry(name.to_owned()).or_default();
        entry.refusal = new.as_ref().err().cloned();
        let log = |failure: &Failure| {
            warn!(
                "cannot take up {name:?}: {}",
                failure.message.escape_debug()
            );
        };
        entry.versions = new.inspect_err(log)?;
        retire(&old.versions, &entry.versions);
        if entry.versions.is_empty() {
            models.remove(name);
        }
        Ok(())
    }

    fn prepare(
        &mut self,
        name: &str,
        found: Vec<Files>,
        old: &Entry,
        loads_first: bool,
    ) -> Result<Vec<Arc<Version>>> {
        let version = |files: Files| {
            let same = old
                .versions
                .iter()
                .find(|it| it.files.version == files.version);
            match same {
                Some(same) if same.files == files && !matches!(same.state(), State::Failed(_)) => {
                    same.clone()
                }
                _ => Arc::new(Version {
                    name: name.to_owned(),
                    files,
                    state: State::Unloaded.into(),
                    statistics: same.map(|it| it.statistics.clone()).unwrap_or_default(),
                    in_progress: 0.into(),
                }),
            }
        };
        let new = Vec::from_iter(found.into_iter().map(version));

        let serving = old.versions.last();
        let takes_texts = serving
            .and_then(|it| it.loaded())
            .is_some_and(|it| it.text.is_ok());
        let last_use = serving.map_or(0, |it| it.statistics.last_use_microseconds.load(Relaxed));
        for version in new.iter().filter(|_| loads_first) {
            (version.statistics.last_use_microseconds).fetch_max(last_use, Relaxed);
            let loaded = self
                .load_version(version)
                .and_then(|model| match &model.text {
                    Err(failure) if takes_texts && version.files.text.is_some() => {
                        Err(failure.clone())
                    }
                    _ => Ok(()),
                });
            loaded.inspect_err(|_| retire(&new, &old.versions))?;
        }
        Ok(new)
    }
}

/// Lets the versions that are not `kept` leave, once they have answered their requests.
fn retire(versions: &[Arc<Version>], kept: &[Arc<Version>]) {
    let is_kept = |version| kept.iter().any(|it| Arc::ptr_eq(it, version));
    let leaving = versions.iter().filter(|it| !is_kept(it));
    leaving.for_each(|it| it.set_state(State::Unloaded));
}
