//! Streams, and the graphs that are captured from them.

use std::ops::Range;
use std::ptr;
use std::sync::Arc;

use super::driver::{Api, Context, Entered, Function};
use super::{Handle, call};
use crate::error::Result;
use crate::schedule::narrow;
use crate::variants::Grid;

const STREAM_NON_BLOCKING: u32 = 1;
const EVENT_DISABLE_TIMING: u32 = 2;
/// A capture in this mode forbids nothing to other threads, nor to a library that loads a kernel.
const CAPTURE_RELAXED: u32 = 2;
const SET_CAPTURE_DEPENDENCIES: u32 = 1;
const LAUNCH_CLUSTER_DIMENSION: u32 = 4;
const LAUNCH_PROGRAMMATIC_SERIALIZATION: u32 = 6;
const NOT_READY: i32 = 600;

/// `CUlaunchConfig`.
#[repr(C)]
pub(crate) struct LaunchConfig {
    grid: [u32; 3],
    block: [u32; 3],
    shared_bytes: u32,
    stream: Handle,
    attributes: *const LaunchAttribute,
    attribute_count: u32,
}

/// `CUlaunchAttribute`.
#[repr(C, align(8))]
struct LaunchAttribute {
    id: u32,
    padding: u32,
    value: [u32; 16],
}

impl LaunchAttribute {
    fn new(id: u32, words: &[u32]) -> Self {
        Self {
            id,
            padding: 0,
            value: std::array::from_fn(|at| words.get(at).copied().unwrap_or(0)),
        }
    }
}

pub(crate) struct Stream {
    context: Arc<Context>,
    pub(super) handle: Handle,
    /// Marks the end of the work that [`Self::synchronize`] waits for.
    end: Event,
}

/// An event of the primary context, for which a thread can wait without entering a green one.
struct Event {
    context: Arc<Context>,
    handle: Handle,
}

impl Event {
    fn new(context: &Arc<Context>) -> Result<Self> {
        let (_entered, mut handle) = (context.shared().enter()?, Handle::default());
        // SAFETY: it writes one handle.
        unsafe {
            call!(
                context.device.api,
                cuEventCreate(&mut handle, EVENT_DISABLE_TIMING)
            )
        }?;
        Ok(Self {
            context: context.clone(),
            handle,
        })
    }

    fn synchronize(&self) -> Result<()> {
        let _entered = self.context.shared().enter()?;
        // SAFETY: the event is alive.
        unsafe { call!(self.context.device.api, cuEventSynchronize(self.handle)) }
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        let _entered = self.context.shared().enter();
        // SAFETY: nothing else has the handle.
        unsafe { (self.context.device.api.cuEventDestroy_v2)(self.handle) };
    }
}

impl Stream {
    pub(crate) fn new(context: &Arc<Context>) -> Result<Self> {
        let end = Event::new(context)?;
        let (_entered, api, mut handle) = (context.enter()?, context.device.api, Handle::default());
        // SAFETY: each writes one handle.
        unsafe {
            match &context.green {
                Some(green) => call!(
                    api,
                    cuGreenCtxStreamCreate(&mut handle, green.handle, STREAM_NON_BLOCKING, 0)
                ),
                None => call!(api, cuStreamCreate(&mut handle, STREAM_NON_BLOCKING)),
            }
        }?;
        Ok(Self {
            context: context.clone(),
            handle,
            end,
        })
    }

    pub(crate) fn context(&self) -> &Arc<Context> {
        &self.context
    }

    fn api(&self) -> &'static Api {
        self.context.device.api
    }

    /// Waits for all that has been enqueued. Meanwhile other threads may use the stream's context.
    pub(crate) fn synchronize(&self) -> Result<()> {
        let entered = self.context.enter()?;
        // SAFETY: the event and the stream are alive.
        unsafe { call!(self.api(), cuEventRecord(self.end.handle, self.handle)) }?;
        drop(entered);
        self.end.synchronize()
    }

    /// Fails if the context has faulted. It does not wait for the card.
    pub(crate) fn check(&self) -> Result<()> {
        self.query(&self.context.enter()?).map(drop)
    }

    /// As [`Self::check`], but passes at once if another thread has the context. That thread might
    /// be in a library that waits for a kernel which never ends.
    pub(crate) fn try_check(&self) -> Result<()> {
        let entered = self.context.try_enter()?;
        entered.map_or(Ok(()), |entered| self.query(&entered).map(drop))
    }

    /// Whether all that has been enqueued is over.
    pub(crate) fn is_idle(&self) -> Result<bool> {
        self.query(&self.context.enter()?)
    }

    fn query(&self, _: &Entered) -> Result<bool> {
        // SAFETY: the stream is alive.
        match unsafe { (self.api().cuStreamQuery)(self.handle) } {
            0 => Ok(true),
            NOT_READY => Ok(false),
            status => Err(crate::Error::Call {
                call: "a kernel",
                status: self.api().describe(status),
            }),
        }
    }

    /// # Safety
    /// Both ranges are valid, and otherwise unused, until the copy is over.
    pub(crate) unsafe fn copy(&self, source: usize, target: usize, bytes: usize) -> Result<()> {
        let _entered = self.context.enter()?;
        // SAFETY: the caller's promise.
        unsafe {
            call!(
                self.api(),
                cuMemcpyAsync(target, source, bytes, self.handle)
            )
        }
    }

    /// # Safety
    /// The range is device memory that is otherwise unused until it has been filled.
    pub(crate) unsafe fn fill(&self, range: Range<usize>, byte: u8) -> Result<()> {
        let _entered = self.context.enter()?;
        // SAFETY: the caller's promise.
        unsafe {
            call!(
                self.api(),
                cuMemsetD8Async(range.start, byte, range.len(), self.handle)
            )
        }
    }

    /// A kernel that `starts_early` may start before the one ahead of it ends, and waits for that by
    /// itself.
    ///
    /// # Safety
    /// `parameter` is the kernel's one parameter, and what it points to is valid while it runs.
    pub(crate) unsafe fn launch(
        &self,
        function: Function,
        grid: Grid,
        starts_early: bool,
        parameter: &[u8],
    ) -> Result<()> {
        let _entered = self.context.enter()?;
        let early = LaunchAttribute::new(LAUNCH_PROGRAMMATIC_SERIALIZATION, &[1]);
        let cluster = LaunchAttribute::new(LAUNCH_CLUSTER_DIMENSION, &[grid.cluster, 1, 1]);
        let wanted = [
            starts_early.then_some(early),
            (grid.cluster > 1).then_some(cluster),
        ];
        let attributes: Vec<_> = wanted.into_iter().flatten().collect();
        let config = LaunchConfig {
            grid: [grid.blocks[0], grid.blocks[1], 1],
            block: [grid.threads, 1, 1],
            shared_bytes: grid.shared_bytes,
            stream: self.handle,
            attributes: attributes.as_ptr(),
            attribute_count: narrow(attributes.len()),
        };
        let parameters = [parameter.as_ptr()];
        // SAFETY: the caller's promise.
        unsafe {
            call!(
                self.api(),
                cuLaunchKernelEx(&config, function.0, parameters.as_ptr(), ptr::null())
            )
        }
    }

    /// Records, and does not run, what `enqueue` gives this stream. The graph runs on the SMs of
    /// this stream's context, whichever stream launches it.
    pub(crate) fn capture(&self, enqueue: impl FnOnce() -> Result<()>) -> Result<Graph> {
        let (entered, api) = (self.context.enter()?, self.api());
        let (mut template, mut handle) = (Handle::default(), Handle::default());
        // SAFETY: the stream is alive.
        unsafe { call!(api, cuStreamBeginCapture_v2(self.handle, CAPTURE_RELAXED)) }?;
        // Other streams go on launching between the captured calls.
        drop(entered);
        let enqueued = enqueue();
        let _entered = self.context.enter()?;

        // SAFETY: the template is used only if the capture gave one, and is destroyed once.
        unsafe {
            let ended = call!(api, cuStreamEndCapture(self.handle, &mut template));
            let built = enqueued
                .and(ended)
                .and_then(|()| call!(api, cuGraphInstantiateWithFlags(&mut handle, template, 0)));
            if template != Handle::default() {
                (api.cuGraphDestroy)(template);
            }
            built?;
        }

        let graph = Graph {
            context: self.context.clone(),
            handle,
        };
        // SAFETY: the graph is alive. Uploading it runs nothing, and speeds its first launch.
        unsafe { call!(api, cuGraphUpload(handle, self.handle)) }?;
        Ok(graph)
    }

    /// During a capture, the nodes that the next piece of work will follow.
    pub(crate) fn frontier(&self) -> Result<Vec<Handle>> {
        let (_entered, api) = (self.context.enter()?, self.api());
        let (mut status, mut id, mut graph) = (0, 0, Handle::default());
        let (mut nodes, mut edges, mut count) = (ptr::null(), ptr::null(), 0);
        // SAFETY: each pointer takes one value, and the list lasts until the stream's next call.
        unsafe {
            call!(
                api,
                cuStreamGetCaptureInfo_v3(
                    self.handle,
                    &mut status,
                    &mut id,
                    &mut graph,
                    &mut nodes,
                    &mut edges,
                    &mut count
                )
            )?;
            Ok((0..count).map(|index| *nodes.add(index)).collect())
        }
    }

    /// During a capture, makes the next piece of work follow `nodes` and no others.
    ///
    /// # Safety
    /// They are nodes of this capture, each named once.
    pub(crate) unsafe fn follow(&self, nodes: &[Handle]) -> Result<()> {
        let _entered = self.context.enter()?;
        let first = nodes.first().map_or(ptr::null(), |_| nodes.as_ptr());
        // SAFETY: the caller's promise.
        unsafe {
            call!(
                self.api(),
                cuStreamUpdateCaptureDependencies_v2(
                    self.handle,
                    first,
                    ptr::null(),
                    nodes.len(),
                    SET_CAPTURE_DEPENDENCIES
                )
            )
        }
    }

    /// # Safety
    /// All that was promised when `graph` was captured holds now.
    pub(crate) unsafe fn replay(&self, graph: &Graph) -> Result<()> {
        let _entered = self.context.enter()?;
        // SAFETY: the caller's promise.
        unsafe { call!(self.api(), cuGraphLaunch(graph.handle, self.handle)) }
    }
}

impl Drop for Stream {
    /// Waits, so that memory which is dropped after the stream is out of use.
    fn drop(&mut self) {
        // After a fault nothing runs any longer.
        let _ = self.synchronize();
        let _entered = self.context.enter();
        // SAFETY: nothing else has the handle.
        unsafe { (self.api().cuStreamDestroy_v2)(self.handle) };
    }
}

pub(crate) struct Graph {
    context: Arc<Context>,
    handle: Handle,
}

impl Drop for Graph {
    fn drop(&mut self) {
        let _entered = self.context.enter();
        // SAFETY: nothing else has the handle, and the driver lets a running launch finish.
        unsafe { (self.context.device.api.cuGraphExecDestroy)(self.handle) };
    }
}
