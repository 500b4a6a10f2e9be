//! Command lists, which run commands or capture them.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use microtome_abi::QueueId;
use microtome_abi::list::Operation;

use super::calls::{Call, Calls};
use super::command::Work;
use super::event::{LastSignal, SIGNALLED};
use super::graph::{OpenGraphs, spread};
use super::list_queue::{Held, ListQueue};
use super::{Command, Event, Graph, Memory, new_id, other_device};
use crate::driver::Driver;
use crate::{Device, Error, ErrorKind, Result, lock};

/// The most events that one command may wait for.
const MAX_WAITS: usize = 1024;
/// Besides its waits: the command, a signal that did not fit in it, and a wait for each other list.
const MAX_DESCRIPTORS: usize = 2 + QueueId::COUNT;

/// Runs commands one after another, on the device, as soon as they are appended.
///
/// While it [captures](Self::begin_capture), they go into a [`Graph`] instead. Dropping it abandons
/// the commands that have not run: their counters then count as signalled, and ordinary events stay
/// as they are.
pub struct CommandList {
    id: u64,
    queue: Arc<ListQueue>,
}

impl Device {
    /// A new list, on a configured device. Lists and queue pairs together number at most 63.
    ///
    /// Its commands run on one of the device's threads, even where queue pairs are inline.
    pub fn create_list(&self) -> Result<CommandList> {
        Ok(CommandList {
            queue: ListQueue::create(&self.driver)?,
            id: new_id(),
        })
    }
}

impl CommandList {
    /// A number that no other list of this process has.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// Adds a command that starts after those before it and the events in `wait`, and then signals.
    ///
    /// It blocks only while some thousands of commands are outstanding. A command that is refused
    /// changes nothing. If one of `wait` is [captured](Event::is_captured), this list joins that capture.
    pub fn append(&self, command: &Command, wait: &[&Event], signal: Option<&Event>) -> Result<()> {
        self.append_all(std::slice::from_ref(command), wait, signal)
    }

    /// [Appends](Self::append) several commands, or none if one is refused. The first waits, and
    /// the last signals.
    pub fn append_all(
        &self,
        commands: &[Command],
        wait: &[&Event],
        signal: Option<&Event>,
    ) -> Result<()> {
        let driver = self.driver();
        driver.port.check()?;
        if commands.is_empty() {
            return Err(Error::invalid("there is no command to append"));
        }
        let mut drivers = commands.iter().filter_map(Command::driver);
        if drivers.any(|its| !Arc::ptr_eq(its, driver)) {
            return Err(other_device("command"));
        }
        let mut events = wait.iter().chain(&signal);
        if events.any(|event| !Arc::ptr_eq(&event.0.driver, driver)) {
            return Err(other_device("event"));
        }
        if wait.len() > MAX_WAITS {
            let count = wait.len();
            return Err(Error::invalid(format!(
                "a command can wait for {MAX_WAITS} events, not {count}"
            )));
        }

        if lock(&driver.hub.open_graphs).capture(self.id, commands, wait, signal)? {
            return Ok(());
        }
        spread(commands, wait, signal)
            .try_for_each(|(command, wait, signal)| self.submit(command, wait, signal))
    }

    fn submit(&self, command: &Command, wait: &[&Event], signal: Option<&Event>) -> Result<()> {
        let Driver { hub, started, .. } = &**self.driver();
        if !started.load(Ordering::Relaxed) {
            let message = "the device is stopped: start it before you append a command";
            return Err(Error::new(ErrorKind::WrongState, message));
        }

        // All that can fail comes before the first descriptor.
        let points = wait.iter().filter_map(|event| event.point().transpose());
        let points: Vec<_> = points.collect::<Result<_>>()?;
        let own_call = match &*command.work {
            Work::Call(function) => Some(Call {
                function: function.clone(),
                word: hub.words.take()?,
            }),
            _ => None,
        };
        let (instance, calls) = match &*command.work {
            Work::Replay(executable) => (Some(&executable.instance), executable.instance.calls()),
            _ => (None, own_call.as_slice()),
        };
        let signals = instance.map_or(Ok(Vec::new()), |instance| instance.new_signals())?;

        let mut writer = self.queue.writer(points.len() + MAX_DESCRIPTORS)?;
        let flag = signal.and_then(Event::flag);
        let is_counted =
            instance.is_some() || !calls.is_empty() || signal.is_some() != flag.is_some();
        let end = is_counted.then(|| writer.count());
        if let Some(end) = end.as_ref().filter(|_| !calls.is_empty()) {
            Calls::expect(hub, calls, end)?;
        }

        points.into_iter().for_each(|point| writer.wait_for(point));
        let operation = match (instance.zip(end.as_ref()), &own_call) {
            (Some((instance, end)), _) => instance.prepare_replay(&mut writer, &signals, end),
            (None, Some(call)) => {
                writer.hold(Held::Command(command.clone()));
                writer.hold(Held::Word(call.word.clone()));
                Operation::Call(call.word.address())
            }
            (None, None) => {
                writer.hold(Held::Command(command.clone()));
                (command.work)
                    .operation(|operands| writer.table(operands.iter().map(Memory::segment)))
            }
        };

        let cleared = match &*command.work {
            Work::Reset(event) => event.flag().map(|word| word.mark(0)),
            _ => None,
        };
        let marks = [
            cleared,
            end.as_ref().map(|end| end.mark()),
            flag.map(|word| word.mark(SIGNALLED)),
        ];
        let mut marks = marks.into_iter().flatten();
        let (first, second) = (marks.next(), marks.next());
        if second.is_some() {
            writer.write(operation, first);
        }
        if let Some(word) = flag {
            writer.hold(Held::Word(word.clone()));
        }
        match second {
            Some(_) => writer.write(Operation::Barrier, second),
            None => writer.write(operation, first),
        }

        if let Some((event, end)) = signal.zip(end) {
            event.follow(LastSignal::At(end));
        }
        Ok(())
    }

    /// Waits until every command so far has ended, and returns false if `timeout` passes first.
    ///
    /// It then fails with the first command that failed since it last said so. The commands after
    /// that one have run all the same, and every event has been signalled.
    pub fn synchronize(&self, timeout: Option<Duration>) -> Result<bool> {
        if self.capturing().is_some() {
            let message = "the list is capturing, so there is nothing to wait for";
            return Err(Error::new(ErrorKind::CaptureUnsupported, message));
        }
        let synchronized = self.queue.synchronize(timeout);
        synchronized.inspect_err(|error| {
            if error.kind() != ErrorKind::Forked {
                self.driver().hub.wait_for_host_calls();
            }
        })
    }

    /// Fails as [`Self::synchronize`] does, without waiting. A failure shows here before any event
    /// that its command or a later one signals.
    pub fn check(&self) -> Result<()> {
        self.queue.check()
    }

    /// Sends the commands that follow into an empty graph, of which this list is the *primary*.
    ///
    /// A list that then waits for a captured event *forks* from it, and captures too. It is
    /// *joined* when the primary has waited, directly or not, for a signal after its last work.
    pub fn begin_capture(&self, graph: &Graph) -> Result<()> {
        if !Arc::ptr_eq(graph.driver(), self.driver()) {
            return Err(other_device("graph"));
        }
        self.open_graphs()?.begin(self.id, graph)
    }

    /// Ends the capture of which this list is the primary, on all its lists.
    ///
    /// If a fork is not joined it fails with [`ErrorKind::UnjoinedForks`], and the graph is invalid.
    pub fn end_capture(&self) -> Result<Graph> {
        let (graph, ended) = self.open_graphs()?.end(self.id)?;
        ended.map(|()| graph)
    }

    /// The graph that its commands now go into.
    pub fn capturing(&self) -> Option<Graph> {
        self.open_graphs().ok()?.of_list(self.id).cloned()
    }

    fn driver(&self) -> &Arc<Driver> {
        &self.queue.driver
    }

    fn open_graphs(&self) -> Result<std::sync::MutexGuard<'_, OpenGraphs>> {
        self.driver().port.check_process()?;
        Ok(lock(&self.driver().hub.open_graphs))
    }
}

impl Drop for CommandList {
    fn drop(&mut self) {
        // The graphs are dropped after the lock is released, because their callbacks may run.
        let _graphs = (self.open_graphs()).map(|mut graphs| graphs.forget_list(self.id));
    }
}

impl fmt::Debug for CommandList {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "CommandList({})", self.id)
    }
}
