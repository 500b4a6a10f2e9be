//! What a queue and an immediate list both are: one of the library's command lists.

use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use microtome::{Command, CommandList, EventKind, Executable};

use super::captured;
use super::context::Context;
use super::event::Event;
use super::queue_group::QueueGroup;
use crate::boundary::{Failure, Handle, Result};
use crate::lock;
use crate::sys::*;

static STREAMS: Mutex<Vec<Weak<CommandList>>> = Mutex::new(Vec::new());

/// What one append of the client's comes to.
#[derive(Clone)]
pub struct Step {
    commands: Vec<Command>,
    waits: Vec<Arc<Event>>,
    signal: Option<Arc<Event>>,
    /// The id of a graph that it replays.
    replays: Option<u64>,
}

impl Step {
    /// If `signal` has timestamps, they are taken around the commands.
    pub fn new(
        mut commands: Vec<Command>,
        waits: Vec<Handle<Event>>,
        signal: Option<Handle<Event>>,
    ) -> Result<Self> {
        if let Some([start, end]) = timestamps(signal.as_deref())? {
            commands.insert(0, start);
            commands.push(end);
        }
        if commands.is_empty() {
            commands.push(Command::barrier());
        }
        Ok(Self {
            commands,
            waits: waits.into_iter().map(Handle::object).collect(),
            signal: signal.map(Handle::object),
            replays: None,
        })
    }

    pub fn replay(
        executable: &Executable,
        waits: Vec<Handle<Event>>,
        signal: Option<Handle<Event>>,
    ) -> Result<Self> {
        Ok(Self {
            replays: Some(executable.graph().id()),
            ..Self::new(vec![Command::replay(executable)], waits, signal)?
        })
    }

    /// As [`Self::new`], for steps that have events of their own.
    pub fn around(
        inner: Vec<Self>,
        waits: Vec<Handle<Event>>,
        signal: Option<Handle<Event>>,
    ) -> Result<Vec<Self>> {
        let [start, end] = timestamps(signal.as_deref())?
            .unwrap_or_else(|| [Command::barrier(), Command::barrier()]);
        let first = Self::new(vec![start], waits, None)?;
        let last = Self {
            signal: signal.map(Handle::object),
            ..Self::of(end)
        };
        Ok([vec![first], inner, vec![last]].concat())
    }

    pub fn of(command: Command) -> Self {
        Self {
            commands: vec![command],
            waits: Vec::new(),
            signal: None,
            replays: None,
        }
    }

    pub fn signal(event: Arc<Event>) -> Self {
        Self {
            signal: Some(event),
            ..Self::of(Command::barrier())
        }
    }

    /// Refuses to follow a captured event, for a list that cannot join a capture.
    pub fn check_outside_capture(&self) -> Result {
        self.check_no_internal_event()?;
        if self.waits.iter().any(|wait| wait.event.is_captured()) {
            let message = "only an asynchronous immediate list can wait for a captured event";
            return Err(Failure::new(
                ZE_RESULT_ERROR_GRAPH_CAPTURE_UNSUPPORTED,
                message,
            ));
        }
        Ok(())
    }

    pub fn check_no_internal_event(&self) -> Result {
        let mut events = self.waits.iter().chain(&self.signal);
        if events.any(|event| event.kind == EventKind::Counter && event.event.is_captured()) {
            let message = "an internal counter-based event cannot be used outside its graph";
            return Err(Failure::new(ZE_RESULT_ERROR_GRAPH_INTERNAL_EVENT, message));
        }
        Ok(())
    }
}

/// The commands that write an event's start and its end, if it has timestamps.
fn timestamps(signal: Option<&Event>) -> Result<Option<[Command; 2]>> {
    let Some(times) = signal.and_then(|event| event.times.as_ref()) else {
        return Ok(None);
    };
    let end = times.slice(size_of::<u64>()..)?;
    Ok(Some([
        Command::timestamp(times)?,
        Command::timestamp(&end)?,
    ]))
}

pub struct Stream {
    pub list: Arc<CommandList>,
    pub settings: Settings,
}

/// What the client asked for. Every stream has the same engine and priority.
#[derive(Clone, Copy)]
pub struct Settings {
    pub group: QueueGroup,
    pub index: u32,
    pub flags: ze_command_queue_flags_t,
    pub mode: ze_command_queue_mode_t,
    pub priority: ze_command_queue_priority_t,
}

impl Stream {
    pub fn new(context: &Context, description: &ze_command_queue_desc_t) -> Result<Self> {
        let &ze_command_queue_desc_t {
            ordinal,
            index,
            flags,
            mode,
            priority,
            ..
        } = description;
        let group = QueueGroup::with_ordinal(ordinal)?;
        let count = group.queue_count();
        if index >= count {
            return Err(Failure::invalid(format!(
                "there is no queue {index}: group {ordinal} has {count}"
            )));
        }
        if mode > ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS {
            return Err(Failure::enumeration("the queue's mode", mode));
        }

        let list = Arc::new(context.device.create_list()?);
        let mut streams = lock(&STREAMS);
        streams.retain(|stream| stream.strong_count() > 0);
        streams.push(Arc::downgrade(&list));
        Ok(Self {
            list,
            settings: Settings {
                group,
                index,
                flags,
                mode,
                priority,
            },
        })
    }

    pub fn is_synchronous(&self) -> bool {
        self.settings.mode == ZE_COMMAND_QUEUE_MODE_SYNCHRONOUS
    }

    /// Hands the steps to the device, or to a capture. A synchronous stream also waits for them.
    pub fn submit(&self, steps: &[Step]) -> Result {
        for step in steps {
            let waits: Vec<_> = step.waits.iter().map(|wait| &wait.event).collect();
            let signal = step.signal.as_ref();
            self.list
                .append_all(&step.commands, &waits, signal.map(|signal| &signal.event))?;
            if let Some(signal) = signal {
                match self.list.capturing() {
                    Some(graph) => captured::note_signal(&graph, signal),
                    None => signal.follow(&self.list),
                }
            }
            if let Some(graph) = step.replays {
                captured::note_replay(graph, &self.list);
            }
        }
        if self.is_synchronous() {
            self.list.synchronize(None)?;
        }
        Ok(())
    }

    pub fn synchronize(&self, timeout_ns: u64) -> Result<ze_result_t> {
        Ok(readiness(self.list.synchronize(timeout(timeout_ns))?))
    }

    /// Waits for every stream of the device. Those of a device that was lost have nothing left to run.
    pub fn synchronize_all() -> Result {
        let device = super::Device::get().open()?;
        let streams: Vec<_> = lock(&STREAMS).iter().filter_map(Weak::upgrade).collect();
        for list in streams {
            match list.synchronize(None).map_err(Failure::from) {
                Err(failure) if failure.code != ZE_RESULT_ERROR_DEVICE_LOST => return Err(failure),
                _ => {}
            }
        }
        device.info()?;
        Ok(())
    }
}

pub fn timeout(nanoseconds: u64) -> Option<Duration> {
    (nanoseconds != u64::MAX).then(|| Duration::from_nanos(nanoseconds))
}

pub fn readiness(is_ready: bool) -> ze_result_t {
    match is_ready {
        true => ZE_RESULT_SUCCESS,
        false => ZE_RESULT_NOT_READY,
    }
}
