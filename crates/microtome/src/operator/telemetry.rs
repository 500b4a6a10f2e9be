//! What a monitoring tool asks of the physical function.

use std::time::{Duration, SystemTime};

use microtome_abi::operator::{self as wire, Command, SetTelemetry, TakeSample};
use microtome_abi::to_usize;

use super::{PhysicalFunction, VfInfo};
use crate::Result;
use crate::driver::unexpected_reply;

/// What the physical function is.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PfInfo {
    /// Its PCI address, such as `0000:01:00.0`.
    pub address: String,
    /// Its PCI vendor id.
    pub vendor_id: u16,
    /// Its PCI device id.
    pub device_id: u16,
    /// The device of the VFs whose tables name none: `cpu` or `cuda:N`.
    pub hardware: String,
    /// The processors that VFs are cut from.
    pub cores: Vec<usize>,
    /// On a GPU, its streaming multiprocessors.
    pub sms: Option<usize>,
    /// The memory that quotas are cut from.
    pub memory_bytes: u64,
    /// Changes whenever VFs are enabled or disabled.
    pub generation: u64,
}

/// What a monitoring tool can sample of a VF.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Gauge {
    /// The times in [`VfInfo`].
    Engines,
    /// [`VfInfo::memory_used_bytes`].
    DeviceMemory,
    /// [`VfInfo::host_memory_used_bytes`].
    HostMemory,
}

/// A VF at the moment when one of its gauges was last sampled.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Sample {
    /// The VF.
    pub vf: VfInfo,
    /// The moment.
    pub taken: SystemTime,
    /// The most that [`VfInfo::host_memory_used_bytes`] may be.
    pub host_memory_bytes: u64,
}

impl Gauge {
    fn code(self) -> i32 {
        i32::from(match self {
            Self::Engines => wire::Gauge::Engines,
            Self::DeviceMemory => wire::Gauge::DeviceMemory,
            Self::HostMemory => wire::Gauge::HostMemory,
        })
    }
}

impl PhysicalFunction {
    /// What it is, and what it has to cut into VFs.
    pub fn info(&mut self) -> Result<PfInfo> {
        let response = self.ask(Command::Describe(()))?;
        let info = response.function.ok_or_else(unexpected_reply)?;
        let narrow = |id: u32| u16::try_from(id).map_err(|_| unexpected_reply());
        Ok(PfInfo {
            address: info.address,
            vendor_id: narrow(info.vendor_id)?,
            device_id: narrow(info.device_id)?,
            hardware: info.hardware,
            cores: info.cores.into_iter().map(to_usize).collect(),
            sms: info.sms.map(to_usize),
            memory_bytes: info.memory_bytes,
            generation: info.generation,
        })
    }

    /// The latest sample of one gauge of a VF, or `None` while that is switched off.
    pub fn sample(&mut self, id: u32, gauge: Gauge) -> Result<Option<Sample>> {
        let gauge = gauge.code();
        let response = self.ask(Command::TakeSample(TakeSample { id, gauge }))?;
        Ok(response.sample.map(|sample| Sample {
            vf: VfInfo::new(sample.vf),
            taken: SystemTime::UNIX_EPOCH + Duration::from_nanos(sample.taken_ns),
            host_memory_bytes: sample.host_memory_bytes,
        }))
    }

    /// Switches a gauge on or off for every caller of [`Self::sample`], until the VF is disabled.
    /// [`Self::vfs`] is not affected.
    pub fn set_sampling(&mut self, id: u32, gauge: Gauge, enabled: bool) -> Result<()> {
        self.ask(Command::SetTelemetry(SetTelemetry {
            id,
            gauge: gauge.code(),
            enabled: Some(enabled),
            interval_ns: None,
        }))
        .map(drop)
    }

    /// Makes [`Self::sample`] repeat a sample until it is this old. The interval is zero at first.
    pub fn set_sampling_interval(
        &mut self,
        id: u32,
        gauge: Gauge,
        interval: Duration,
    ) -> Result<()> {
        self.ask(Command::SetTelemetry(SetTelemetry {
            id,
            gauge: gauge.code(),
            enabled: None,
            interval_ns: Some(interval.as_nanos().try_into().unwrap_or(u64::MAX)),
        }))
        .map(drop)
    }
}
