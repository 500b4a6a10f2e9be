//! The driver's place on DPDK's virtual bus.

use std::ffi::{CStr, c_char, c_int};
use std::ptr;

use crate::devargs::Devargs;
use crate::driver::Driver;
use crate::eal::{self, Level, Version, dpdk};
use crate::failure::{Failure, Result, answer};
use crate::sys::{InitParams, Link, MlDevice, VdevDevice, VdevDriver};
use crate::{entry, placement};

pub const DRIVER_NAME: &CStr = c"ml_microtome";

/// `RTE_PROC_PRIMARY`
const PRIMARY_PROCESS: c_int = 0;

/// Runs as the library is loaded. If it refuses, EAL goes on to say that it knows no such device.
pub extern "C" fn register() {
    placement::remember_process_cores();

    match eal::connect() {
        // Up to 26.03 the bus keeps lists of its own. Then it uses EAL's, and a driver names its bus.
        Ok(version) if version < Version(26, 7) => register_driver::<Link, ()>(),
        Ok(_) => register_driver::<(), usize>(),
        Err(cause) => eal::log(Level::Error, cause),
    }
}

fn register_driver<Next: Default, Bus: Default>() {
    let driver = Box::new(VdevDriver {
        next: Next::default(),
        link: Link::default(),
        name: DRIVER_NAME.as_ptr(),
        alias: ptr::null(),
        bus: Bus::default(),
        probe,
        remove,
        dma_hooks: Default::default(),
        drv_flags: 0,
    });
    // SAFETY: the structure has this release's layout, lives for ever, and is DPDK's from now on.
    unsafe { (dpdk().vdev_register)(Box::into_raw(driver).cast()) }
}

/// # Safety
///
/// `text` is null or a C string.
unsafe fn owned(text: *const c_char) -> String {
    if text.is_null() {
        return String::new();
    }
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(text) }
        .to_string_lossy()
        .into_owned()
}

unsafe extern "C" fn probe<Next>(vdev: *mut VdevDevice<Next>) -> c_int {
    // SAFETY: the bus gives a whole device. Its devargs, and their text, may be null.
    let (name, arguments) = unsafe {
        let device = &(*vdev).device;
        let arguments = device.devargs.as_ref().map(|devargs| owned(devargs.args));
        (owned(device.name), arguments.unwrap_or_default())
    };

    answer(&name, "create the device", || {
        if (dpdk().eal_process_type)() != PRIMARY_PROCESS {
            return Err(Failure::new(
                libc::ENOTSUP,
                "a secondary process cannot share it; give each primary process a VF",
            ));
        }

        let driver = Driver::open(&name, Devargs::parse(&arguments)?)?;
        // SAFETY: the device is the bus's, as above.
        unsafe { create(vdev, driver) }.map(|()| 0)
    })
}

/// Makes the ML device, whose private data is a pointer to the driver's state.
unsafe fn create<Next>(vdev: *mut VdevDevice<Next>, driver: Driver) -> Result<()> {
    let socket = driver
        .info
        .numa_node
        .unwrap_or_else(|| (dpdk().socket_id)());
    // DPDK may have no memory on the engine's node, and then the main lcore's will do.
    let created = [socket, (dpdk().socket_id)()]
        .into_iter()
        .find_map(|socket| {
            let mut params = InitParams {
                socket_id: u8::try_from(socket).unwrap_or(0),
                private_data_size: size_of::<*mut Driver>() as u64,
            };
            // SAFETY: the device outlives the ML device, which DPDK has not yet shown to anybody.
            unsafe {
                let device = &raw mut (*vdev).device;
                (dpdk().ml_dev_pmd_create)((*device).name, device, &raw mut params).as_mut()
            }
        });
    let device: &mut MlDevice = created
        .ok_or_else(|| Failure::new(libc::ENOMEM, "DPDK has no room for another ML device"))?;

    device.enqueue_burst = Some(entry::enqueue_burst);
    device.dequeue_burst = Some(entry::dequeue_burst);
    device.op_error_get = Some(entry::op_error_get);
    device.dev_ops = &raw const entry::OPERATIONS;
    // SAFETY: the private data has room for the pointer.
    unsafe { device.private().write(Box::into_raw(Box::new(driver))) };
    Ok(())
}

unsafe extern "C" fn remove<Next>(vdev: *mut VdevDevice<Next>) -> c_int {
    // SAFETY: the bus gives a device that `probe` accepted.
    let name = unsafe { (*vdev).device.name };

    // SAFETY: `create` left the pointer there, and nobody may use a device while it is removed.
    answer(&unsafe { owned(name) }, "remove the device", || unsafe {
        let device = (dpdk().ml_dev_pmd_get_named_dev)(name);
        if device.is_null() {
            return Err(Failure::new(libc::ENODEV, "DPDK does not know it"));
        }
        Box::from_raw((*device).private().read()).close();
        Ok((dpdk().ml_dev_pmd_destroy)(device))
    })
}

impl MlDevice {
    #[inline]
    fn private(&self) -> *mut *mut Driver {
        // SAFETY: an ML device has its data for as long as it exists.
        unsafe { (*self.data).dev_private.cast() }
    }

    #[inline]
    pub fn driver(&self) -> &Driver {
        // SAFETY: DPDK passes us only devices that `create` made and `remove` has not destroyed.
        unsafe { &**self.private() }
    }

    pub fn id(&self) -> i16 {
        // SAFETY: as in `private`.
        unsafe { (*self.data).dev_id }
    }

    /// Records the configuration, against which DPDK checks the ids of queue pairs.
    pub fn set_counts(&self, queue_pairs: u16, models: u16) {
        // SAFETY: as in `private`, and these two fields are the driver's to write.
        unsafe {
            (*self.data).nb_queue_pairs = queue_pairs;
            (*self.data).nb_models = models;
        }
    }
}
