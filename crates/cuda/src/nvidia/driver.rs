//! The driver: devices, contexts, memory and modules.

use std::ffi::{CStr, CString, c_char, c_void};
use std::marker::PhantomData;
use std::ops::Range;
use std::ptr;
use std::sync::Arc;

use parking_lot::{ReentrantMutex, ReentrantMutexGuard};

use super::loader::Wanted;
use super::stream::LaunchConfig;
use super::{Handle, call, functions, status_name};
use crate::Capability;
use crate::error::{Error, Result};
use crate::schedule::narrow;

const WANTED: Wanted = Wanted {
    name: "NVIDIA's driver",
    file: "libcuda.so.1",
    companion: None,
    remedy: "a GPU needs a driver for CUDA 12.5, which is version 555 or later",
};

functions! {
    WANTED;
    fn cuGetErrorName(i32, *mut *const c_char) -> i32;
    fn cuInit(u32) -> i32;
    fn cuDriverGetVersion(*mut i32) -> i32;
    fn cuDeviceGetCount(*mut i32) -> i32;
    fn cuDeviceGet(*mut i32, i32) -> i32;
    fn cuDeviceGetName(*mut u8, i32, i32) -> i32;
    fn cuDeviceGetAttribute(*mut u32, u32, i32) -> i32;
    fn cuDeviceGetDevResource(i32, *mut Resource, u32) -> i32;
    fn cuDevSmResourceSplitByCount(
        *mut Resource, *mut u32, *const Resource, *mut Resource, u32, u32,
    ) -> i32;
    fn cuDevResourceGenerateDesc(*mut Handle, *mut Resource, u32) -> i32;
    fn cuDevicePrimaryCtxRetain(*mut Handle, i32) -> i32;
    fn cuDevicePrimaryCtxRelease_v2(i32) -> i32;
    fn cuGreenCtxCreate(*mut Handle, Handle, i32, u32) -> i32;
    fn cuGreenCtxDestroy(Handle) -> i32;
    fn cuCtxFromGreenCtx(*mut Handle, Handle) -> i32;
    fn cuCtxPushCurrent_v2(Handle) -> i32;
    fn cuCtxPopCurrent_v2(*mut Handle) -> i32;
    fn cuMemGetInfo_v2(*mut usize, *mut usize) -> i32;
    fn cuMemAlloc_v2(*mut usize, usize) -> i32;
    fn cuMemFree_v2(usize) -> i32;
    fn cuMemHostAlloc(*mut usize, usize, u32) -> i32;
    fn cuMemFreeHost(usize) -> i32;
    fn cuMemHostRegister_v2(usize, usize, u32) -> i32;
    fn cuMemHostUnregister(usize) -> i32;
    fn cuMemHostGetDevicePointer_v2(*mut usize, usize, u32) -> i32;
    fn cuModuleLoadData(*mut Handle, *const u8) -> i32;
    fn cuModuleUnload(Handle) -> i32;
    fn cuModuleGetFunction(*mut Handle, Handle, *const c_char) -> i32;
    fn cuFuncLoad(Handle) -> i32;
    fn cuFuncSetAttribute(Handle, u32, u32) -> i32;
    fn cuStreamCreate(*mut Handle, u32) -> i32;
    fn cuGreenCtxStreamCreate(*mut Handle, Handle, u32, i32) -> i32;
    fn cuStreamDestroy_v2(Handle) -> i32;
    fn cuStreamQuery(Handle) -> i32;
    fn cuEventCreate(*mut Handle, u32) -> i32;
    fn cuEventDestroy_v2(Handle) -> i32;
    fn cuEventRecord(Handle, Handle) -> i32;
    fn cuEventSynchronize(Handle) -> i32;
    fn cuStreamBeginCapture_v2(Handle, u32) -> i32;
    fn cuStreamEndCapture(Handle, *mut Handle) -> i32;
    fn cuStreamGetCaptureInfo_v3(
        Handle, *mut u32, *mut u64, *mut Handle, *mut *const Handle, *mut *const c_void, *mut usize,
    ) -> i32;
    fn cuStreamUpdateCaptureDependencies_v2(Handle, *const Handle, *const c_void, usize, u32) -> i32;
    fn cuMemcpyAsync(usize, usize, usize, Handle) -> i32;
    fn cuMemsetD8Async(usize, u8, usize, Handle) -> i32;
    fn cuLaunchKernelEx(*const LaunchConfig, Handle, *const *const u8, *const c_void) -> i32;
    fn cuGraphInstantiateWithFlags(*mut Handle, Handle, u64) -> i32;
    fn cuGraphDestroy(Handle) -> i32;
    fn cuGraphExecDestroy(Handle) -> i32;
    fn cuGraphUpload(Handle, Handle) -> i32;
    fn cuGraphLaunch(Handle, Handle) -> i32;
}

const MIN_VERSION: i32 = 12_050;
const ATTRIBUTE_MULTIPROCESSOR_COUNT: u32 = 16;
const ATTRIBUTE_CAPABILITY_MAJOR: u32 = 75;
const ATTRIBUTE_CAPABILITY_MINOR: u32 = 76;
const RESOURCE_TYPE_SM: u32 = 1;
const GREEN_CONTEXT_DEFAULT_STREAM: u32 = 1;
const HOST_PORTABLE_AND_MAPPED: u32 = 3;
const FUNCTION_MAX_DYNAMIC_SHARED_BYTES: u32 = 8;
const FUNCTION_SHARED_MEMORY_PERCENT: u32 = 9;

impl Api {
    pub(super) fn describe(&self, status: i32) -> String {
        let mut name = ptr::null();
        // SAFETY: it takes any status, and gives a static string or null.
        unsafe {
            (self.cuGetErrorName)(status, &mut name);
            status_name(name, status)
        }
    }
}

/// The newest CUDA that the driver runs, such as 12050 for 12.5.
pub(super) fn version() -> Result<i32> {
    let (api, mut version) = (Api::get()?, 0);
    // SAFETY: it writes one integer.
    unsafe { call!(api, cuDriverGetVersion(&mut version)) }?;
    Ok(version)
}

/// `CUdevResource`, for a set of SMs.
#[derive(Clone, Copy)]
#[repr(C, align(8))]
pub(crate) struct Resource {
    private: [u32; 24],
    pub sm_count: u32,
    rest: [u32; 11],
}

impl Resource {
    const EMPTY: Self = Self {
        private: [0; 24],
        sm_count: 0,
        rest: [0; 11],
    };
}

#[derive(Clone, Copy)]
pub(crate) struct Device {
    pub(super) api: &'static Api,
    id: i32,
}

impl Device {
    pub(crate) fn open(ordinal: u32) -> Result<Self> {
        let api = Api::get()?;
        let (version, mut count, mut id) = (version()?, 0, 0);
        // SAFETY: each call writes one integer.
        unsafe {
            call!(api, cuInit(0))?;
            call!(api, cuDeviceGetCount(&mut count))?;
        }

        if version < MIN_VERSION {
            return Err(Error::Library {
                name: WANTED.name,
                cause: format!("it is for CUDA {}.{}", version / 1000, version % 1000 / 10),
                remedy: WANTED.remedy,
            });
        }
        let Some(ordinal) = i32::try_from(ordinal).ok().filter(|&it| it < count) else {
            return Err(Error::Refused(format!(
                "there is no GPU {ordinal}: the driver sees {count}, numbered from 0"
            )));
        };
        // SAFETY: as above.
        unsafe { call!(api, cuDeviceGet(&mut id, ordinal)) }?;
        Ok(Self { api, id })
    }

    pub(super) fn index(self) -> usize {
        self.id.unsigned_abs() as usize
    }

    pub(crate) fn name(self) -> Result<String> {
        let mut name = [0; 256];
        // SAFETY: the buffer is longer than the length given.
        unsafe { call!(self.api, cuDeviceGetName(name.as_mut_ptr(), 255, self.id)) }?;
        let name = CStr::from_bytes_until_nul(&name).unwrap_or_default();
        Ok(name.to_string_lossy().into_owned())
    }

    fn attribute(self, attribute: u32) -> Result<u32> {
        let mut value = 0;
        // SAFETY: it writes one integer.
        unsafe {
            call!(
                self.api,
                cuDeviceGetAttribute(&mut value, attribute, self.id)
            )
        }?;
        Ok(value)
    }

    pub(crate) fn sm_count(self) -> Result<usize> {
        Ok(self.attribute(ATTRIBUTE_MULTIPROCESSOR_COUNT)? as usize)
    }

    pub(crate) fn capability(self) -> Result<Capability> {
        let major = self.attribute(ATTRIBUTE_CAPABILITY_MAJOR)?;
        Ok(Capability(
            major * 10 + self.attribute(ATTRIBUTE_CAPABILITY_MINOR)?,
        ))
    }

    /// Disjoint groups of at least `least_sms` SMs each. Some SMs may be in none.
    pub(crate) fn split(self, least_sms: u32) -> Result<Vec<Resource>> {
        let (api, mut whole, mut rest) = (self.api, Resource::EMPTY, Resource::EMPTY);
        let mut count = self.attribute(ATTRIBUTE_MULTIPROCESSOR_COUNT)? / least_sms;
        let mut groups = vec![Resource::EMPTY; count as usize];
        let first = groups.as_mut_ptr();
        // SAFETY: there is room for `count` groups, and the driver makes no more.
        unsafe {
            call!(
                api,
                cuDeviceGetDevResource(self.id, &mut whole, RESOURCE_TYPE_SM)
            )?;
            call!(
                api,
                cuDevSmResourceSplitByCount(first, &mut count, &whole, &mut rest, 0, least_sms)
            )?;
        }
        groups.truncate(count as usize);
        Ok(groups)
    }
}

/// A device's primary context, or a green context within it.
pub(crate) struct Context {
    pub(super) device: Device,
    pub(super) handle: Handle,
    pub(super) green: Option<Green>,
}

pub(super) struct Green {
    pub handle: Handle,
    primary: Arc<Context>,
    /// The driver lets a green context be current to one thread at a time, and does not enforce it.
    /// Nobody may wait for the card while holding this, since the slice's launches need it too.
    turn: ReentrantMutex<()>,
}

/// Keeps a context current on this thread, and then restores the caller's own.
pub(crate) struct Entered<'a> {
    context: &'a Context,
    turn: Option<ReentrantMutexGuard<'a, ()>>,
    _same_thread: PhantomData<*const ()>,
}

impl Context {
    pub(crate) fn primary(device: Device) -> Result<Self> {
        let mut handle = Handle::default();
        // SAFETY: it writes one handle.
        unsafe { call!(device.api, cuDevicePrimaryCtxRetain(&mut handle, device.id)) }?;
        Ok(Self {
            device,
            handle,
            green: None,
        })
    }

    /// A context whose kernels run on `groups` alone, which come from one split.
    pub(crate) fn green(primary: &Arc<Self>, mut groups: Vec<Resource>) -> Result<Self> {
        let device = primary.device;
        let (api, mut context) = (device.api, Self::primary(device)?);
        let (mut description, mut green) = (Handle::default(), Handle::default());
        let (first, count) = (groups.as_mut_ptr(), narrow(groups.len()));
        // SAFETY: there are `count` groups, and each call writes one handle.
        unsafe {
            call!(
                api,
                cuDevResourceGenerateDesc(&mut description, first, count)
            )?;
            call!(
                api,
                cuGreenCtxCreate(
                    &mut green,
                    description,
                    device.id,
                    GREEN_CONTEXT_DEFAULT_STREAM
                )
            )?;
            context.green = Some(Green {
                handle: green,
                primary: primary.clone(),
                turn: ReentrantMutex::new(()),
            });
            call!(api, cuCtxFromGreenCtx(&mut context.handle, green))?;
        }
        Ok(context)
    }

    /// The device's primary context, which any number of threads may enter at once.
    pub(super) fn shared(&self) -> &Self {
        self.green.as_ref().map_or(self, |green| &green.primary)
    }

    /// For a green context, it waits until no other thread has it current.
    pub(crate) fn enter(&self) -> Result<Entered<'_>> {
        self.push(self.green.as_ref().map(|green| green.turn.lock()))
    }

    /// As [`Self::enter`], but `None` where that would wait.
    pub(super) fn try_enter(&self) -> Result<Option<Entered<'_>>> {
        match self.green.as_ref().map(|green| green.turn.try_lock()) {
            Some(None) => Ok(None),
            turn => self.push(turn.flatten()).map(Some),
        }
    }

    fn push<'a>(&'a self, turn: Option<ReentrantMutexGuard<'a, ()>>) -> Result<Entered<'a>> {
        // SAFETY: the context is alive, and if it is green this thread has the turn.
        unsafe { call!(self.device.api, cuCtxPushCurrent_v2(self.handle)) }?;
        Ok(Entered {
            context: self,
            turn,
            _same_thread: PhantomData,
        })
    }

    /// The device's memory that no process has taken.
    pub(crate) fn free_bytes(&self) -> Result<usize> {
        let (_entered, mut free, mut total) = (self.enter()?, 0, 0);
        // SAFETY: it writes two sizes.
        unsafe { call!(self.device.api, cuMemGetInfo_v2(&mut free, &mut total)) }?;
        Ok(free)
    }
}

impl Drop for Entered<'_> {
    fn drop(&mut self) {
        // SAFETY: this thread pushed the context that it pops.
        unsafe { (self.context.device.api.cuCtxPopCurrent_v2)(&mut Handle::default()) };
        // Fairly, or a thread that loads a model could keep one that launches waiting for long.
        if let Some(turn) = self.turn.take() {
            ReentrantMutexGuard::unlock_fair(turn);
        }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        let Device { api, id } = self.device;
        // SAFETY: all that was made in the context has kept it alive until now.
        unsafe {
            if let Some(green) = &self.green {
                (api.cuGreenCtxDestroy)(green.handle);
            }
            (api.cuDevicePrimaryCtxRelease_v2)(id);
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum MemoryKind {
    Device,
    /// Host memory that kernels reach at the same address.
    Pinned,
}

/// An allocation, which belongs to the primary context and so to no one slice. Dropping it waits for
/// every kernel on the card, a neighbour's too.
pub(crate) struct Memory {
    context: Arc<Context>,
    kind: MemoryKind,
    pub range: Range<usize>,
}

impl Memory {
    pub(crate) fn new(context: &Arc<Context>, kind: MemoryKind, bytes: usize) -> Result<Self> {
        let (_entered, api, mut start) = (context.shared().enter()?, context.device.api, 0);
        // SAFETY: each writes one address.
        unsafe {
            match kind {
                MemoryKind::Device => call!(api, cuMemAlloc_v2(&mut start, bytes)),
                MemoryKind::Pinned => {
                    call!(
                        api,
                        cuMemHostAlloc(&mut start, bytes, HOST_PORTABLE_AND_MAPPED)
                    )
                }
            }
        }?;
        Ok(Self {
            context: context.clone(),
            kind,
            range: start..start + bytes,
        })
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        let (_entered, api) = (self.context.shared().enter(), self.context.device.api);
        // SAFETY: every block that was carved from it has kept it alive until now.
        unsafe {
            match self.kind {
                MemoryKind::Device => (api.cuMemFree_v2)(self.range.start),
                MemoryKind::Pinned => (api.cuMemFreeHost)(self.range.start),
            }
        };
    }
}

/// Somebody else's host memory, locked so that the card reaches it at the same address. Dropping
/// it waits for every kernel on the card.
pub(crate) struct Registration {
    context: Arc<Context>,
    start: usize,
}

impl Registration {
    /// # Safety
    /// The range stays mapped until this is dropped.
    pub(crate) unsafe fn new(context: &Arc<Context>, range: Range<usize>) -> Result<Self> {
        let (_entered, api) = (context.enter()?, context.device.api);
        let (start, flags, mut on_card) = (range.start, HOST_PORTABLE_AND_MAPPED, 0);
        // SAFETY: the caller's promise.
        unsafe { call!(api, cuMemHostRegister_v2(start, range.len(), flags)) }?;
        let context = context.clone();
        let registration = Self { context, start };

        // SAFETY: it writes one address.
        unsafe { call!(api, cuMemHostGetDevicePointer_v2(&mut on_card, start, 0)) }?;
        let elsewhere = || Error::Refused("the card sees host memory at other addresses".into());
        (on_card == start)
            .then_some(registration)
            .ok_or_else(elsewhere)
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        let _entered = self.context.enter();
        // SAFETY: it was registered in `new`, and is still mapped.
        unsafe { (self.context.device.api.cuMemHostUnregister)(self.start) };
    }
}

/// Loaded machine code. Loading or dropping it waits for every kernel on the card.
pub(crate) struct Module {
    context: Arc<Context>,
    handle: Handle,
}

/// A kernel of a [`Module`].
#[derive(Clone, Copy)]
pub(crate) struct Function(pub(super) Handle);

impl Module {
    /// # Safety
    /// `binary` is a whole ELF file, or PTX that ends in a NUL.
    pub(crate) unsafe fn load(context: &Arc<Context>, binary: &[u8]) -> Result<Self> {
        let (_entered, mut handle) = (context.enter()?, Handle::default());
        // SAFETY: the caller's promise.
        unsafe {
            call!(
                context.device.api,
                cuModuleLoadData(&mut handle, binary.as_ptr())
            )
        }?;
        Ok(Self {
            context: context.clone(),
            handle,
        })
    }

    /// Loads a kernel now and not at its first launch, and lets it have `shared_bytes` if given.
    pub(crate) fn function(&self, name: &str, shared_bytes: Option<u32>) -> Result<Function> {
        let (_entered, api) = (self.context.enter()?, self.context.device.api);
        let name = CString::new(name).expect("no kernel's name holds a NUL");
        let mut handle = Handle::default();
        // SAFETY: the module is alive, and the name outlives the call.
        unsafe {
            call!(
                api,
                cuModuleGetFunction(&mut handle, self.handle, name.as_ptr())
            )?;
            call!(api, cuFuncLoad(handle))?;
            // An SM must be idle to divide its memory anew, so a kernel starts early only if it asks
            // for the same division as the one ahead of it.
            if self.context.device.capability()?.has_dependent_launch() {
                call!(
                    api,
                    cuFuncSetAttribute(handle, FUNCTION_SHARED_MEMORY_PERCENT, 100)
                )?;
            }
            if let Some(bytes) = shared_bytes {
                call!(
                    api,
                    cuFuncSetAttribute(handle, FUNCTION_MAX_DYNAMIC_SHARED_BYTES, bytes)
                )?;
            }
        }
        Ok(Function(handle))
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        let _entered = self.context.enter();
        // SAFETY: nothing else has the handle.
        unsafe { (self.context.device.api.cuModuleUnload)(self.handle) };
    }
}
