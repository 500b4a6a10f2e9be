//! A device's one memory module: a tenant's quota, or all that quotas are cut from.

use std::sync::LazyLock;

use super::device::{Managed, connect};
use crate::boundary::{Array, Count, Handle, Properties, Result, object, serve, zeroed};
use crate::compute::Device;
use crate::sys::*;

struct Module(Managed);

object!(Module, _zes_mem_handle_t, "memory module");

serve! {
    zesDeviceEnumMemoryModules => list,
    zesMemoryGetProperties => properties,
    zesMemoryGetState => state,
}

fn list(device: Managed, count: Count, modules: Array<zes_mem_handle_t>) -> Result {
    static MODULES: LazyLock<[Handle<Module>; 2]> =
        LazyLock::new(|| Managed::BOTH.map(|device| Handle::new(Module(device))));
    count.list(&modules, &[MODULES[device as usize].raw()])
}

fn properties(module: Handle<Module>, target: Properties<zes_mem_properties_t>) -> Result {
    let summary = module.0.summary()?;
    let (type_, location) = match summary.is_integrated {
        true => (ZES_MEM_TYPE_DDR, ZES_MEM_LOC_SYSTEM),
        // The enumeration has no value for an unknown type, so this uses one that names no type.
        false => (ZES_MEM_TYPE_FORCE_UINT32, ZES_MEM_LOC_DEVICE),
    };
    target.fill(zes_mem_properties_t {
        type_,
        location,
        physicalSize: summary.memory_bytes,
        busWidth: -1,
        numChannels: -1,
        ..zeroed()
    })
}

fn state(module: Handle<Module>, target: Properties<zes_mem_state_t>) -> Result {
    let (size, used) = match module.0 {
        Managed::Physical => {
            let mut function = connect()?;
            let (info, vfs) = (function.info()?, function.vfs()?);
            let on_device = vfs.iter().filter(|vf| vf.device == info.hardware);
            (
                info.memory_bytes,
                on_device.map(|vf| vf.memory_used_bytes).sum(),
            )
        }
        Managed::Own => {
            let info = Device::get().open()?.info()?;
            (info.memory_bytes, info.memory_used_bytes)
        }
    };
    target.fill(zes_mem_state_t {
        health: ZES_MEM_HEALTH_UNKNOWN,
        free: size.saturating_sub(used),
        size,
        ..zeroed()
    })
}
