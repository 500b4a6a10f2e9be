//! The models as requests see them. Only the manager's thread changes them.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex};

use super::layout::Files;
use crate::failure::{Failure, Kind, Result, fail, quoted};
use crate::lock;
use crate::model::Model;
use crate::statistics::Statistics;

#[derive(Default)]
pub struct Catalog {
    pub models: Mutex<BTreeMap<String, Entry>>,
    pub devices: Mutex<Vec<DeviceStatus>>,
}

/// One model.
#[derive(Clone, Default)]
pub struct Entry {
    /// Those that are served, in rising order.
    pub versions: Vec<Arc<Version>>,
    /// Why what the folder holds now is not served.
    pub refusal: Option<Failure>,
    /// Whether a client has unloaded it, so that it waits to be loaded by name.
    pub is_stopped: bool,
}

pub struct Version {
    pub name: String,
    pub files: Files,
    pub state: Mutex<State>,
    pub statistics: Arc<Statistics>,
    pub in_progress: AtomicUsize,
}

#[derive(Clone)]
pub enum State {
    Unloaded,
    Loaded(Arc<Model>),
    /// It is not tried again until its files change, or a client asks for it to be loaded.
    Failed(Failure),
}

#[derive(Clone)]
pub struct DeviceStatus {
    pub name: String,
    /// Its quota and the part in use, unless it is lost.
    pub memory_bytes: Option<(u64, u64)>,
}

impl Catalog {
    pub fn entry(&self, name: &str) -> Option<Entry> {
        lock(&self.models).get(name).cloned()
    }

    /// The highest version, if `version` is empty.
    pub fn find(&self, name: &str, version: &str) -> Result<Arc<Version>> {
        let models = lock(&self.models);
        let Some(entry) = models.get(name) else {
            fail!(NotFound, "there is no model {}", quoted(name));
        };
        if entry.is_stopped {
            fail!(
                Unloadable,
                "model {name:?} has been unloaded: load it again"
            );
        }
        let is_asked =
            |it: &&Arc<Version>| version.is_empty() || version.parse() == Ok(it.files.version);
        let missing = || match &entry.refusal {
            Some(refusal) if entry.versions.is_empty() => refusal.clone(),
            _ => Kind::NotFound.because(format_args!(
                "model {name:?} serves no version {}, only {:?}",
                quoted(version),
                entry.numbers()
            )),
        };
        entry
            .versions
            .iter()
            .rfind(is_asked)
            .cloned()
            .ok_or_else(missing)
    }
}

impl Entry {
    pub fn numbers(&self) -> Vec<u64> {
        self.versions.iter().map(|it| it.files.version).collect()
    }
}

impl Version {
    pub fn state(&self) -> State {
        lock(&self.state).clone()
    }

    pub fn set_state(&self, state: State) {
        *lock(&self.state) = state;
    }

    pub fn loaded(&self) -> Option<Arc<Model>> {
        match self.state() {
            State::Loaded(model) => Some(model),
            _ => None,
        }
    }
}
