//! Kernels. A module has one, which takes a pointer for each input and then for each output.

use std::ffi::{c_char, c_void};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::module::Module;
use crate::boundary::{
    Array, Count, Failure, Handle, Out, Properties, Result, Text, object, serve, zeroed,
};
use crate::sys::*;
use crate::{lock, saturate};

pub struct Kernel {
    pub module: Handle<Module>,
    /// The addresses, which are zero until they are set.
    pub arguments: Mutex<Vec<usize>>,
    /// A model follows no pointers, so this is kept only to be read back.
    indirect_access: AtomicU32,
}

object!(Kernel, _ze_kernel_handle_t, "kernel");

serve! {
    zeKernelCreate => create,
    zeKernelDestroy => Handle::<Kernel>::destroy,
    zeKernelGetName => name,
    zeKernelGetProperties => properties,
    zeKernelSetArgumentValue => set_argument,
    zeKernelSetGroupSize => |_: Handle<Kernel>, x, y, z| check_group_size([x, y, z]),
    zeKernelSuggestGroupSize => suggest_group_size,
    zeKernelSetIndirectAccess => set_indirect_access,
    zeKernelGetIndirectAccess => indirect_access,
}

fn create(
    module: Handle<Module>,
    description: &ze_kernel_desc_t,
    kernel: Out<ze_kernel_handle_t>,
) -> Result {
    let (Text(asked), name) = (Text::at(description.pKernelName)?, &module.kernel_name);
    if asked != name.as_c_str() {
        let message = format!("the module has no kernel {asked:?}: its kernel is {name:?}");
        return Err(Failure::new(ZE_RESULT_ERROR_INVALID_KERNEL_NAME, message));
    }

    let plan = module.batches.sample();
    let created = Kernel {
        arguments: Mutex::new(vec![0; plan.inputs().len() + plan.outputs().len()]),
        indirect_access: AtomicU32::new(0),
        module,
    };
    kernel.set(Handle::new(created).raw())
}

fn name(kernel: Handle<Kernel>, size: Count<usize>, text: Array<c_char>) -> Result {
    size.text(&text, &kernel.module.kernel_name.to_string_lossy())
}

fn properties(kernel: Handle<Kernel>, target: Properties<ze_kernel_properties_t>) -> Result {
    target.fill(ze_kernel_properties_t {
        numKernelArgs: saturate(lock(&kernel.arguments).len()),
        requiredGroupSizeX: 1,
        requiredGroupSizeY: 1,
        requiredGroupSizeZ: 1,
        maxSubgroupSize: 1,
        maxNumSubgroups: 1,
        ..zeroed()
    })
}

fn set_argument(kernel: Handle<Kernel>, index: u32, size: usize, value: *const c_void) -> Result {
    let mut arguments = lock(&kernel.arguments);
    let count = arguments.len();
    let argument = arguments.get_mut(index as usize).ok_or_else(|| {
        let message = format!("there is no argument {index}: the kernel has {count}");
        Failure::new(ZE_RESULT_ERROR_INVALID_KERNEL_ARGUMENT_INDEX, message)
    })?;
    if size != size_of::<usize>() {
        let message = format!("argument {index} is a pointer, and was given {size} bytes");
        return Err(Failure::new(
            ZE_RESULT_ERROR_INVALID_KERNEL_ARGUMENT_SIZE,
            message,
        ));
    }

    *argument = read_argument(value)?;
    Ok(())
}

/// The pointer at `value`, which need not be aligned. Null stands for a null pointer.
pub(super) fn read_argument(value: *const c_void) -> Result<usize> {
    let value = Array::<[u8; size_of::<usize>()]>::at(value.cast());
    match value.is_null() {
        true => Ok(0),
        false => Ok(usize::from_ne_bytes(value.elements(1)?[0])),
    }
}

pub(super) fn check_group_size(size: [u32; 3]) -> Result {
    if size != [1; 3] {
        let message = format!("a group is one row, so its size is [1, 1, 1] and not {size:?}");
        return Err(Failure::new(
            ZE_RESULT_ERROR_INVALID_GROUP_SIZE_DIMENSION,
            message,
        ));
    }
    Ok(())
}

fn suggest_group_size(
    _: Handle<Kernel>,
    _width: u32,
    _height: u32,
    _depth: u32,
    x: Out<u32>,
    y: Out<u32>,
    z: Out<u32>,
) -> Result {
    [x, y, z].iter().try_for_each(|size| size.set(1))
}

fn set_indirect_access(kernel: Handle<Kernel>, flags: u32) -> Result {
    kernel.indirect_access.store(flags, Relaxed);
    Ok(())
}

fn indirect_access(kernel: Handle<Kernel>, flags: Out<u32>) -> Result {
    flags.set(kernel.indirect_access.load(Relaxed))
}
