//! Lets the clients of one VF share the weights of a model that several of them load.
//!
//! They are all processes of one user, and share one quota. A client asks before it sends a file,
//! because a copy of the file would itself take as much of the quota as the weights do.

use std::sync::{Arc, Condvar, Mutex, PoisonError, Weak};
use std::time::{Duration, Instant};

use microtome_abi::admin::{Failure, MIN_SHARED_BYTES, Reply, ShareModel};
use microtome_abi::to_usize;
use microtome_compiler::Model;

use super::label::Fingerprint;
use super::tenancy::Tenancy;
use crate::data::Runtime;
use crate::screen::Screened;
use crate::{Engine, lock};

/// How long a client waits for another that is loading a file of the same length. That one may
/// have been stopped.
const MAX_WAIT: Duration = Duration::from_secs(30);
/// How often it looks meanwhile whether it is itself being reset.
const RESET_POLL: Duration = Duration::from_millis(20);

/// A model with its weights. It holds nothing of one client's.
pub(super) struct Imported {
    pub runtime: Arc<Runtime>,
    pub screened: Option<Mutex<Box<dyn Screened>>>,
    pub fingerprint: Fingerprint,
}

impl Imported {
    pub(super) fn new(
        engine: &Engine,
        model: Model,
        screened: Option<Box<dyn Screened>>,
        fingerprint: Fingerprint,
    ) -> Arc<Self> {
        let runtime = Runtime::new(model, &engine.backend, &engine.budget);
        runtime.set_threads(engine.plan_threads());
        Arc::new(Self {
            runtime,
            screened: screened.map(Mutex::new),
            fingerprint,
        })
    }
}

/// All that is known of a file before it has been read.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Outline {
    pub bytes: usize,
    pub quantized_io: bool,
}

/// The models that a VF's clients have loaded, and those that they are loading.
#[derive(Default)]
pub(crate) struct SharedModels {
    state: Mutex<State>,
    load_ended: Condvar,
}

#[derive(Default)]
struct State {
    loaded: Vec<(Outline, u128, Weak<Imported>)>,
    loading: Vec<Outline>,
}

/// Makes other clients wait for a load, until it is dropped.
pub(super) struct Loading(Arc<SharedModels>, Outline);

impl Drop for Loading {
    fn drop(&mut self) {
        let loading = &mut lock(&self.0.state).loading;
        if let Some(position) = loading.iter().position(|&outline| outline == self.1) {
            loading.swap_remove(position);
        }
        self.0.load_ended.notify_all();
    }
}

impl SharedModels {
    pub(super) fn add(&self, outline: Outline, digest: u128, model: &Arc<Imported>) {
        let loaded = &mut lock(&self.state).loaded;
        loaded.retain(|(.., model)| model.strong_count() > 0);
        loaded.push((outline, digest, Arc::downgrade(model)));
    }
}

impl Tenancy {
    /// The digest of a file that other clients may ask for.
    pub(super) fn digest_to_share(&self, file: &[u8]) -> Option<u128> {
        let is_shared = file.len() >= MIN_SHARED_BYTES && !self.engine.settings().is_embedded();
        is_shared.then(|| xxhash_rust::xxh3::xxh3_128(file))
    }

    pub(super) fn share(&mut self, request: &ShareModel) -> Result<Reply, Failure> {
        self.loading = None;
        self.require_room_for_model()?;
        let outline = Outline {
            bytes: to_usize(request.load.file.length),
            quantized_io: request.load.quantized_io,
        };

        let (shared, deadline) = (self.engine.shared_models.clone(), Instant::now() + MAX_WAIT);
        let mut state = lock(&shared.state);
        while state.loading.contains(&outline)
            && Instant::now() < deadline
            && !self.link.is_ending()
        {
            let waited = shared.load_ended.wait_timeout(state, RESET_POLL);
            state = waited.unwrap_or_else(PoisonError::into_inner).0;
        }

        // A client that loads a file twice gets two models, as it does on any other device.
        let alike = state.loaded.iter().filter(|(other, ..)| *other == outline);
        let alike =
            alike.filter_map(|(_, digest, model)| Some((digest.to_le_bytes(), model.upgrade()?)));
        let alike = Vec::from_iter(alike.filter(|(_, model)| !self.has_imported(model)));
        if request.digest.is_empty() && !alike.is_empty() {
            return Ok(Reply::Id(alike.len() as u64));
        }
        if let Some((_, model)) = alike
            .into_iter()
            .find(|(digest, _)| request.digest == digest)
        {
            drop(state);
            return self.add_model(model, &request.load);
        }

        state.loading.push(outline);
        self.loading = Some(Loading(shared.clone(), outline));
        Ok(Reply::Done(()))
    }
}
