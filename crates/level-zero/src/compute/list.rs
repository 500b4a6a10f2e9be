//! Command lists. An immediate one runs its commands, and a regular one keeps them for a queue.

use std::sync::Mutex;

use microtome::Command;

use super::Device;
use super::context::Context;
use super::event::Event;
use super::queue_group::QueueGroup;
use super::stream::{Settings, Step, Stream};
use crate::boundary::{Array, Chain, Failure, Handle, Out, Result, object, serve};
use crate::lock;
use crate::sys::*;

/// The events that a command waits for.
pub type Waits = Array<ze_event_handle_t>;

pub struct List {
    pub context: Handle<Context>,
    pub group: QueueGroup,
    flags: ze_command_list_flags_t,
    kind: Kind,
}

enum Kind {
    Immediate(Stream),
    Regular(Mutex<Recording>),
}

#[derive(Default)]
struct Recording {
    steps: Vec<Step>,
    is_closed: bool,
}

object!(List, _ze_command_list_handle_t, "command list");

serve! {
    zeCommandListCreate => create,
    zeCommandListCreateImmediate => create_immediate,
    zeCommandListDestroy => Handle::<List>::destroy,
    zeCommandListClose => close,
    zeCommandListReset => reset,
    zeCommandListHostSynchronize =>
        |list: Handle<List>, timeout| list.stream()?.synchronize(timeout),
    zeCommandListImmediateAppendCommandListsExp => append_lists,
    zeCommandListImmediateAppendCommandListsWithParameters =>
        |list, length, lists, _: Chain, signal, count, waits| {
            append_lists(list, length, lists, signal, count, waits)
        },

    zeCommandListGetDeviceHandle => |_: Handle<List>, out: Out<_>| out.set(Device::get().raw()),
    zeCommandListGetContextHandle => |list: Handle<List>, out: Out<_>| out.set(list.context.raw()),
    zeCommandListGetOrdinal => |list: Handle<List>, out: Out<_>| out.set(list.group.ordinal()),
    zeCommandListGetFlags => |list: Handle<List>, out: Out<_>| out.set(list.flags),
    zeCommandListIsImmediate =>
        |list: Handle<List>, out: Out<ze_bool_t>| out.set(list.stream().is_ok().into()),
    zeCommandListImmediateGetIndex =>
        |list: Handle<List>, out: Out<_>| out.set(list.settings()?.index),
    zeCommandListImmediateGetFlags =>
        |list: Handle<List>, out: Out<_>| out.set(list.settings()?.flags),
    zeCommandListImmediateGetMode =>
        |list: Handle<List>, out: Out<_>| out.set(list.settings()?.mode),
    zeCommandListImmediateGetPriority =>
        |list: Handle<List>, out: Out<_>| out.set(list.settings()?.priority),
}

impl List {
    pub fn stream(&self) -> Result<&Stream> {
        match &self.kind {
            Kind::Immediate(stream) => Ok(stream),
            Kind::Regular(_) => Err(Failure::invalid("the call needs an immediate command list")),
        }
    }

    fn settings(&self) -> Result<Settings> {
        Ok(self.stream()?.settings)
    }

    /// Appends commands with the three arguments that end most of the API's appends.
    pub fn append(
        &self,
        commands: Vec<Command>,
        signal: Option<Handle<Event>>,
        count: u32,
        waits: Waits,
    ) -> Result {
        let waits = Handle::resolve_all(&waits, count)?;
        self.push(vec![Step::new(commands, waits, signal)?])
    }

    pub fn push(&self, steps: Vec<Step>) -> Result {
        match &self.kind {
            Kind::Immediate(stream) => {
                if stream.is_synchronous() {
                    steps.iter().try_for_each(Step::check_outside_capture)?;
                }
                stream.submit(&steps)
            }
            Kind::Regular(recording) => {
                // The capture may have ended by the time it runs, unless an event is part of it.
                steps.iter().try_for_each(Step::check_no_internal_event)?;
                let mut recording = lock(recording);
                if recording.is_closed {
                    return Err(Failure::invalid(
                        "the command list is closed: reset it first",
                    ));
                }
                recording.steps.extend(steps);
                Ok(())
            }
        }
    }

    /// The steps of some regular lists, one list after another, to run on a queue of `group`.
    pub fn steps_of(
        lists: &Array<ze_command_list_handle_t>,
        count: u32,
        group: QueueGroup,
    ) -> Result<Vec<Step>> {
        if count == 0 {
            let message = "there are no command lists to run";
            return Err(Failure::new(ZE_RESULT_ERROR_INVALID_SIZE, message));
        }

        let mut steps = Vec::new();
        for list in Handle::<Self>::resolve_all(lists, count)? {
            let Kind::Regular(recording) = &list.kind else {
                let message = "an immediate command list runs by itself";
                return Err(Failure::new(
                    ZE_RESULT_ERROR_INVALID_COMMAND_LIST_TYPE,
                    message,
                ));
            };
            if list.group != group {
                let (made_for, given) = (list.group.ordinal(), group.ordinal());
                return Err(Failure::new(
                    ZE_RESULT_ERROR_INVALID_COMMAND_LIST_TYPE,
                    format!("a list of queue group {made_for} cannot run in group {given}"),
                ));
            }
            let recording = lock(recording);
            if !recording.is_closed {
                return Err(Failure::invalid(
                    "a command list must be closed before it runs",
                ));
            }
            steps.extend_from_slice(&recording.steps);
        }
        Ok(steps)
    }
}

fn create(
    context: Handle<Context>,
    _: Handle<Device>,
    description: &ze_command_list_desc_t,
    list: Out<ze_command_list_handle_t>,
) -> Result {
    let created = List {
        context,
        group: QueueGroup::with_ordinal(description.commandQueueGroupOrdinal)?,
        flags: description.flags,
        kind: Kind::Regular(Mutex::default()),
    };
    list.set(Handle::new(created).raw())
}

fn create_immediate(
    context: Handle<Context>,
    _: Handle<Device>,
    description: &ze_command_queue_desc_t,
    list: Out<ze_command_list_handle_t>,
) -> Result {
    let stream = Stream::new(&context, description)?;
    let created = List {
        group: stream.settings.group,
        kind: Kind::Immediate(stream),
        flags: ZE_COMMAND_LIST_FLAG_IN_ORDER,
        context,
    };
    list.set(Handle::new(created).raw())
}

fn close(list: Handle<List>) -> Result {
    if let Kind::Regular(recording) = &list.kind {
        lock(recording).is_closed = true;
    }
    Ok(())
}

fn reset(list: Handle<List>) -> Result {
    match &list.kind {
        Kind::Immediate(stream) => stream.synchronize(u64::MAX).map(drop),
        Kind::Regular(recording) => {
            let _dropped_without_the_lock = std::mem::take(&mut *lock(recording));
            Ok(())
        }
    }
}

fn append_lists(
    list: Handle<List>,
    length: u32,
    lists: Array<ze_command_list_handle_t>,
    signal: Option<Handle<Event>>,
    count: u32,
    waits: Waits,
) -> Result {
    list.stream()?;
    let inner = List::steps_of(&lists, length, list.group)?;
    let waits = Handle::resolve_all(&waits, count)?;
    list.push(Step::around(inner, waits, signal)?)
}
