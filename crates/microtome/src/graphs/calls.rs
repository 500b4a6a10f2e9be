//! The thread that runs host functions when the device asks for them.

use std::cell::Cell;
use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use microtome_abi::list::{CALL_ANSWERED, CALL_ASKED, CALL_TAKEN};

use super::Hub;
use super::words::{SyncPoint, Word};
use crate::{Error, Result, lock};

/// How long the thread outlives its last call, in case another comes.
const IDLE_TIMEOUT: Duration = Duration::from_millis(200);

thread_local!(static IS_CALLER: Cell<bool> = const { Cell::new(false) });

pub(super) type Function = Arc<dyn Fn() + Send + Sync>;

/// A function, and the word by which the device asks for it.
#[derive(Clone)]
pub(super) struct Call {
    pub function: Function,
    pub word: Arc<Word>,
}

#[derive(Default)]
pub(super) struct Calls {
    state: Mutex<State>,
    added: Condvar,
    /// Held while a function runs.
    running: Mutex<()>,
}

#[derive(Default)]
struct State {
    /// The device may ask for each of these calls until the point beside it is reached.
    expected: VecDeque<(Call, SyncPoint)>,
    has_thread: bool,
    /// The device has been given back, so no call can come.
    is_closed: bool,
}

enum Job {
    Run(Call),
    /// Its function is dropped outside every lock, since that may run the user's code.
    Forget(Call),
}

impl Calls {
    /// Has the thread watch for `calls` until `end` is reached. Call it before the device sees them.
    pub(super) fn expect(hub: &Arc<Hub>, calls: &[Call], end: &SyncPoint) -> Result<()> {
        let mut state = lock(&hub.calls.state);
        if !state.has_thread {
            let hub = hub.clone();
            microtome_os::thread::spawn("microtome-calls", move || serve(&hub))
                .map_err(Error::io("start the thread for host calls"))?;
            state.has_thread = true;
        }
        let entries = calls.iter().map(|call| (call.clone(), end.clone()));
        state.expected.extend(entries);
        hub.calls.added.notify_one();
        Ok(())
    }

    /// Waits until no function is running. One whose command was abandoned may still be.
    pub(super) fn wait_until_idle(&self) {
        if !IS_CALLER.get() {
            drop(lock(&self.running));
        }
    }

    /// Has the thread end without waiting for further calls.
    pub(super) fn close(&self) {
        lock(&self.state).is_closed = true;
        self.added.notify_one();
    }

    fn next_job(&self) -> Option<Job> {
        let expected = &mut lock(&self.state).expected;
        let is_due =
            |(call, end): &(Call, SyncPoint)| call.word.load() == CALL_ASKED || end.is_reached();
        let index = expected.iter().position(is_due)?;
        Some(match &expected[index] {
            (_, end) if end.is_reached() => Job::Forget(expected.remove(index)?.0),
            (call, _) => Job::Run(call.clone()),
        })
    }

    /// Waits a while for a call to be expected. Returns false if the thread is to end instead.
    fn wait_for_next_call(&self) -> bool {
        let state = lock(&self.state);
        let is_idle = |state: &mut State| state.expected.is_empty() && !state.is_closed;
        let waited = self.added.wait_timeout_while(state, IDLE_TIMEOUT, is_idle);
        let (mut state, _) = waited.unwrap_or_else(PoisonError::into_inner);
        state.has_thread = !state.expected.is_empty();
        state.has_thread
    }
}

fn serve(hub: &Hub) {
    IS_CALLER.set(true);
    let calls = &hub.calls;
    while calls.wait_for_next_call() {
        match hub.wait(None, || calls.next_job()) {
            Ok(Some(Job::Run(Call { function, word }))) => {
                let _running = lock(&calls.running);
                // The command may have been abandoned, and its owner told, since the first look.
                if word.replace(CALL_ASKED, CALL_TAKEN) && !hub.port.is_lost() {
                    // The panic has been reported, and the commands behind it must not hang.
                    let _ = catch_unwind(AssertUnwindSafe(&*function));
                }
                // If it has been abandoned since, this run must not answer a later replay.
                word.replace(CALL_TAKEN, CALL_ANSWERED);
                hub.announce();
            }
            Ok(Some(Job::Forget(call))) => drop(call),
            Ok(None) => {}
            Err(_) if hub.port.is_lost() => {
                let expected = std::mem::take(&mut lock(&calls.state).expected);
                drop(expected);
            }
            Err(_) => std::thread::sleep(Duration::from_millis(1)),
        }
    }
}
