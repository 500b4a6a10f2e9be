//! The rings of a list, and what its commands hold until the device is done with them.

use std::collections::VecDeque;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use microtome_abi::admin::{Command as Admin, CreateList};
use microtome_abi::list::{Instruction, Mark, Operation};
use microtome_abi::ring::{
    Completion, Cursor, Descriptor, Layout, MAX_DEPTH, MAX_SEGMENTS, Segment, Status,
};
use microtome_abi::{Iova, QueueId};
use microtome_os::Window;
use zerocopy::{Immutable, IntoBytes};

use super::Command;
use super::executable::Instance;
use super::words::{SyncPoint, Word};
use crate::driver::{Driver, Region, unexpected_reply};
use crate::model::explain;
use crate::{Error, OpError, Result, lock};

/// The size of the *table*: a ring of 16-byte entries for what does not fit in a descriptor, namely
/// the segments of a launch and the marks of a replay.
const TABLE_ENTRIES: usize = 1 << 14;
/// The most entries that one command takes, counting those that it skips at the ring's end.
const MAX_ENTRIES: usize = 4 * MAX_SEGMENTS;

pub(super) struct ListQueue {
    pub driver: Arc<Driver>,
    id: QueueId,
    layout: Layout,
    /// Rises each time a command ends whose end somebody waits for.
    counter: Arc<Word>,
    state: Mutex<State>,
    region: Region,
}

/// Something that the device may still use.
pub(super) enum Held {
    Command(Command),
    /// A replay holds this and not its command, which would keep the graph and delay its drop callbacks.
    Instance(#[expect(dead_code, reason = "only held")] Arc<Instance>),
    Word(#[expect(dead_code, reason = "only held")] Arc<Word>),
    /// A point that others may wait for, and that only this list leads to.
    PendingSignal(SyncPoint),
}

struct State {
    next_descriptor: Cursor,
    next_completion: Cursor,
    written: usize,
    completed: usize,
    counted: u64,
    /// How many entries of the table have ever been taken.
    table_taken: usize,
    /// For each outstanding descriptor, what `table_taken` was before its command.
    table_marks: VecDeque<usize>,
    /// Each with the number of the descriptor that needs it.
    held: VecDeque<(usize, Held)>,
    /// The first failure that has not been reported, and a description of its command.
    failure: Option<(Completion, String)>,
    /// A descriptor whose failure was seen before it completed.
    warned: Option<usize>,
}

impl ListQueue {
    pub(super) fn create(driver: &Arc<Driver>) -> Result<Arc<Self>> {
        let layout = Layout::new(MAX_DEPTH).expect("the maximum depth is valid");
        let table_bytes = TABLE_ENTRIES * Segment::BYTES;
        let region = Region::new(&driver.port, layout.bytes() + table_bytes)?;
        let counter = driver.hub.words.take()?;

        let mut registry = lock(&driver.queues);
        let number = driver.create(Admin::CreateList(CreateList {
            address: region.address().0,
            depth: layout.depth() as u64,
        }))?;
        let queue = u32::try_from(number).ok().and_then(QueueId::new);
        let queue = queue.ok_or_else(unexpected_reply)?;
        registry.live.push(queue);
        drop(registry);

        let state = State {
            next_descriptor: Cursor::START,
            next_completion: Cursor::START,
            written: 0,
            completed: 0,
            counted: 0,
            table_taken: 0,
            table_marks: VecDeque::new(),
            held: VecDeque::new(),
            failure: None,
            warned: None,
        };
        let created = Arc::new(Self {
            driver: driver.clone(),
            id: queue,
            layout,
            counter,
            state: Mutex::new(state),
            region,
        });
        driver.port.interrupts().set_list(queue, true);
        driver.port.enable_interrupt(queue)?;
        driver.hub.add(&created);
        Ok(created)
    }

    /// Waits until there is room for one command of up to `descriptors` descriptors.
    pub(super) fn writer(&self, descriptors: usize) -> Result<Writer<'_>> {
        let has_room = |state: &State| {
            let oldest = state.table_marks.front().unwrap_or(&state.table_taken);
            state.written - state.completed + descriptors <= self.layout.depth()
                && state.table_taken - oldest + MAX_ENTRIES <= TABLE_ENTRIES
        };
        loop {
            let state = self.lock_after_releasing();
            if has_room(&state) {
                return Ok(Writer {
                    queue: self,
                    table_mark: state.table_taken,
                    state,
                });
            }

            let oldest = state.completed;
            drop(state);
            self.wait_for(oldest + 1, None)?;
        }
    }

    /// Waits for all that has been written, and then reports its first failure.
    pub(super) fn synchronize(&self, timeout: Option<Duration>) -> Result<bool> {
        self.driver.port.check_process()?;
        let written = lock(&self.state).written;
        if !self.wait_for(written, timeout)? {
            return Ok(false);
        }

        let failure = self.lock_after_releasing().failure.take();
        failure.map_or(Ok(true), |failure| Err(self.error(failure)))
    }

    /// Reports the first failure so far, even that of a command which has yet to end.
    pub(super) fn check(&self) -> Result<()> {
        self.driver.port.check_process()?;
        let mut state = lock(&self.state);
        self.collect(&mut state);
        if let Some(warning) =
            Completion::fetch_warning(self.next_entry(&state), state.next_completion)
        {
            state.note(warning);
            state.warned = Some(state.completed);
        }
        // The completion may have taken the warning's place between the two looks.
        self.collect(&mut state);
        let failure = state.failure.take();
        drop(state);
        failure.map_or_else(|| self.driver.port.check(), |it| Err(self.error(it)))
    }

    /// It may ask the device for the reason, so the state must not be locked.
    #[cold]
    fn error(&self, (completion, place): (Completion, String)) -> Error {
        explain(&self.driver, completion.detail, OpError::of(completion)).within(place)
    }

    #[inline]
    fn next_entry(&self, state: &State) -> &[AtomicU64; 2] {
        let offset = self.layout.completion(state.next_completion);
        self.region.window().part(offset, Completion::BYTES).words()
    }

    fn wait_for(&self, count: usize, timeout: Option<Duration>) -> Result<bool> {
        let completed = || {
            let mut state = lock(&self.state);
            self.collect(&mut state);
            (state.completed >= count).then_some(())
        };
        Ok(self.driver.hub.wait(timeout, completed)?.is_some())
    }

    pub(super) fn release_finished(&self) {
        drop(self.lock_after_releasing());
    }

    /// Drops what was held for the commands that have ended, and then locks the state.
    fn lock_after_releasing(&self) -> MutexGuard<'_, State> {
        loop {
            let mut state = lock(&self.state);
            self.collect(&mut state);
            let completed = state.completed;
            let Some(held) = state.held.pop_front_if(|(number, _)| *number < completed) else {
                return state;
            };
            // Freeing may wait for the admin queue, and other users of the list must not.
            drop(state);
            drop(held);
        }
    }

    #[inline]
    fn collect(&self, state: &mut State) {
        while state.completed < state.written {
            let Some(completion) = Completion::fetch(self.next_entry(state), state.next_completion)
            else {
                return;
            };
            if completion.status != Status::SUCCESS {
                state.note(completion);
            }
            state.next_completion.advance(self.layout);
            state.table_marks.pop_front();
            state.completed += 1;
        }
    }
}

impl State {
    /// Keeps the failure of the oldest outstanding descriptor, unless it or an earlier one is known.
    #[cold]
    fn note(&mut self, completion: Completion) {
        if self.failure.is_some() || self.warned == Some(self.completed) {
            return;
        }
        let mut ours = (self.held.iter()).filter(|(number, _)| *number == self.completed);
        let place = ours.find_map(|(_, held)| match held {
            Held::Command(command) => Some(format!("{command:?}")),
            Held::Instance(_) => Some("replay".to_owned()),
            _ => None,
        });
        self.failure = Some((completion, place.unwrap_or_else(|| "wait".to_owned())));
    }
}

impl Drop for ListQueue {
    fn drop(&mut self) {
        let driver = &self.driver;
        if driver.port.check_process().is_err() {
            return;
        }
        let mut registry = lock(&driver.queues);
        // It fails only if the device has gone, and the list with it.
        let deleted = driver.order(Admin::DeleteQueue(self.id.number()));
        driver.port.interrupts().set_list(self.id, false);
        registry.live.retain(|&live| live != self.id);
        drop(registry);

        // Other lists may wait for these. A lost device ends those waits with an error instead.
        if deleted.is_ok() {
            self.counter.store(u64::MAX);
            for (_, held) in &lock(&self.state).held {
                if let Held::PendingSignal(point) = held {
                    point.force();
                }
            }
            driver.hub.announce();
        }
        driver.hub.wait_for_host_calls();
    }
}

/// The right to write one command. Dropping it rings the doorbell.
pub(super) struct Writer<'a> {
    queue: &'a ListQueue,
    state: MutexGuard<'a, State>,
    /// Entries of the table that were taken before this command.
    table_mark: usize,
}

impl Writer<'_> {
    /// Keeps something until the next descriptor that is written has completed.
    pub(super) fn hold(&mut self, held: Held) {
        let number = self.state.written;
        self.state.held.push_back((number, held));
    }

    /// A new point on the list's counter, for a descriptor to signal.
    pub(super) fn count(&mut self) -> SyncPoint {
        self.state.counted += 1;
        SyncPoint {
            word: self.queue.counter.clone(),
            value: self.state.counted,
        }
    }

    /// A mark that is always reached.
    pub(super) fn past(&self) -> Mark {
        self.queue.counter.mark(0)
    }

    /// Makes the descriptors that follow wait for a point.
    pub(super) fn wait_for(&mut self, point: SyncPoint) {
        if !Arc::ptr_eq(&point.word, &self.queue.counter) {
            let wait = Operation::Wait(point.mark());
            self.hold(Held::Word(point.word));
            self.write(wait, None);
        }
    }

    /// Puts entries of 16 bytes side by side where the device can read them.
    pub(super) fn table<T: IntoBytes + Immutable>(
        &mut self,
        entries: impl ExactSizeIterator<Item = T>,
    ) -> Iova {
        const { assert!(size_of::<T>() == Segment::BYTES) };
        let taken = &mut self.state.table_taken;
        if *taken % TABLE_ENTRIES + entries.len() > TABLE_ENTRIES {
            *taken = taken.next_multiple_of(TABLE_ENTRIES);
        }
        let start = self.queue.layout.bytes() + *taken % TABLE_ENTRIES * Segment::BYTES;
        *taken += entries.len();

        for (index, entry) in entries.enumerate() {
            (self.part(start + index * Segment::BYTES, Segment::BYTES)).write(entry.as_bytes());
        }
        self.queue.region.address().offset(start)
    }

    pub(super) fn write(&mut self, operation: Operation, signal: Option<Mark>) {
        let (layout, cursor) = (self.queue.layout, self.state.next_descriptor);
        let entry = self.part(layout.descriptor(cursor), Descriptor::BYTES);
        let descriptor = Instruction { operation, signal }.encode();
        descriptor.publish(entry.words(), cursor);

        self.state.next_descriptor.advance(layout);
        self.state.written += 1;
        self.state.table_marks.push_back(self.table_mark);
    }

    fn part(&self, offset: usize, length: usize) -> Window<'_> {
        self.queue.region.window().part(offset, length)
    }
}

impl Drop for Writer<'_> {
    fn drop(&mut self) {
        self.queue.driver.port.ring_doorbell(self.queue.id);
    }
}
