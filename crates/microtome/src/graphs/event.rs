//! Events, by which lists wait for each other and for the host.

use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::new_id;
use super::words::{SyncPoint, Word};
use crate::driver::Driver;
use crate::{Device, Error, ErrorKind, Result, lock};

/// The value of an ordinary event's word while it is signalled.
pub(super) const SIGNALLED: u64 = 1;

/// The kinds of [`Event`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum EventKind {
    /// A flag, which is clear at first. Commands and the host signal it and reset it, and the
    /// executables of a graph share it.
    Ordinary,
    /// It stands for the last command that was appended to signal it, so it needs no reset. At first
    /// it counts as signalled. Within a graph it only orders that graph's commands.
    Counter,
    /// A counter that also joins a graph to the outside, as it stands when each replay is appended.
    ExternalCounter,
}

/// Something that commands and the host can wait for. Clones are the same event.
#[derive(Clone)]
pub struct Event(pub(super) Arc<EventInner>);

pub(super) struct EventInner {
    pub id: u64,
    pub kind: EventKind,
    state: State,
    pub driver: Arc<Driver>,
}

enum State {
    Flag(Arc<Word>),
    Counter(Mutex<LastSignal>),
}

#[derive(Clone)]
pub(super) enum LastSignal {
    Never,
    At(SyncPoint),
    /// It is an edge of a graph, and says nothing outside it.
    InGraph,
}

impl Device {
    /// A new event.
    pub fn create_event(&self, kind: EventKind) -> Result<Event> {
        self.driver.port.check()?;
        let state = match kind {
            EventKind::Ordinary => State::Flag(self.driver.hub.words.take()?),
            _ => State::Counter(Mutex::new(LastSignal::Never)),
        };
        Ok(Event(Arc::new(EventInner {
            id: new_id(),
            kind,
            state,
            driver: self.driver.clone(),
        })))
    }
}

impl Event {
    /// Signals an ordinary event.
    pub fn signal(&self) -> Result<()> {
        self.flag_for("signal")?.store(SIGNALLED);
        self.0.driver.hub.announce();
        Ok(())
    }

    /// Clears an ordinary event.
    pub fn reset(&self) -> Result<()> {
        self.flag_for("reset")?.store(0);
        Ok(())
    }

    /// Waits until it is signalled, and returns false if `timeout` passes first. Zero only looks.
    ///
    /// A command signals however it ends. [`CommandList::check`](super::CommandList::check)
    /// tells whether it failed.
    pub fn wait(&self, timeout: Option<Duration>) -> Result<bool> {
        self.0.driver.port.check_process()?;
        if self.is_captured() {
            let message = "the event's signal is being captured, so there is nothing to wait for";
            return Err(Error::new(ErrorKind::CaptureUnsupported, message));
        }
        let Some(point) = self.point()? else {
            return Ok(true);
        };
        let reached = || point.is_reached().then_some(());
        Ok(self.0.driver.hub.wait(timeout, reached)?.is_some())
    }

    /// Whether a capture in progress signals it, so that a list which waits for it would join that.
    pub fn is_captured(&self) -> bool {
        let driver = &self.0.driver;
        driver.port.check_process().is_ok() && lock(&driver.hub.open_graphs).signals(self.0.id)
    }

    /// An ordinary event's word.
    pub(super) fn flag(&self) -> Option<&Arc<Word>> {
        match &self.0.state {
            State::Flag(word) => Some(word),
            State::Counter(_) => None,
        }
    }

    pub(super) fn flag_for(&self, action: &str) -> Result<&Arc<Word>> {
        self.0.driver.port.check()?;
        self.flag().ok_or_else(|| {
            Error::invalid(format!(
                "cannot {action} a counter: it follows the last command that signals it"
            ))
        })
    }

    /// The point that a wait starting now must reach, or `None` if it need not wait.
    pub(super) fn point(&self) -> Result<Option<SyncPoint>> {
        match &self.0.state {
            State::Flag(word) => Ok(Some(SyncPoint {
                word: word.clone(),
                value: SIGNALLED,
            })),
            State::Counter(last) => match &*lock(last) {
                LastSignal::Never => Ok(None),
                LastSignal::At(point) => Ok(Some(point.clone())),
                LastSignal::InGraph => Err(internal_event()),
            },
        }
    }

    /// Makes a counter stand for another signal.
    pub(super) fn follow(&self, signal: LastSignal) {
        if let State::Counter(last) = &self.0.state {
            *lock(last) = signal;
        }
    }
}

pub(super) fn internal_event() -> Error {
    let message = "an internal counter cannot cross the edge of a graph: use an external one";
    Error::new(ErrorKind::InternalEvent, message)
}

impl fmt::Debug for Event {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = match self.0.kind {
            EventKind::Ordinary => "event",
            EventKind::Counter => "counter",
            EventKind::ExternalCounter => "external counter",
        };
        write!(formatter, "{kind} {}", self.0.id)
    }
}
