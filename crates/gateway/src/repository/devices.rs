//! The devices, which models are on each, and which leave to make room.

use std::cmp::Reverse;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::Context;
use microtome::{AsyncSession, Device, DeviceOptions, Dispatcher, ModelSource};
use tracing::{info, warn};

use super::catalog::{DeviceStatus, State, Version};
use crate::failure::{Failure, Kind, Result, fail};
use crate::inference::Signature;
use crate::model::Model;
use crate::text::TextModel;

/// How long a load waits for the requests of a model that must leave.
const MAX_EVICTION_WAIT: Duration = Duration::from_secs(10);

pub struct Devices {
    slots: Vec<Slot>,
    resident: Vec<Resident>,
}

struct Slot {
    name: String,
    options: DeviceOptions,
    /// Absent while the device is lost.
    dispatcher: Option<Dispatcher>,
}

/// A model is held here until its last request has ended, since unloading it blocks.
struct Resident {
    version: Arc<Version>,
    model: Arc<Model>,
}

impl Resident {
    fn is_serving(&self) -> bool {
        (self.version.loaded()).is_some_and(|model| Arc::ptr_eq(&model, &self.model))
    }

    fn is_busy(&self) -> bool {
        self.version.in_progress.load(Relaxed) > 0
    }
}

impl Devices {
    pub fn open(devices: Vec<(String, DeviceOptions)>) -> anyhow::Result<Self> {
        let open = |(name, options): (String, _)| {
            let dispatcher = connect(&options).with_context(|| format!("cannot use {name}"))?;
            anyhow::Ok(Slot {
                name,
                options,
                dispatcher: Some(dispatcher),
            })
        };
        Ok(Self {
            slots: devices
                .into_iter()
                .map(open)
                .collect::<anyhow::Result<_>>()?,
            resident: Vec::new(),
        })
    }

    /// Notices the devices that are lost, opens them again, and frees the models that have left.
    pub fn check(&mut self) -> Vec<DeviceStatus> {
        for (index, slot) in self.slots.iter_mut().enumerate() {
            if let Some(Err(error)) = slot.dispatcher.as_ref().map(|it| it.device().info()) {
                warn!("lost {}: {error}", slot.name);
                slot.dispatcher = None;
                (self.resident.iter())
                    .filter(|it| it.model.device == index && it.is_serving())
                    .for_each(|it| it.version.set_state(State::Unloaded));
            }
            if slot.dispatcher.is_none() {
                slot.dispatcher = connect(&slot.options).ok();
                (slot.dispatcher.as_ref()).inspect(|_| info!("{} is back", slot.name));
            }
        }
        self.sweep();
        let status = |slot: &Slot| DeviceStatus {
            name: slot.name.clone(),
            memory_bytes: slot.memory_bytes(),
        };
        self.slots.iter().map(status).collect()
    }

    /// Unloads the models that take no more requests and have answered their last.
    pub fn sweep(&mut self) {
        // The version's own reference counts too, so this is never a model that serves.
        let is_finished = |it: &mut Resident| Arc::strong_count(&it.model) == 1;
        for Resident { model, .. } in self.resident.extract_if(.., is_finished) {
            model.count_batches();
            Arc::into_inner(model)
                .into_iter()
                .for_each(|it| it.session.unload());
        }
    }

    pub fn load(&mut self, version: &Arc<Version>) -> Result<Arc<Model>> {
        let (files, started) = (&version.files, Instant::now());
        let path = files.folder.file(&files.onnx)?;
        let size = path.metadata().map_or(0, |it| it.len());
        let unloadable = |failure: Failure| match failure.kind {
            Kind::Unavailable => failure,
            _ => files.folder.failure(&files.onnx, failure),
        };

        let source = ModelSource::from_file(path).map_err(|error| unloadable(error.into()))?;
        let source = Signature::feeding(source, &files.config).map_err(unloadable)?;
        let (device, session) = self.place(&source, size).map_err(unloadable)?;
        let signature = Signature::new(&source, session.session(), &files.config, &files.folder);
        let text = match &files.text {
            Some((folder, _)) => TextModel::load(folder, session.session().info()),
            None => Err(Kind::Invalid.because("it has no tokenizer.json")),
        };
        let (name, number) = (&version.name, files.version);
        let model = Arc::new(Model {
            name: name.clone(),
            version: number,
            device,
            signature: signature.map_err(unloadable)?,
            text: text.map_err(|it| it.within(format_args!("model {name:?} takes no texts"))),
            session,
            statistics: version.statistics.clone(),
            counted_batches: 0.into(),
        });

        let (place, time) = (&self.slots[device].name, started.elapsed());
        info!("loaded {name:?} version {number} on {place} in {time:.2?}");
        version.statistics.loads.add(1);
        version.set_state(State::Loaded(model.clone()));
        self.resident.push(Resident {
            version: version.clone(),
            model: model.clone(),
        });
        Ok(model)
    }

    /// Loads a file of `size` bytes on the device with the fewest models, among those that have room.
    fn place(&mut self, source: &ModelSource, size: u64) -> Result<(usize, AsyncSession)> {
        loop {
            let mut choices =
                Vec::from_iter(self.slots.iter().enumerate().filter_map(|(index, slot)| {
                    let (quota, used) = slot.memory_bytes()?;
                    let models = self.resident.iter().filter(|it| it.model.device == index);
                    let rank = (models.count(), Reverse(quota.saturating_sub(used)));
                    Some((rank, index, quota, slot.dispatcher.as_ref()?))
                }));
            choices.sort_by_key(|(rank, ..)| *rank);

            let (mut refusal, mut full) = (None, Vec::new());
            for (_, index, quota, dispatcher) in choices {
                match dispatcher.load(source).map_err(Failure::from) {
                    Ok(session) => return Ok((index, session)),
                    Err(failure) if failure.kind == Kind::NoMemory => {
                        // No model leaves for one that could never fit.
                        full.extend((size < quota).then_some(index));
                        refusal = Some(failure);
                    }
                    Err(failure) => return Err(failure),
                }
            }
            let Some(refusal) = refusal else {
                fail!(Unavailable, "no device answers");
            };
            if !self.evict(|it| full.contains(&it.model.device)) {
                return Err(refusal);
            }
        }
    }

    /// Unloads an idle neighbour of a model that needs more memory. Returns whether there was one.
    pub fn make_room_beside(&mut self, version: &Version) -> bool {
        let device = version.loaded().map(|model| model.device);
        self.evict(|it| Some(it.model.device) == device && !it.is_busy())
    }

    /// Unloads the least recently used of some models, once it has answered the requests that it has.
    /// Returns whether it did.
    fn evict(&mut self, is_candidate: impl Fn(&Resident) -> bool) -> bool {
        let last_use = |it: &Resident| it.version.statistics.last_use_microseconds.load(Relaxed);
        let candidates = self.resident.iter().filter(|it| is_candidate(it));
        let Some(victim) =
            candidates.min_by_key(|it| (it.is_serving(), it.is_busy(), last_use(it)))
        else {
            return false;
        };
        if victim.is_serving() {
            let Model { name, version, .. } = &*victim.model;
            info!("unloading {name:?} version {version} to make room");
            victim.version.statistics.evictions.add(1);
            victim.version.set_state(State::Unloaded);
        }

        let (victim, started) = (Arc::downgrade(&victim.model), Instant::now());
        while victim.strong_count() > 0 && started.elapsed() < MAX_EVICTION_WAIT {
            std::thread::sleep(Duration::from_millis(1));
            self.sweep();
        }
        victim.strong_count() == 0
    }
}

impl Slot {
    fn memory_bytes(&self) -> Option<(u64, u64)> {
        let info = self.dispatcher.as_ref()?.device().info().ok()?;
        Some((info.memory_bytes, info.memory_used_bytes))
    }
}

fn connect(options: &DeviceOptions) -> microtome::Result<Dispatcher> {
    Dispatcher::new(Device::open(options)?)
}
