//! A device to manage, and what it says about itself.

use std::sync::LazyLock;

use microtome::ErrorKind;
use microtome::operator::{PhysicalFunction, VfInfo};

use crate::boundary::{
    Array, Count, Failure, FromC, Handle, Properties, Result, fixed_text, object, serve, zeroed,
};
use crate::compute::{Device, Summary};
use crate::identity::{self, Uuid};
use crate::sys::*;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Managed {
    /// The daemon's physical function.
    Physical,
    /// The core API's device. Its core handle names it too, as clients without `zesInit` expect.
    Own,
}

object!(Managed, _ze_device_handle_t, "device");

serve! {
    zesDeviceGetProperties => properties,
    zesDeviceGetState => state,
    zesDeviceGetSubDevicePropertiesExp =>
        |_: Managed, count: Count, all: Array<_>| count.list(&all, &[]),
}

impl FromC<zes_device_handle_t> for Managed {
    unsafe fn from_c(raw: zes_device_handle_t) -> Result<Self> {
        match raw == Device::get().raw() {
            true => Ok(Self::Own),
            false => Handle::<Self>::resolve(raw).map(|device| *device),
        }
    }
}

/// Whether a device's handle leads to the daemon's VFs.
pub struct HasVfs(pub bool);

impl FromC<zes_device_handle_t> for HasVfs {
    /// A client without `zesInit` has only the core handle, so that of the embedded device stands
    /// in for the physical function. The handles of `zesDeviceGet` list each VF only once.
    unsafe fn from_c(raw: zes_device_handle_t) -> Result<Self> {
        let core = Device::get();
        Ok(Self(match raw == core.raw() {
            true => core.vf.is_none() && is_operator(),
            false => *Handle::<Managed>::resolve(raw)? == Managed::Physical,
        }))
    }
}

impl Managed {
    /// In the order of their numbers.
    pub const BOTH: [Self; 2] = [Self::Physical, Self::Own];

    /// Most clients take the first. For a tenant that is its VF, and otherwise the daemon's device.
    pub fn all() -> Vec<Self> {
        match (is_operator(), Device::get().vf.is_some()) {
            (false, _) => vec![Self::Own],
            (true, true) => vec![Self::Own, Self::Physical],
            (true, false) => vec![Self::Physical, Self::Own],
        }
    }

    pub fn raw(&self) -> zes_device_handle_t {
        static HANDLES: LazyLock<[Handle<Managed>; 2]> =
            LazyLock::new(|| Managed::BOTH.map(Handle::new));
        HANDLES[*self as usize].raw()
    }

    pub fn uuid(self) -> Uuid {
        match self {
            Self::Physical => identity::of_physical_function(),
            Self::Own => Device::get().uuid(),
        }
    }

    pub fn summary(self) -> Result<Summary> {
        if self == Self::Own {
            return Summary::of(&Device::get());
        }
        let info = connect()?.info()?;
        Ok(Summary {
            model: format!("PF {}", info.hardware),
            uuid: self.uuid(),
            vendor_id: info.vendor_id,
            device_id: info.device_id,
            execution_units: info.sms.unwrap_or(info.cores.len()),
            memory_bytes: info.memory_bytes,
            is_integrated: info.sms.is_none(),
        })
    }
}

/// Each call has a connection of its own, so that threads, forks and a restarted daemon need no care.
pub fn connect() -> Result<PhysicalFunction> {
    PhysicalFunction::connect().map_err(|error| match error.kind() {
        ErrorKind::NotFound => Failure::new(ZE_RESULT_ERROR_DEVICE_LOST, error.to_string()),
        _ => error.into(),
    })
}

/// Whether there is a daemon, and this user may manage it.
fn is_operator() -> bool {
    // A daemon that does not admit this user accepts the connection, and then closes it.
    connect().is_ok_and(|mut function| function.info().is_ok())
}

/// Whether `vf` is the core API's device, and this process holds it now.
pub fn is_held_here(vf: &VfInfo) -> bool {
    let device = Device::get();
    device.uuid() == identity::of_numbered_vf(vf.id) && device.is_open()
}

fn properties(device: Managed, target: Properties<zes_device_properties_t>) -> Result {
    let summary = device.summary()?;
    target
        .extensions(&[ZES_STRUCTURE_TYPE_DEVICE_PROPERTIES])
        .fill(
            ZES_STRUCTURE_TYPE_DEVICE_EXT_PROPERTIES,
            zes_device_ext_properties_t {
                uuid: zes_uuid_t { id: summary.uuid },
                type_: ZES_DEVICE_TYPE_GPU,
                flags: u32::from(summary.is_integrated) * ZES_DEVICE_PROPERTY_FLAG_INTEGRATED,
                ..zeroed()
            },
        )?;

    target.fill(zes_device_properties_t {
        core: ze_device_properties_t {
            stype: ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES,
            ..summary.properties(ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES)
        },
        serialNumber: fixed_text("unknown"),
        boardNumber: fixed_text("unknown"),
        brandName: fixed_text("Microtome"),
        modelName: fixed_text(&summary.model),
        vendorName: fixed_text("Microtome"),
        driverVersion: fixed_text(env!("CARGO_PKG_VERSION")),
        ..zeroed()
    })
}

/// A device that answers needs no reset, and none can be repaired.
fn state(device: Managed, target: Properties<zes_device_state_t>) -> Result {
    device.summary()?;
    target.fill(zes_device_state_t {
        repaired: ZES_REPAIR_STATUS_UNSUPPORTED,
        ..zeroed()
    })
}
