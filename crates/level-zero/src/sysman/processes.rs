//! The processes that use a device.

use std::collections::{BTreeMap, BTreeSet};

use microtome::operator::VfInfo;

use super::device::{Managed, connect, is_held_here};
use crate::boundary::{Array, Count, Failure, Result, serve, zeroed};
use crate::compute::Device;
use crate::sys::*;

/// The device memory of each process, by its id.
type Processes = BTreeMap<u32, Usage>;

#[derive(Default)]
struct Usage {
    /// In use on the VFs that it has to itself.
    own_bytes: u64,
    /// In use on the VFs that it shares. A VF counts its processes' memory together.
    shared_bytes: u64,
}

serve! {
    zesDeviceProcessesGetState => list,
}

fn tenants_of(vfs: &[VfInfo]) -> Processes {
    let mut processes = Processes::new();
    for vf in vfs {
        let ids = BTreeSet::from_iter(vf.tenants.iter().map(|tenant| tenant.pid));
        // A process that the daemon cannot see, as in another container, has no id.
        for &id in ids.iter().flatten() {
            let usage = processes.entry(id).or_default();
            match ids.len() {
                1 => usage.own_bytes += vf.memory_used_bytes,
                _ => usage.shared_bytes += vf.memory_used_bytes,
            }
        }
    }
    processes
}

/// Only the daemon knows who else is on a VF, and it tells only an operator.
fn users_of_own_device() -> Result<Processes> {
    let info = Device::get().open()?.info()?;
    let vfs = connect().and_then(|mut function| Ok(function.vfs()?));
    if let Some(vf) = vfs.into_iter().flatten().find(is_held_here) {
        return Ok(tenants_of(&[vf]));
    }
    let usage = Usage {
        own_bytes: info.memory_used_bytes,
        shared_bytes: 0,
    };
    Ok([(std::process::id(), usage)].into())
}

fn list(device: Managed, count: Count, array: Array<zes_process_state_t>) -> Result {
    let processes = match device {
        Managed::Physical => tenants_of(&connect()?.vfs()?),
        Managed::Own => users_of_own_device()?,
    };
    let describe = |(&id, usage): (&u32, &Usage)| zes_process_state_t {
        processId: id,
        memSize: usage.own_bytes,
        sharedSize: usage.shared_bytes,
        // Copies run on the same threads as kernels.
        engines: ZES_ENGINE_TYPE_FLAG_COMPUTE,
        ..zeroed()
    };
    count.list_properties(&array, &Vec::from_iter(processes.iter().map(describe)))?;

    // Unlike the API's other lists, this one is an error when it is cut short.
    let (total, room) = (processes.len(), count.told() as usize);
    if room < total {
        let message = format!("{total} processes use the device, and there is room for {room}");
        return Err(Failure::new(ZE_RESULT_ERROR_INVALID_SIZE, message));
    }
    Ok(())
}
