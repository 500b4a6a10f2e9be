//! The library's two entry points, and the factory that makes a provider for each session.

use std::ffi::{c_char, c_void};
use std::ptr;

use ort_sys::{
    OrtApiBase, OrtEpDevice, OrtHardwareDevice, OrtHardwareDeviceType, OrtKeyValuePairs, OrtLogger,
    OrtSessionOptions, OrtStatusPtr,
};

use crate::PROVIDER_NAME;
use crate::boundary::sys::{API_VERSION, Ep, EpFactory};
use crate::boundary::{Api, Logger, release, slice};
use crate::provider::Provider;
use crate::settings::Settings;

/// ORT holds a pointer to the first field, which is one to the whole.
#[repr(C)]
struct Factory {
    table: EpFactory,
    api: Api,
}

/// Called when a program registers the library.
#[unsafe(no_mangle)]
unsafe extern "C" fn CreateEpFactories(
    _registered_name: *const c_char,
    base: *const OrtApiBase,
    _logger: *const OrtLogger,
    factories: *mut *mut EpFactory,
    capacity: usize,
    count: *mut usize,
) -> OrtStatusPtr {
    // SAFETY: ORT passes its own entry table.
    let api = match Api::new(unsafe { &*base }) {
        Ok(api) => api,
        Err(status) => return status,
    };
    let table = EpFactory {
        version: API_VERSION,
        get_name,
        get_vendor,
        get_supported_devices,
        create_ep,
        release_ep,
        get_vendor_id,
        get_version,
        validate_compiled_model: None,
        create_allocator: None,
        release_allocator: None,
        create_data_transfer,
        is_stream_aware,
        optional: [None; 5],
    };
    // SAFETY: ORT has room for the count, and for `capacity` factories.
    unsafe {
        *count = capacity.min(1);
        if capacity > 0 {
            *factories = Box::into_raw(Box::new(Factory { table, api })).cast();
        }
    }
    OrtStatusPtr::default()
}

/// Called when the library is unregistered.
#[unsafe(no_mangle)]
unsafe extern "C" fn ReleaseEpFactory(factory: *mut EpFactory) -> OrtStatusPtr {
    // SAFETY: ORT gives back what `CreateEpFactories` made.
    unsafe { release(factory.cast::<Factory>()) };
    OrtStatusPtr::default()
}

extern "C" fn get_name(_: *const EpFactory) -> *const c_char {
    PROVIDER_NAME.as_ptr()
}

extern "C" fn get_vendor(_: *const EpFactory) -> *const c_char {
    c"Microtome".as_ptr()
}

extern "C" fn get_vendor_id(_: *const EpFactory) -> u32 {
    0
}

extern "C" fn get_version(_: *const EpFactory) -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// Offers the provider on the CPU. Wherever it computes, its inputs and outputs are in the CPU's memory.
unsafe extern "C" fn get_supported_devices(
    this: *mut EpFactory,
    hardware: *const *const OrtHardwareDevice,
    hardware_count: usize,
    devices: *mut *mut OrtEpDevice,
    capacity: usize,
    count: *mut usize,
) -> OrtStatusPtr {
    // SAFETY: ORT passes our factory, its list of hardware, and room for `capacity` devices.
    unsafe {
        let api = (*this.cast::<Factory>()).api;
        api.answer(|| {
            let is_cpu = |&&device: &&_| {
                (api.HardwareDevice_Type)(device)
                    == OrtHardwareDeviceType::OrtHardwareDeviceType_CPU
            };
            *count = 0;
            if let Some(&cpu) = slice(hardware, hardware_count).iter().find(is_cpu)
                && capacity > 0
            {
                let create = api.for_providers().create_ep_device;
                api.check(create(this, cpu, ptr::null(), ptr::null(), devices))?;
                *count = 1;
            }
            Ok(())
        })
    }
}

unsafe extern "C" fn create_ep(
    this: *mut EpFactory,
    _hardware: *const *const OrtHardwareDevice,
    _metadata: *const *const OrtKeyValuePairs,
    _hardware_count: usize,
    options: *const OrtSessionOptions,
    logger: *const OrtLogger,
    ep: *mut *mut Ep,
) -> OrtStatusPtr {
    // SAFETY: ORT passes our factory, and the options and logger of the session that will own the provider.
    unsafe {
        let api = (*this.cast::<Factory>()).api;
        api.answer(|| {
            let provider =
                Provider::new(api, Logger::new(api, logger), Settings::read(api, options)?);
            *ep = Box::into_raw(Box::new(provider)).cast();
            Ok(())
        })
    }
}

unsafe extern "C" fn release_ep(_: *mut EpFactory, ep: *mut Ep) {
    // SAFETY: ORT gives back what `create_ep` made.
    unsafe { release(ep.cast::<Provider>()) }
}

/// There is no memory of the provider's own to copy to.
unsafe extern "C" fn create_data_transfer(
    _: *mut EpFactory,
    transfer: *mut *mut c_void,
) -> OrtStatusPtr {
    // SAFETY: ORT has room for the pointer.
    unsafe { *transfer = ptr::null_mut() };
    OrtStatusPtr::default()
}

extern "C" fn is_stream_aware(_: *const EpFactory) -> bool {
    false
}
