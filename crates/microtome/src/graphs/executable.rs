//! A graph that the device has checked and prepared.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex};

use microtome_abi::Iova;
use microtome_abi::admin::{Command as Admin, Instantiate, Payload};
use microtome_abi::list::{Edge, Instruction, MAX_ARGUMENTS, Mark, Operation};
use microtome_abi::ring::{Descriptor, Segment};
use zerocopy::IntoBytes;

use super::calls::Call;
use super::capture::Node;
use super::command::Work;
use super::event::{LastSignal, SIGNALLED};
use super::graph::Entry;
use super::list_queue::{Held, Writer};
use super::words::{SyncPoint, Word, WordPool};
use super::{Command, Event, EventKind, Graph, Memory};
use crate::driver::{Driver, Region, unexpected_reply};
use crate::{Error, ErrorKind, Result, lock};

/// A [`Graph`] on its device, which one [command](Command::replay) runs whole.
///
/// The executables of one graph share its memory and its ordinary events, and may run at the same
/// time. Clones are the same executable.
#[derive(Clone)]
pub struct Executable {
    pub(super) instance: Arc<Instance>,
    graph: Graph,
}

pub(super) struct Instance {
    id: u32,
    bindings: Bindings,
    /// The end of the last replay on each list that may still have one. Any of them may be dropped.
    ends: Mutex<Vec<SyncPoint>>,
    driver: Arc<Driver>,
}

/// What the device's copy of the graph refers to.
#[derive(Default)]
struct Bindings {
    commands: Vec<Command>,
    flags: Vec<Arc<Word>>,
    calls: Vec<Call>,
    arguments: Vec<Argument>,
}

/// An external counter, which means something else in each replay.
enum Argument {
    Awaited(Event),
    Signalled(Event),
}

impl Graph {
    /// Hands a graph whose capture has ended to the device, which checks it once.
    ///
    /// Nothing runs. While the executable exists, the graph's models cannot be unloaded, and new
    /// parameters reach it.
    pub fn instantiate(&self) -> Result<Executable> {
        let driver = self.driver();
        driver.hub.release_finished()?;
        let capture = self.checked_capture()?;
        capture.check_ended()?;

        let operands = |node: &Node<Entry>| match &*node.item.command.work {
            Work::Launch { operands, .. } => operands.len(),
            _ => 0,
        };
        let segments = capture.nodes.iter().map(operands).sum::<usize>();
        let table = Region::new(&driver.port, segments * Segment::BYTES)?;
        let mut translation = Translation::new(&capture.nodes, &table, &driver.hub.words);
        (capture.nodes.iter().enumerate())
            .try_for_each(|(index, node)| translation.add(index, node))?;
        let Translation {
            descriptors,
            edges,
            bindings,
            ..
        } = translation;
        drop(capture);

        let count = bindings.arguments.len();
        if count > MAX_ARGUMENTS {
            let message = format!(
                "the graph uses {count} external counters, and the most is {MAX_ARGUMENTS}"
            );
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        let instance = Instance {
            id: send(driver, &descriptors, &edges)?,
            bindings,
            ends: Mutex::default(),
            driver: driver.clone(),
        };
        Ok(Executable {
            instance: Arc::new(instance),
            graph: self.clone(),
        })
    }
}

fn send(driver: &Driver, descriptors: &[Descriptor], edges: &[Edge]) -> Result<u32> {
    let length = size_of_val(descriptors) as u64;
    let instantiate = |both: Payload| {
        Admin::Instantiate(Instantiate {
            commands: Payload { length, ..both },
            edges: Payload {
                address: both.address + length,
                length: both.length - length,
            },
        })
    };
    let bytes = [descriptors.as_bytes(), edges.as_bytes()].concat();
    match driver.command_with(&bytes, instantiate)? {
        microtome_abi::admin::Reply::Id(id) => u32::try_from(id).map_err(|_| unexpected_reply()),
        _ => Err(unexpected_reply()),
    }
}

impl Executable {
    /// The graph that it was made from.
    pub fn graph(&self) -> &Graph {
        &self.graph
    }
}

impl fmt::Debug for Executable {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Executable({:?})", self.graph)
    }
}

impl Instance {
    pub(super) fn calls(&self) -> &[Call] {
        &self.bindings.calls
    }

    /// A new point for each external counter that one replay signals.
    pub(super) fn new_signals(&self) -> Result<Vec<(&Event, SyncPoint)>> {
        let signalled = self
            .bindings
            .arguments
            .iter()
            .filter_map(|argument| match argument {
                Argument::Signalled(event) => Some(event),
                Argument::Awaited(_) => None,
            });
        let with_point = |event| {
            let (word, value) = (self.driver.hub.words.take()?, SIGNALLED);
            Ok((event, SyncPoint { word, value }))
        };
        signalled.map(with_point).collect()
    }

    /// Writes what must come before a replay that will signal `end`, and returns the replay.
    pub(super) fn prepare_replay(
        self: &Arc<Self>,
        writer: &mut Writer<'_>,
        signals: &[(&Event, SyncPoint)],
        end: &SyncPoint,
    ) -> Operation {
        let mut ends = lock(&self.ends);
        ends.retain(|other| !Arc::ptr_eq(&other.word, &end.word) && !other.is_reached());
        ends.iter().for_each(|other| writer.wait_for(other.clone()));
        ends.push(end.clone());
        writer.hold(Held::Instance(self.clone()));

        // Every wait is bound before any counter moves on to a signal of this replay.
        let arguments = &self.bindings.arguments;
        let mut own_marks = signals.iter().map(|(_, point)| point.mark());
        let bind = |argument: &Argument| match argument {
            Argument::Awaited(event) => match event.point() {
                Ok(Some(point)) => {
                    let mark = point.mark();
                    writer.hold(Held::Word(point.word));
                    mark
                }
                _ => writer.past(),
            },
            Argument::Signalled(_) => own_marks.next().expect("each has a point"),
        };
        let marks: Vec<Mark> = arguments.iter().map(bind).collect();
        for (event, point) in signals {
            event.follow(LastSignal::At(point.clone()));
            writer.hold(Held::PendingSignal(point.clone()));
        }

        Operation::Replay {
            graph: self.id,
            arguments: Segment::new(writer.table(marks.into_iter()), arguments.len()),
        }
    }
}

impl Drop for Instance {
    /// The bindings go after this, when the device no longer holds on to them.
    fn drop(&mut self) {
        // It fails only if the device has gone, and the graph with it.
        let _ = self.driver.order(Admin::ReleaseGraph(self.id));
    }
}

/// Turns captured commands into the device's: each becomes a short chain of descriptors.
struct Translation<'a> {
    descriptors: Vec<Descriptor>,
    edges: Vec<Edge>,
    bindings: Bindings,
    /// For each captured command, the last descriptor of its chain.
    ends: Vec<u32>,
    /// What the next descriptor follows.
    before: Vec<u32>,
    /// For each event, the last command that signals it.
    last_signals: HashMap<u64, usize>,
    table: &'a Region,
    table_bytes: usize,
    words: &'a Arc<WordPool>,
}

impl<'a> Translation<'a> {
    fn new(nodes: &[Node<Entry>], table: &'a Region, words: &'a Arc<WordPool>) -> Self {
        let signal =
            |(index, node): (usize, &Node<Entry>)| Some((node.item.signal.as_ref()?.0.id, index));
        Self {
            descriptors: Vec::new(),
            edges: Vec::new(),
            bindings: Bindings::default(),
            ends: Vec::new(),
            before: Vec::new(),
            last_signals: nodes.iter().enumerate().filter_map(signal).collect(),
            table,
            table_bytes: 0,
            words,
        }
    }

    fn add(&mut self, index: usize, Node { item, after, .. }: &Node<Entry>) -> Result<()> {
        self.before = after.iter().map(|&node| self.ends[node]).collect();
        for event in &item.outside {
            let mark = self.awaited(event);
            self.push(Operation::Wait(mark), None);
        }

        let operation = match &*item.command.work {
            Work::Call(function) => {
                let (function, word) = (function.clone(), self.words.take()?);
                let call = Operation::Call(word.address());
                self.bindings.calls.push(Call { function, word });
                call
            }
            Work::Reset(event) => {
                self.push(Operation::Barrier, event.flag().map(|word| word.mark(0)));
                Operation::Barrier
            }
            work => work.operation(|operands| self.list(operands)),
        };
        let signal = (item.signal.as_ref()).and_then(|event| self.signalled(event, index));
        self.push(operation, signal);

        self.ends.push(self.before[0]);
        self.bindings.commands.push(item.command.clone());
        Ok(())
    }

    fn push(&mut self, operation: Operation, signal: Option<Mark>) {
        // The device refuses a graph long before the count saturates.
        let after = u32::try_from(self.descriptors.len()).unwrap_or(u32::MAX);
        (self.descriptors).push(Instruction { operation, signal }.encode());
        let before = std::mem::replace(&mut self.before, vec![after]);
        (self.edges).extend(before.into_iter().map(|before| Edge { before, after }));
    }

    fn list(&mut self, operands: &[Memory]) -> Iova {
        let segments: Vec<_> = operands.iter().map(Memory::segment).collect();
        let (start, bytes) = (self.table_bytes, segments.as_bytes());
        self.table.window().part(start, bytes.len()).write(bytes);
        self.table_bytes += bytes.len();
        self.table.address().offset(start)
    }

    fn flag(&mut self, event: &Event) -> Option<Mark> {
        let word = event.flag()?;
        self.bindings.flags.push(word.clone());
        Some(word.mark(SIGNALLED))
    }

    fn awaited(&mut self, event: &Event) -> Mark {
        self.flag(event).unwrap_or_else(|| {
            let is_it = |argument: &Argument| {
                matches!(argument, Argument::Awaited(known) if known.0.id == event.0.id)
            };
            match self.bindings.arguments.iter().position(is_it) {
                Some(index) => Mark::argument(index),
                None => self.argument(Argument::Awaited(event.clone())),
            }
        })
    }

    /// The mark that a command stores when it signals `event`, if any. An internal counter has become
    /// edges of the graph, and only the last signal of an external counter is visible outside.
    fn signalled(&mut self, event: &Event, command: usize) -> Option<Mark> {
        if event.0.kind != EventKind::ExternalCounter || self.last_signals[&event.0.id] != command {
            return self.flag(event);
        }
        Some(self.argument(Argument::Signalled(event.clone())))
    }

    fn argument(&mut self, argument: Argument) -> Mark {
        self.bindings.arguments.push(argument);
        Mark::argument(self.bindings.arguments.len() - 1)
    }
}
