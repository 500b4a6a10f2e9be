//! Allocations, and which of them a pointer is in.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use microtome::Memory;
use microtome_abi::to_usize;

use super::Device;
use super::context::Context;
use super::foreign::Foreign;
use super::stream::Stream;
use crate::boundary::{Failure, Handle, Out, Properties, Result, serve, zeroed};
use crate::lock;
use crate::sys::*;

/// What the library's allocations of either kind are aligned to.
const PAGE_BYTES: usize = 4096;

/// A context's allocations, by the pointers that the client has.
#[derive(Default)]
pub struct Allocations(Mutex<BTreeMap<usize, Allocation>>);

#[derive(Clone)]
struct Allocation {
    id: u64,
    kind: ze_memory_type_t,
    memory: Memory,
}

/// Where some bytes that a command names are.
pub enum Place {
    /// In an allocation, which the device reaches by itself.
    Allocated(Memory),
    /// Anywhere else in the process.
    Foreign(Foreign),
}

serve! {
    zeMemAllocHost => allocate_host,
    zeMemAllocShared => allocate_shared,
    zeMemAllocDevice => allocate_device,
    zeMemFree => free,
    zeMemFreeExt => free_by_policy,
    zeMemGetAllocProperties => properties,
    zeMemGetAddressRange => address_range,
}

impl Allocations {
    /// The allocation that holds `address`, and where it starts.
    fn find(&self, address: usize) -> Option<(usize, Allocation)> {
        let allocations = lock(&self.0);
        let (&start, allocation) = allocations.range(..=address).next_back()?;
        (address - start < allocation.memory.len()).then(|| (start, allocation.clone()))
    }

    pub fn contains(&self, address: usize) -> bool {
        self.find(address).is_some()
    }

    /// Where the `bytes` bytes at `address` are. They may not run past the end of an allocation.
    pub fn place(&self, address: usize, bytes: usize) -> Result<Place> {
        let Some((start, Allocation { memory, .. })) = self.find(address) else {
            return Foreign::new(address, bytes).map(Place::Foreign);
        };

        let offset = address - start;
        let part = memory.slice(offset..offset.saturating_add(bytes));
        part.map(Place::Allocated).map_err(|_| {
            let left = memory.len() - offset;
            let message =
                format!("{bytes} bytes are needed at {address:#x}, and its allocation has {left}");
            Failure::new(ZE_RESULT_ERROR_INVALID_SIZE, message)
        })
    }

    pub fn clear(&self) {
        let _freed_without_the_lock = std::mem::take(&mut *lock(&self.0));
    }
}

fn allocate(
    context: &Context,
    kind: ze_memory_type_t,
    size: usize,
    alignment: usize,
) -> Result<*mut c_void> {
    static LAST_ID: AtomicU64 = AtomicU64::new(0);

    if size == 0 {
        let message = "an allocation needs at least one byte";
        return Err(Failure::new(ZE_RESULT_ERROR_UNSUPPORTED_SIZE, message));
    }
    if alignment != 0 && !alignment.is_power_of_two() {
        let message = format!("the alignment {alignment} is no power of two");
        return Err(Failure::new(ZE_RESULT_ERROR_UNSUPPORTED_ALIGNMENT, message));
    }

    let alignment = alignment.max(PAGE_BYTES);
    let padded = size.saturating_add(alignment - PAGE_BYTES);
    let whole = match kind {
        ZE_MEMORY_TYPE_DEVICE => context.device.allocate_device(padded)?,
        _ => context.device.allocate_host(padded).map_err(on_the_host)?,
    };

    // A device address is outside every address space, and is never given out twice.
    let base = to_usize(whole.address());
    let address = base.next_multiple_of(alignment);
    let allocation = Allocation {
        id: LAST_ID.fetch_add(1, Relaxed) + 1,
        kind,
        memory: whole.slice(address - base..address - base + size)?,
    };
    lock(&context.allocations.0).insert(address, allocation);
    Ok(std::ptr::with_exposed_provenance_mut(address))
}

/// The failure of an allocation that does not count against the device's quota.
pub fn on_the_host(error: microtome::Error) -> Failure {
    let mut failure = Failure::from(error);
    if failure.code == ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY {
        failure.code = ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY;
    }
    failure
}

fn allocate_host(
    context: Handle<Context>,
    _: &ze_host_mem_alloc_desc_t,
    size: usize,
    alignment: usize,
    pointer: Out<*mut c_void>,
) -> Result {
    pointer.set(allocate(&context, ZE_MEMORY_TYPE_HOST, size, alignment)?)
}

fn allocate_shared(
    context: Handle<Context>,
    _: &ze_device_mem_alloc_desc_t,
    _: &ze_host_mem_alloc_desc_t,
    size: usize,
    alignment: usize,
    _: Option<Handle<Device>>,
    pointer: Out<*mut c_void>,
) -> Result {
    pointer.set(allocate(&context, ZE_MEMORY_TYPE_SHARED, size, alignment)?)
}

fn allocate_device(
    context: Handle<Context>,
    _: &ze_device_mem_alloc_desc_t,
    size: usize,
    alignment: usize,
    _: Handle<Device>,
    pointer: Out<*mut c_void>,
) -> Result {
    pointer.set(allocate(&context, ZE_MEMORY_TYPE_DEVICE, size, alignment)?)
}

/// The memory itself goes with the last command or graph that names it.
fn free(context: Handle<Context>, pointer: *mut c_void) -> Result {
    let removed = lock(&context.allocations.0).remove(&pointer.addr());
    removed.map(drop).ok_or_else(|| {
        let code = match pointer.is_null() {
            true => ZE_RESULT_ERROR_INVALID_NULL_POINTER,
            false => ZE_RESULT_ERROR_INVALID_ARGUMENT,
        };
        Failure::new(
            code,
            format!("no allocation of this context starts at {pointer:p}"),
        )
    })
}

fn free_by_policy(
    context: Handle<Context>,
    description: &ze_memory_free_ext_desc_t,
    pointer: *mut c_void,
) -> Result {
    if description.freePolicy & ZE_DRIVER_MEMORY_FREE_POLICY_EXT_FLAG_BLOCKING_FREE != 0 {
        Stream::synchronize_all()?;
    }
    free(context, pointer)
}

fn properties(
    context: Handle<Context>,
    pointer: *const c_void,
    target: Properties<ze_memory_allocation_properties_t>,
    device: Option<Out<ze_device_handle_t>>,
) -> Result {
    let found = context.allocations.find(pointer.addr());
    let (kind, id) = found.map_or((ZE_MEMORY_TYPE_UNKNOWN, 0), |(_, found)| {
        (found.kind, found.id)
    });
    if let Some(device) = device {
        device.set(match kind {
            ZE_MEMORY_TYPE_DEVICE | ZE_MEMORY_TYPE_SHARED => Device::get().raw(),
            _ => std::ptr::null_mut(),
        })?;
    }
    target.fill(ze_memory_allocation_properties_t {
        type_: kind,
        id,
        pageSize: PAGE_BYTES as u64,
        ..zeroed()
    })
}

fn address_range(
    context: Handle<Context>,
    pointer: *const c_void,
    base: Option<Out<*mut c_void>>,
    size: Option<Out<usize>>,
) -> Result {
    let (start, allocation) = context.allocations.find(pointer.addr()).ok_or_else(|| {
        let message = format!("{pointer:p} is in no allocation of this context");
        Failure::new(ZE_RESULT_ERROR_ADDRESS_NOT_FOUND, message)
    })?;
    base.map_or(Ok(()), |base| base.set(pointer.cast_mut().with_addr(start)))?;
    size.map_or(Ok(()), |size| size.set(allocation.memory.len()))
}
