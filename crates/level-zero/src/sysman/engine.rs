//! A device's engine groups, and how long each has been active.

use std::collections::BTreeMap;
use std::sync::{LazyLock, Mutex};
use std::time::Instant;

use microtome::operator::{PfInfo, VfInfo};

use super::device::{Managed, connect};
use crate::boundary::{Array, Count, Handle, Out, Properties, Result, object, serve, zeroed};
use crate::compute::Device;
use crate::sys::*;
use crate::{lock, saturate};

/// The whole comes first, because many clients read only the first.
pub const GROUPS: [Group; 3] = [Group::All, Group::Compute, Group::Copy];

#[derive(Clone, Copy)]
pub enum Group {
    All,
    Compute,
    Copy,
}

impl Group {
    pub fn code(self) -> zes_engine_group_t {
        match self {
            Self::All => ZES_ENGINE_GROUP_ALL,
            Self::Compute => ZES_ENGINE_GROUP_COMPUTE_ALL,
            Self::Copy => ZES_ENGINE_GROUP_COPY_ALL,
        }
    }

    pub fn active_ns(self, compute_ns: u64, copy_ns: u64) -> u64 {
        match self {
            Self::All => compute_ns.saturating_add(copy_ns),
            Self::Compute => compute_ns,
            Self::Copy => copy_ns,
        }
    }
}

struct Engine {
    device: Managed,
    group: Group,
    total: Mutex<Total>,
}

/// An active time that only rises, though its parts start afresh when VFs are disabled or reset.
struct Total {
    since: Instant,
    active_ns: u128,
    /// Each part's time at the last reading, by its generation and id.
    parts: BTreeMap<(u64, u32), u64>,
}

/// One part's active time, and how many of the device's `units` it has.
struct Part {
    key: (u64, u32),
    active_ns: u64,
    units: usize,
}

object!(Engine, _zes_engine_handle_t, "engine");

serve! {
    zesDeviceEnumEngineGroups => list,
    zesEngineGetProperties => properties,
    zesEngineGetActivity => |engine: Handle<Engine>, target: Out<_>| target.set(engine.read()?[0]),
    zesEngineGetActivityExt =>
        |engine: Handle<Engine>, count: Count, all| count.list(&all, &engine.read()?),
}

fn stats(active_ns: u128, sampled_ns: u128) -> zes_engine_stats_t {
    let microseconds = |time: u128| (time / 1000).try_into().unwrap_or(u64::MAX);
    zes_engine_stats_t {
        activeTime: microseconds(active_ns),
        timestamp: microseconds(sampled_ns),
    }
}

impl Total {
    fn advance(&mut self, parts: &[Part], units: usize) -> zes_engine_stats_t {
        for part in parts {
            let before = self.parts.get(&part.key).unwrap_or(&part.active_ns);
            let more = u128::from(part.active_ns.saturating_sub(*before));
            self.active_ns += more * part.units as u128 / units.max(1) as u128;
        }
        self.parts = parts
            .iter()
            .map(|part| (part.key, part.active_ns))
            .collect();
        stats(self.active_ns, self.since.elapsed().as_nanos())
    }
}

impl Engine {
    /// The device's activity, and then each of its VFs'.
    fn read(&self) -> Result<Vec<zes_engine_stats_t>> {
        let mut total = lock(&self.total);
        match self.device {
            Managed::Physical => {
                let mut function = connect()?;
                Ok(self.read_vfs(&mut total, &function.info()?, &function.vfs()?))
            }
            Managed::Own => {
                let device = Device::get().open()?;
                let (compute_ns, copy_ns) = (device.xstat("compute_ns")?, device.xstat("copy_ns")?);
                // These times are summed over the threads.
                let part = Part {
                    key: (0, 0),
                    active_ns: self.group.active_ns(compute_ns, copy_ns),
                    units: 1,
                };
                Ok(vec![total.advance(&[part], device.info()?.threads)])
            }
        }
    }

    fn read_vfs(
        &self,
        total: &mut Total,
        info: &PfInfo,
        vfs: &[VfInfo],
    ) -> Vec<zes_engine_stats_t> {
        let part = |vf: &VfInfo| Part {
            key: (vf.generation, vf.id),
            active_ns: self.group.active_ns(vf.compute_ns, vf.copy_ns),
            // The physical function's own activity is that of the device which it describes.
            units: match vf.device == info.hardware {
                true => vf.sms.unwrap_or(vf.cores.len()),
                false => 0,
            },
        };
        let mut parts: Vec<_> = vfs.iter().map(part).collect();

        // VFs that share cores have more between them than the device has.
        let assigned = parts.iter().map(|part| part.units).sum();
        let units = info.sms.unwrap_or(info.cores.len()).max(assigned);

        // What is borrowed is the device's activity, and no VF's own.
        if !matches!(self.group, Group::Copy) {
            parts.push(Part {
                key: (info.generation, 0),
                active_ns: vfs
                    .iter()
                    .map(|vf| vf.borrowed_ns)
                    .fold(0, u64::saturating_add),
                units: 1,
            });
        }

        let each = parts.iter().zip(vfs);
        let each = each.map(|(part, vf)| stats(part.active_ns.into(), vf.sampled_ns.into()));
        [total.advance(&parts, units)]
            .into_iter()
            .chain(each)
            .collect()
    }
}

fn list(device: Managed, count: Count, target: Array<zes_engine_handle_t>) -> Result {
    static ENGINES: LazyLock<[[Handle<Engine>; 3]; 2]> = LazyLock::new(|| {
        let engine = |device, group| Engine {
            device,
            group,
            total: Mutex::new(Total {
                since: Instant::now(),
                active_ns: 0,
                parts: BTreeMap::new(),
            }),
        };
        Managed::BOTH.map(|device| GROUPS.map(|group| Handle::new(engine(device, group))))
    });
    count.list(
        &target,
        &ENGINES[device as usize].each_ref().map(Handle::raw),
    )
}

fn properties(engine: Handle<Engine>, target: Properties<zes_engine_properties_t>) -> Result {
    target
        .extensions(&[ZES_STRUCTURE_TYPE_ENGINE_PROPERTIES])
        .fill(
            ZES_STRUCTURE_TYPE_ENGINE_EXT_PROPERTIES,
            zes_engine_ext_properties_t {
                countOfVirtualFunctionInstance: saturate(engine.read()?.len() - 1),
                ..zeroed()
            },
        )?;
    target.fill(zes_engine_properties_t {
        type_: engine.group.code(),
        ..zeroed()
    })
}
