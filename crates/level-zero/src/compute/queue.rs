//! Command queues, which run regular lists, and their fences.

use std::sync::Arc;

use super::Device;
use super::context::Context;
use super::event::Event;
use super::list::List;
use super::stream::{Step, Stream};
use crate::boundary::{Array, Failure, Handle, Out, Result, object, serve};
use crate::sys::*;

struct Queue {
    context: Handle<Context>,
    stream: Stream,
}

struct Fence {
    /// Its queue's list.
    list: u64,
    event: Arc<Event>,
}

object!(Queue, _ze_command_queue_handle_t, "command queue");
object!(Fence, _ze_fence_handle_t, "fence");

serve! {
    zeCommandQueueCreate => create,
    zeCommandQueueDestroy => Handle::<Queue>::destroy,
    zeCommandQueueExecuteCommandLists => execute,
    zeCommandQueueSynchronize => |queue: Handle<Queue>, timeout| queue.stream.synchronize(timeout),
    zeCommandQueueGetOrdinal =>
        |queue: Handle<Queue>, out: Out<_>| out.set(queue.stream.settings.group.ordinal()),
    zeCommandQueueGetIndex =>
        |queue: Handle<Queue>, out: Out<_>| out.set(queue.stream.settings.index),
    zeCommandQueueGetFlags =>
        |queue: Handle<Queue>, out: Out<_>| out.set(queue.stream.settings.flags),
    zeCommandQueueGetMode =>
        |queue: Handle<Queue>, out: Out<_>| out.set(queue.stream.settings.mode),
    zeCommandQueueGetPriority =>
        |queue: Handle<Queue>, out: Out<_>| out.set(queue.stream.settings.priority),

    zeFenceCreate => create_fence,
    zeFenceDestroy => Handle::<Fence>::destroy,
    zeFenceHostSynchronize => |fence: Handle<Fence>, timeout| fence.event.wait(timeout),
    zeFenceQueryStatus => |fence: Handle<Fence>| fence.event.wait(0),
    zeFenceReset => |fence: Handle<Fence>| Ok(fence.event.event.reset()?),
}

fn create(
    context: Handle<Context>,
    _: Handle<Device>,
    description: &ze_command_queue_desc_t,
    queue: Out<ze_command_queue_handle_t>,
) -> Result {
    let stream = Stream::new(&context, description)?;
    queue.set(Handle::new(Queue { context, stream }).raw())
}

fn execute(
    queue: Handle<Queue>,
    count: u32,
    lists: Array<ze_command_list_handle_t>,
    fence: Option<Handle<Fence>>,
) -> Result {
    let mut steps = List::steps_of(&lists, count, queue.stream.settings.group)?;
    steps.iter().try_for_each(Step::check_outside_capture)?;

    if let Some(fence) = fence {
        if fence.list != queue.stream.list.id() {
            let message = "the fence belongs to another queue";
            return Err(Failure::new(
                ZE_RESULT_ERROR_INVALID_SYNCHRONIZATION_OBJECT,
                message,
            ));
        }
        // A fence that is used again without a reset would otherwise end the wait too soon.
        fence.event.event.reset()?;
        steps.push(Step::signal(fence.event.clone()));
    }
    queue.stream.submit(&steps)
}

fn create_fence(
    queue: Handle<Queue>,
    description: &ze_fence_desc_t,
    fence: Out<ze_fence_handle_t>,
) -> Result {
    let event = Arc::new(Event::plain(&queue.context)?);
    if description.flags & ZE_FENCE_FLAG_SIGNALED != 0 {
        event.event.signal()?;
    }
    let list = queue.stream.list.id();
    fence.set(Handle::new(Fence { list, event }).raw())
}
