//! The device: the VF that `MICROTOME_VF` names, or else the embedded one.

use std::sync::{Arc, LazyLock, Mutex};

use microtome::{Config, DeviceOptions};
use microtome_os::Hardware;
use microtome_pci::PciAddress;
use rustix::time::{ClockId, clock_gettime};

use super::Driver;
use super::stream::Stream;
use crate::boundary::{Array, Count, Failure, Handle, Out, Result, object, serve};
use crate::identity::{self, Uuid};
use crate::lock;
use crate::sys::*;

const HARDWARE_VARIABLE: &str = "MICROTOME_ZE_DEVICE";

pub struct Device {
    /// The VF's name, unless the device is embedded.
    pub vf: Option<String>,
    /// What the embedded device computes on, as the user wrote it.
    hardware: Option<String>,
    opened: Mutex<Option<Arc<microtome::Device>>>,
}

object!(Device, _ze_device_handle_t, "device");

serve! {
    zeDeviceGet => list,
    zeDeviceGetSubDevices => list_nothing,
    zeDeviceGetRootDevice => root,
    zeDeviceGetStatus => status,
    zeDeviceGetGlobalTimestamps => timestamps,
    zeDeviceSynchronize => |_: Handle<Device>| Stream::synchronize_all(),
    zeDeviceCanAccessPeer => can_access_peer,
    zerTranslateDeviceHandleToIdentifier => identifier,
    zerTranslateIdentifierToDeviceHandle => identified,
}

impl Device {
    pub fn get() -> Handle<Self> {
        static DEVICE: LazyLock<Handle<Device>> = LazyLock::new(|| {
            let hardware = std::env::var_os(HARDWARE_VARIABLE).filter(|text| !text.is_empty());
            Handle::new(Device {
                vf: microtome_os::paths::default_vf(),
                hardware: hardware.map(|text| text.to_string_lossy().into_owned()),
                opened: Mutex::default(),
            })
        });
        DEVICE.clone()
    }

    /// The library's device, started. It is opened at the first call, and again once it is lost.
    pub fn open(&self) -> Result<Arc<microtome::Device>> {
        let mut opened = lock(&self.opened);
        if let Some(device) = opened.as_ref().filter(|device| device.info().is_ok()) {
            return Ok(device.clone());
        }

        let device = microtome::Device::open(&self.options()?)?;
        device.configure(Config::default().models(device.info()?.max_models))?;
        device.start()?;
        Ok(opened.insert(Arc::new(device)).clone())
    }

    /// Whether this process holds the device now.
    pub fn is_open(&self) -> bool {
        lock(&self.opened)
            .as_ref()
            .is_some_and(|device| device.info().is_ok())
    }

    /// Gives the device back with all that is on it, so that every context is lost.
    pub fn close(&self) {
        if let Some(device) = lock(&self.opened).take() {
            device.close();
        }
    }

    fn hardware(&self) -> Result<Hardware> {
        let Some(text) = &self.hardware else {
            return Ok(Hardware::Cpu);
        };
        let hardware = match self.vf {
            Some(_) => Err("MICROTOME_VF names a VF, so unset one of them"),
            None => text.parse(),
        };
        hardware.map_err(|cause| {
            let message = format!("{HARDWARE_VARIABLE} is {text:?}: {cause}");
            Failure::new(ZE_RESULT_ERROR_NOT_AVAILABLE, message)
        })
    }

    fn options(&self) -> Result<DeviceOptions> {
        Ok(match (&self.vf, self.hardware()?) {
            (Some(vf), _) => DeviceOptions::vf(vf),
            (None, Hardware::Cuda(number)) => DeviceOptions::cuda(number),
            (None, Hardware::Cpu) => DeviceOptions::embedded(),
        })
    }

    pub fn uuid(&self) -> Uuid {
        match (&self.vf, self.hardware()) {
            (Some(vf), _) => identity::of_vf(vf),
            (None, Ok(card @ Hardware::Cuda(_))) => identity::named(&format!("embedded {card}")),
            (None, _) => identity::named("embedded"),
        }
    }

    /// Only a VF in a virtual machine is on a bus that this process can see.
    pub fn pci_address(&self) -> Result<PciAddress> {
        let address = self.vf.as_ref().and_then(|name| name.parse().ok());
        address.ok_or_else(|| Failure::unsupported("this device is on no PCI bus"))
    }
}

fn list(_: Handle<Driver>, count: Count, devices: Array<ze_device_handle_t>) -> Result {
    let device = Device::get();
    if let Err(failure) = device.open() {
        // For clients that read the count and not the result.
        count.list(&devices, &[])?;
        return Err(failure);
    }
    count.list(&devices, &[device.raw()])
}

pub(super) fn list_nothing<T: Copy>(_: Handle<Device>, count: Count, items: Array<T>) -> Result {
    count.list(&items, &[])
}

fn root(_: Handle<Device>, root: Out<ze_device_handle_t>) -> Result {
    root.set(std::ptr::null_mut())
}

fn status(device: Handle<Device>) -> Result {
    let lost = |failure: Failure| Failure::new(ZE_RESULT_ERROR_DEVICE_LOST, failure.message);
    device.open().map(drop).map_err(lost)
}

/// Outside a virtual machine both read one clock, so an event's times need no conversion.
fn timestamps(device: Handle<Device>, host_time: Out<u64>, device_time: Out<u64>) -> Result {
    let now = || {
        let time = clock_gettime(ClockId::Monotonic);
        time.tv_sec.cast_unsigned() * 1_000_000_000 + time.tv_nsec.cast_unsigned()
    };
    let device = device.open()?;

    let before = now();
    device_time.set(device.clock()?)?;
    host_time.set(before.midpoint(now()))
}

/// The only peer is the device itself.
fn can_access_peer(_: Handle<Device>, _: Handle<Device>, answer: Out<ze_bool_t>) -> Result {
    answer.set(1)
}

/// It returns no result code, so its failure is the largest identifier.
fn identifier(device: ze_device_handle_t) -> Result<u32> {
    Ok(Handle::<Device>::resolve(device).map_or(u32::MAX, |_| 0))
}

fn identified(identifier: u32) -> Result<ze_device_handle_t> {
    match identifier {
        0 => Ok(Device::get().raw()),
        _ => Err(Failure::invalid(format!(
            "there is no device {identifier}: the only one is 0"
        ))),
    }
}
