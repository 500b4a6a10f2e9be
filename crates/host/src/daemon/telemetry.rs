//! Samples of the VFs for monitoring tools, which can switch a gauge off or slow it down.
//!
//! A sample is taken when somebody asks and the last is too old, so an unwatched daemon does nothing.

use std::collections::BTreeMap;
use std::time::{Duration, Instant, SystemTime};

use microtome_abi::admin::{Failure, FailureKind};
use microtome_abi::operator::{Gauge, PfInfo, Response, Sample, SetTelemetry, TakeSample};
use microtome_abi::registers::BAR_BYTES;
use microtome_pci::PhysicalFunction;

use super::Daemon;
use crate::partition::VfId;

/// The samplers of the VFs.
pub(super) struct Telemetry {
    /// Tells this set of VFs from earlier ones. It is a time, so it also differs after a restart.
    generation: u64,
    samplers: BTreeMap<(VfId, Gauge), Sampler>,
}

#[derive(Default)]
struct Sampler {
    is_off: bool,
    interval: Duration,
    last: Option<(Instant, Sample)>,
}

impl Telemetry {
    pub(super) fn new() -> Self {
        Self {
            generation: wall_clock_ns(),
            samplers: BTreeMap::new(),
        }
    }

    /// Takes note that a VF has been added or removed.
    pub(super) fn forget(&mut self, id: VfId) {
        self.generation = wall_clock_ns();
        self.samplers.retain(|&(sampled, _), _| sampled != id);
    }

    fn sampler(&mut self, id: VfId, gauge: i32) -> Result<&mut Sampler, Failure> {
        let gauge = Gauge::try_from(gauge).map_err(|_| {
            let message = format!("this daemon does not know gauge {gauge}");
            Failure::new(FailureKind::Unsupported, message)
        })?;
        Ok(self.samplers.entry((id, gauge)).or_default())
    }
}

impl Sampler {
    fn sample(&mut self, take: impl FnOnce() -> Option<Sample>) -> Option<Sample> {
        if self.is_off {
            return None;
        }
        self.last
            .take_if(|(taken, _)| taken.elapsed() >= self.interval);
        if self.last.is_none() {
            self.last = take().map(|sample| (Instant::now(), sample));
        }
        self.last.as_ref().map(|(_, sample)| sample.clone())
    }
}

pub(super) fn wall_clock_ns() -> u64 {
    let elapsed = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    elapsed.as_nanos().try_into().unwrap_or(u64::MAX)
}

impl Daemon {
    pub(super) fn describe(&self) -> Response {
        let id_at = |offset| {
            let mut id = [0; 2];
            let read = self.function.read(offset, &mut id);
            read.expect("configuration space begins with the ids");
            u16::from_le_bytes(id).into()
        };
        let processors = self.machine.cores.iter().flat_map(|core| &core.processors);
        let device = self.config.device();
        let function = PfInfo {
            address: PhysicalFunction::ADDRESS.to_string(),
            vendor_id: id_at(0),
            device_id: id_at(2),
            hardware: device.to_string(),
            cores: processors.map(|&processor| processor as u64).collect(),
            sms: self.machine.card(device).map(|card| card.sms as u64),
            memory_bytes: self.machine.memory_bytes(device),
            generation: self.telemetry.generation,
        };
        Response {
            function: Some(function),
            ..Response::default()
        }
    }

    pub(super) fn take_sample(&mut self, asked: TakeSample) -> Result<Response, Failure> {
        let (id, _) = self.find(asked.id)?;
        let take = || {
            let address = self.function.vf_address(id.0)?;
            let vf = self.vfs.get_mut(&id)?;
            Some(Sample {
                host_memory_bytes: vf.partition().dma_bytes.saturating_add(BAR_BYTES),
                vf: vf.describe(address),
                taken_ns: wall_clock_ns(),
            })
        };
        Ok(Response {
            sample: self.telemetry.sampler(id, asked.gauge)?.sample(take),
            ..Response::default()
        })
    }

    pub(super) fn set_telemetry(&mut self, asked: SetTelemetry) -> Result<(), Failure> {
        let (id, _) = self.find(asked.id)?;
        let sampler = self.telemetry.sampler(id, asked.gauge)?;
        if let Some(enabled) = asked.enabled {
            sampler.is_off = !enabled;
        }
        if let Some(interval) = asked.interval_ns {
            sampler.interval = Duration::from_nanos(interval);
        }
        sampler.last = None;
        Ok(())
    }
}
