//! The VF management extension, with its deprecated functions.

use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use microtome::operator::{Gauge, PhysicalFunction, Sample, VfInfo, VfState};

use super::device::{HasVfs, connect};
use super::engine::{GROUPS, Group};
use super::pci::parse_address;
use crate::boundary::{Array, Count, Failure, Handle, Properties, Result, object, serve, zeroed};
use crate::sys::*;
use crate::{identity, lock, saturate};

const GAUGES: [(zes_vf_info_util_exp_flags_t, Gauge); 3] = [
    (ZES_VF_INFO_UTIL_EXP_FLAG_INFO_MEM_CPU, Gauge::HostMemory),
    (ZES_VF_INFO_UTIL_EXP_FLAG_INFO_MEM_GPU, Gauge::DeviceMemory),
    (ZES_VF_INFO_UTIL_EXP_FLAG_INFO_ENGINE, Gauge::Engines),
];

/// A VF from when it is enabled until it is disabled.
#[derive(PartialEq)]
struct Vf {
    id: u32,
    generation: u64,
}

object!(Vf, _zes_vf_handle_t, "VF");

serve! {
    zesDeviceEnumEnabledVFExp => |device, count, target| list(device, count, target, |_| true),
    zesVFManagementGetVFCapabilitiesExp2 => capabilities,
    zesVFManagementGetVFMemoryUtilizationExp2 => memory,
    zesVFManagementGetVFEngineUtilizationExp2 => engines,

    zesDeviceEnumActiveVFExp => list_active,
    zesVFManagementGetVFPropertiesExp => properties,
    zesVFManagementGetVFCapabilitiesExp => capabilities_in_kilobytes,
    zesVFManagementGetVFMemoryUtilizationExp => timed_memory,
    zesVFManagementGetVFEngineUtilizationExp => timed_engines,
    zesVFManagementSetVFTelemetryModeExp => set_mode,
    zesVFManagementSetVFTelemetrySamplingIntervalExp => set_interval,
}

impl Vf {
    fn of(&VfInfo { id, generation, .. }: &VfInfo) -> Self {
        Self { id, generation }
    }

    fn disabled(&self) -> Failure {
        let message = format!("VF {} has been disabled: enumerate the VFs again", self.id);
        Failure::new(ZE_RESULT_ERROR_NOT_AVAILABLE, message)
    }

    fn connect(&self) -> Result<PhysicalFunction> {
        let mut function = connect()?;
        match function.vfs()?.iter().any(|vf| Self::of(vf) == *self) {
            true => Ok(function),
            false => Err(self.disabled()),
        }
    }

    fn info(&self) -> Result<VfInfo> {
        let mut vfs = self.connect()?.vfs()?.into_iter();
        vfs.find(|vf| vf.id == self.id)
            .ok_or_else(|| self.disabled())
    }

    /// A sample of each kind of memory that is switched on.
    fn memories(&self) -> Result<Vec<(Gauge, Sample)>> {
        let mut function = self.connect()?;
        let mut samples = Vec::new();
        for gauge in [Gauge::DeviceMemory, Gauge::HostMemory] {
            samples.extend(
                function
                    .sample(self.id, gauge)?
                    .map(|sample| (gauge, sample)),
            );
        }
        Ok(samples)
    }

    /// `describe` of each engine group and its active time, or of none while they are switched off.
    ///
    /// An elastic VF has one more, whose activity is what it has borrowed, as a part of the whole device.
    fn engines<T>(
        &self,
        describe: impl Fn(zes_engine_group_t, u64, &Sample) -> T,
    ) -> Result<Vec<T>> {
        let mut function = self.connect()?;
        let Some(sample) = function.sample(self.id, Gauge::Engines)? else {
            return Ok(Vec::new());
        };
        let vf = &sample.vf;
        let own = |group: Group| (group.code(), group.active_ns(vf.compute_ns, vf.copy_ns));
        let mut groups = GROUPS.map(own).to_vec();
        if vf.elastic {
            let info = function.info()?;
            let units = info.sms.unwrap_or(info.cores.len()).max(1);
            groups.push((
                ZES_ENGINE_GROUP_COMPUTE_SINGLE,
                vf.borrowed_ns / units as u64,
            ));
        }
        let describe = |(group, active_ns)| describe(group, active_ns, &sample);
        Ok(groups.into_iter().map(describe).collect())
    }
}

fn list(
    HasVfs(has_vfs): HasVfs,
    count: Count,
    target: Array<zes_vf_handle_t>,
    wanted: fn(&VfInfo) -> bool,
) -> Result {
    /// Held so that two threads get the same handle for one VF.
    static LISTING: Mutex<()> = Mutex::new(());

    if !has_vfs {
        return count.list(&target, &[]);
    }
    let _listing = lock(&LISTING);
    let mut function = connect()?;

    let handle = |info: &VfInfo| {
        let vf = Vf::of(info);
        let found = Handle::find(|known| *known == vf);
        found.unwrap_or_else(|| Handle::new(vf)).raw()
    };
    let handles: Vec<_> = function
        .vfs()?
        .iter()
        .filter(|vf| wanted(vf))
        .map(handle)
        .collect();
    count.list(&target, &handles)
}

/// The older name for the same list, but for VFs that cannot take a tenant.
fn list_active(device: HasVfs, count: Count, target: Array<zes_vf_handle_t>) -> Result {
    list(device, count, target, |vf| vf.state != VfState::Failed)
}

fn capabilities(vf: Handle<Vf>, target: Properties<zes_vf_exp2_capabilities_t>) -> Result {
    let info = vf.info()?;
    target.fill(zes_vf_exp2_capabilities_t {
        address: parse_address(&info.address)?,
        vfDeviceMemSize: info.memory_bytes,
        vfID: info.id,
        ..zeroed()
    })
}

fn capabilities_in_kilobytes(
    vf: Handle<Vf>,
    target: Properties<zes_vf_exp_capabilities_t>,
) -> Result {
    let info = vf.info()?;
    target.fill(zes_vf_exp_capabilities_t {
        address: parse_address(&info.address)?,
        vfDeviceMemSize: saturate(info.memory_bytes / 1024),
        vfID: info.id,
        ..zeroed()
    })
}

fn properties(vf: Handle<Vf>, target: Properties<zes_vf_exp_properties_t>) -> Result {
    let mut function = vf.connect()?;
    let mut flags = 0;
    for (flag, gauge) in GAUGES {
        flags |= function.sample(vf.id, gauge)?.map_or(0, |_| flag);
    }

    target.fill(zes_vf_exp_properties_t {
        address: parse_address(&vf.info()?.address)?,
        uuid: zes_uuid_t {
            id: identity::of_numbered_vf(vf.id),
        },
        flags: match flags {
            0 => ZES_VF_INFO_UTIL_EXP_FLAG_INFO_NONE,
            flags => flags,
        },
        ..zeroed()
    })
}

fn memory(vf: Handle<Vf>, count: Count, target: Array<zes_vf_util_mem_exp2_t>) -> Result {
    let describe = |(gauge, Sample { vf, .. }): &(Gauge, Sample)| {
        let (location, used) = match gauge {
            Gauge::HostMemory => (ZES_MEM_LOC_SYSTEM, vf.host_memory_used_bytes),
            _ => {
                // Clients divide this by the quota, so the overhead must not take it past that.
                let held = vf
                    .memory_used_bytes
                    .saturating_add(vf.memory_overhead_bytes);
                (ZES_MEM_LOC_DEVICE, held.min(vf.memory_bytes))
            }
        };
        zes_vf_util_mem_exp2_t {
            vfMemLocation: location,
            vfMemUtilized: used,
            ..zeroed()
        }
    };
    let memories: Vec<_> = vf.memories()?.iter().map(describe).collect();
    count.list_properties(&target, &memories)
}

fn timed_memory(vf: Handle<Vf>, count: Count, target: Array<zes_vf_util_mem_exp_t>) -> Result {
    let describe = |(gauge, sample): &(Gauge, Sample)| {
        let vf = &sample.vf;
        let (kind, size, used) = match gauge {
            Gauge::HostMemory => (
                ZES_VF_INFO_MEM_TYPE_EXP_FLAG_MEM_TYPE_SYSTEM,
                sample.host_memory_bytes,
                vf.host_memory_used_bytes,
            ),
            _ => (
                ZES_VF_INFO_MEM_TYPE_EXP_FLAG_MEM_TYPE_DEVICE,
                vf.memory_bytes,
                vf.memory_used_bytes,
            ),
        };
        zes_vf_util_mem_exp_t {
            memTypeFlags: kind,
            free: size.saturating_sub(used),
            size,
            timestamp: timestamp(sample),
            ..zeroed()
        }
    };
    let memories: Vec<_> = vf.memories()?.iter().map(describe).collect();
    count.list_properties(&target, &memories)
}

fn engines(vf: Handle<Vf>, count: Count, target: Array<zes_vf_util_engine_exp2_t>) -> Result {
    let engines = vf.engines(
        |group, active_ns, Sample { vf, .. }| zes_vf_util_engine_exp2_t {
            vfEngineType: group,
            activeCounterValue: active_ns,
            samplingCounterValue: vf.sampled_ns,
            ..zeroed()
        },
    )?;
    count.list_properties(&target, &engines)
}

fn timed_engines(vf: Handle<Vf>, count: Count, target: Array<zes_vf_util_engine_exp_t>) -> Result {
    let engines = vf.engines(|group, active_ns, sample| zes_vf_util_engine_exp_t {
        type_: group,
        activeCounterValue: active_ns,
        samplingCounterValue: sample.vf.sampled_ns,
        timestamp: timestamp(sample),
        ..zeroed()
    })?;
    count.list_properties(&target, &engines)
}

/// Microseconds from the Unix epoch.
fn timestamp(sample: &Sample) -> u64 {
    let elapsed = sample.taken.duration_since(SystemTime::UNIX_EPOCH);
    let microseconds = elapsed.unwrap_or_default().as_micros();
    microseconds.try_into().unwrap_or(u64::MAX)
}

/// Calls `change` with each gauge that `flags` name.
fn configure(
    vf: &Vf,
    flags: zes_vf_info_util_exp_flags_t,
    change: impl Fn(&mut PhysicalFunction, Gauge) -> microtome::Result<()>,
) -> Result {
    if flags >= ZES_VF_INFO_UTIL_EXP_FLAG_INFO_ENGINE << 1 {
        return Err(Failure::enumeration("the utilization flags", flags));
    }
    let mut function = vf.connect()?;
    let mut named = GAUGES.into_iter().filter(|(flag, _)| flags & flag != 0);
    Ok(named.try_for_each(|(_, gauge)| change(&mut function, gauge))?)
}

fn set_mode(vf: Handle<Vf>, flags: zes_vf_info_util_exp_flags_t, enable: ze_bool_t) -> Result {
    configure(&vf, flags, |function, gauge| {
        function.set_sampling(vf.id, gauge, enable != 0)
    })
}

/// The specification names no unit, and sysman's other times are in microseconds.
fn set_interval(vf: Handle<Vf>, flags: zes_vf_info_util_exp_flags_t, microseconds: u64) -> Result {
    configure(&vf, flags, |function, gauge| {
        function.set_sampling_interval(vf.id, gauge, Duration::from_micros(microseconds))
    })
}
