//! Resetting a device.

use microtome::ErrorKind;
use microtome::operator::VfInfo;

use super::device::{Managed, connect, is_held_here};
use crate::boundary::{Failure, Result, serve};
use crate::compute::Device;
use crate::sys::*;

serve! {
    zesDeviceReset => reset,
    zesDeviceResetExt => reset_by_type,
}

/// Warm, cold and function-level resets are all the same here.
fn reset_by_type(device: Managed, properties: &mut zes_reset_properties_t) -> Result {
    if properties.resetType > ZES_RESET_TYPE_FLR {
        return Err(Failure::enumeration(
            "the type of reset",
            properties.resetType,
        ));
    }
    reset(device, properties.force)
}

fn reset(device: Managed, force: ze_bool_t) -> Result {
    match device {
        Managed::Physical if force != 0 => reset_every_vf(),
        Managed::Physical => reset_unless_in_use(),
        // Each process on a VF has a function of its own, so this disturbs no other.
        Managed::Own => {
            let device = Device::get();
            device.close();
            device.open().map(drop)
        }
    }
}

fn reset_every_vf() -> Result {
    let mut function = connect()?;
    for vf in function.vfs()? {
        function.reset_vf(vf.id)?;
    }
    Ok(())
}

/// The caller's own hold on a VF does not count as use.
fn reset_unless_in_use() -> Result {
    let mut function = connect()?;
    let vfs = function.vfs()?;
    let has_others = |vf: &&VfInfo| vf.clients > usize::from(is_held_here(vf));
    if let Some(vf) = vfs.iter().find(has_others) {
        return Err(in_use(vf));
    }

    for vf in &vfs {
        if is_held_here(vf) {
            Device::get().close();
        }
        // The daemon checks again, so that a tenant who has come since then keeps its VF.
        function
            .reset_vf_if_free(vf.id)
            .map_err(|error| match error.kind() {
                ErrorKind::Busy => in_use(vf),
                _ => error.into(),
            })?;
    }
    Ok(())
}

fn in_use(vf: &VfInfo) -> Failure {
    let message = format!(
        "VF {} has a tenant: wait for it to leave, or force the reset",
        vf.id
    );
    Failure::new(ZE_RESULT_ERROR_HANDLE_OBJECT_IN_USE, message)
}
