//! A thread that runs on borrowed cores, and the slot through which its VF steers it.

use std::cell::RefCell;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, mpsc};
use std::thread::{self, Thread};
use std::time::Duration;

use microtome_os::scheduling::ThreadId;
use microtome_os::wait::Backoff;

use super::{Neighbourhood, now};
use crate::backend::Lane;
use crate::counters::{Activity, Counters, Meter};
use crate::crew::{self, Crew};
use crate::data::{Queue, Runner};
use crate::floating_point::DefaultMode;
use crate::lock;
use crate::quiescence::Quiescence;

/// How often a thread that was stopped in a batch looks whether the owner has left again.
const OWNER_POLL: Duration = Duration::from_millis(1);
/// It then goes on where it is, since the thread that would bring it home may wait for a lock of its.
const MAX_OWNER_POLLS: usize = 100;

/// What the borrowing threads of a VF have in common.
#[derive(Default)]
pub(super) struct Shared {
    pub is_closing: AtomicBool,
    generation: AtomicU64,
    neighbourhood: Mutex<Arc<Neighbourhood>>,
}

impl Shared {
    pub(super) fn publish(&self, neighbourhood: Arc<Neighbourhood>) {
        *lock(&self.neighbourhood) = neighbourhood;
        self.generation.fetch_add(1, Release);
    }
}

/// Where a borrowing thread may run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Place {
    Nowhere,
    /// On a core of its own VF, and only to finish what it has begun.
    Home,
    /// On this processor, while its owner has no work.
    On(usize),
}

const NOWHERE: usize = usize::MAX;
const HOME: usize = usize::MAX - 1;

/// A queue, and working memory to serve it with.
pub(super) struct Loan {
    pub queue: Queue,
    pub lane: Option<Box<dyn Lane>>,
}

/// Whose turn it is at [`Slot::loan`]. Neither side waits for the other there.
#[repr(u8)]
enum Turn {
    Vacant,
    Reserved,
    Lent,
    /// The lender wants it back after the batch in hand.
    Recalled,
    Returned,
}

#[repr(align(128))]
pub(super) struct Slot {
    pub id: ThreadId,
    /// Quiescent except while the thread has a queue.
    pub quiescence: Arc<Quiescence>,
    thread: Thread,
    place: AtomicUsize,
    /// Set while the thread may hold a part of a launch.
    is_helping: AtomicBool,
    turn: AtomicU8,
    loan: Mutex<Option<Loan>>,
    /// Who has brought it home, or lent it a queue.
    waiter: Mutex<Option<Thread>>,
    /// A recent time, and how long the thread had run by then. Only the VF's own threads lock it.
    progress: Mutex<(u64, u64)>,
}

impl Slot {
    pub(super) fn place(&self) -> Place {
        match self.place.load(Acquire) {
            NOWHERE => Place::Nowhere,
            HOME => Place::Home,
            processor => Place::On(processor),
        }
    }

    pub(super) fn wake(&self) {
        self.thread.unpark();
    }

    pub(super) fn grant(&self, processor: usize) {
        self.id.demote();
        self.id.move_to(processor);
        self.place.store(processor, Release);
        self.wake();
    }

    pub(super) fn revoke(&self) {
        if let Place::On(_) = self.place() {
            self.place.store(NOWHERE, Release);
        }
    }

    pub(super) fn bring_home(&self) {
        self.set_waiter();
        self.id.move_to(rustix::thread::sched_getcpu());
        // Where this is not allowed, the thread still gets the core when the caller sleeps.
        self.id.promote();
        self.place.store(HOME, Release);
        self.wake();
    }

    fn set_waiter(&self) {
        // If the thread was stopped with this lock, the caller's naps end by themselves.
        if let Ok(mut waiter) = self.waiter.try_lock() {
            *waiter = Some(thread::current());
        }
    }

    fn wake_waiter(&self) {
        let waiter = self.waiter.try_lock().ok().and_then(|it| it.clone());
        waiter.iter().for_each(Thread::unpark);
    }

    pub(super) fn is_helping(&self) -> bool {
        self.is_helping.load(Relaxed)
    }

    /// Whether the thread has hardly run for `patience`. Ask again and again: a call measures from
    /// an earlier one, if that was made since `since`.
    pub(super) fn has_stalled(&self, since: u64, patience: u64) -> bool {
        let mut progress = lock(&self.progress);
        let ((then, had_run), now) = (*progress, now());
        if then >= since && now < then + patience {
            return false;
        }
        *progress = (now, self.id.cpu_time());
        then >= since && progress.1.saturating_sub(had_run) < (now - then) / 4
    }

    fn is_turn(&self, turn: Turn) -> bool {
        self.turn.load(Acquire) == turn as u8
    }

    fn pass_turn(&self, from: Turn, to: Turn) -> bool {
        (self
            .turn
            .compare_exchange(from as u8, to as u8, Acquire, Relaxed))
        .is_ok()
    }

    pub(super) fn has_loan(&self) -> bool {
        !self.is_turn(Turn::Vacant)
    }

    /// Returns whether the caller may now [lend](Self::lend) it a queue, as it then must.
    pub(super) fn reserve(&self) -> bool {
        self.pass_turn(Turn::Vacant, Turn::Reserved)
    }

    pub(super) fn lend(&self, loan: Loan) {
        self.set_waiter();
        *lock(&self.loan) = Some(loan);
        self.turn.store(Turn::Lent as u8, Release);
        self.wake();
    }

    pub(super) fn recall(&self) {
        // This orders the loan before the turn too, for a thread that has yet to see it.
        let (from, to) = (Turn::Lent as u8, Turn::Recalled as u8);
        let _ = self.turn.compare_exchange(from, to, Release, Relaxed);
    }

    pub(super) fn has_returned(&self) -> bool {
        self.is_turn(Turn::Returned)
    }

    /// Ends a loan that has returned. A panic leaves nothing of it.
    pub(super) fn take_back(&self) -> Option<Loan> {
        let loan = lock(&self.loan).take();
        self.turn.store(Turn::Vacant as u8, Release);
        loan
    }
}

/// A borrowing thread's own state.
struct Guest {
    slot: Arc<Slot>,
    shared: Arc<Shared>,
    generation: u64,
    neighbourhood: Arc<Neighbourhood>,
}

thread_local! {
    static GUEST: RefCell<Option<Guest>> = const { RefCell::new(None) };
}

/// Whether this thread is on a borrowed core whose owner has no work.
fn has_core() -> bool {
    GUEST.with_borrow_mut(|guest| {
        let Some(guest) = guest else { return false };
        let generation = guest.shared.generation.load(Acquire);
        if guest.generation != generation {
            guest.neighbourhood = lock(&guest.shared.neighbourhood).clone();
            guest.generation = generation;
        }
        matches!(guest.slot.place(), Place::On(it) if guest.neighbourhood.is_free(it, now()))
    })
}

/// Returns whether this is a borrowing thread, which first sleeps until it has a core to go on with.
pub(super) fn pause_if_borrowing() -> bool {
    let place = || GUEST.with_borrow(|guest| guest.as_ref().map(|it| it.slot.place()));
    for _ in 0..MAX_OWNER_POLLS {
        if place().is_none_or(|place| place == Place::Home) || has_core() {
            break;
        }
        thread::park_timeout(OWNER_POLL);
    }
    place().is_some()
}

/// Starts the thread that sits `index` seats after the members of `crew`.
pub(super) fn start(
    index: usize,
    crew: Arc<Crew>,
    counters: Arc<Counters>,
    shared: Arc<Shared>,
) -> io::Result<Arc<Slot>> {
    let (sender, started) = mpsc::channel();
    microtome_os::thread::spawn(super::THREAD_NAME, move || {
        let slot = Arc::new(Slot {
            id: ThreadId::current(),
            quiescence: Arc::default(),
            thread: thread::current(),
            place: AtomicUsize::new(NOWHERE),
            is_helping: AtomicBool::new(false),
            turn: AtomicU8::new(Turn::Vacant as u8),
            loan: Mutex::default(),
            waiter: Mutex::default(),
            progress: Mutex::default(),
        });
        GUEST.set(Some(Guest {
            slot: slot.clone(),
            shared: shared.clone(),
            generation: 0,
            neighbourhood: Arc::default(),
        }));
        let (_mode, _) = (DefaultMode::enter(), sender.send(slot.clone()));

        while !shared.is_closing.load(Acquire) {
            let members = crew.members();
            let stays = || crew.members() == members && !shared.is_closing.load(Acquire);
            let meter = || Meter::borrowed(counters.clone(), members + index);
            if (crew.try_serve(members + index, || serve(&slot, meter, stays))).is_none() {
                slot.turn_down_loan();
                let _period = slot.quiescence.enter();
                thread::park();
            }
        }
    })?;
    started.recv().map_err(io::Error::other)
}

impl Slot {
    fn is_offered_loan(&self) -> bool {
        let turn = self.turn.load(Acquire);
        turn == Turn::Lent as u8 || turn == Turn::Recalled as u8
    }

    fn turn_down_loan(&self) {
        if self.is_offered_loan() {
            self.give_back();
        }
    }

    fn give_back(&self) {
        self.turn.store(Turn::Returned as u8, Release);
        self.wake_waiter();
    }
}

fn serve(slot: &Slot, meter: impl Fn() -> Meter, stays: impl Fn() -> bool) {
    while stays() {
        let period = slot.quiescence.enter();
        help(slot, meter(), || stays() && !slot.is_offered_loan());
        drop(period);

        if slot.is_offered_loan() {
            let loan = lock(&slot.loan).take();
            // A runner that is unwound tells the queue's driver.
            let serve = || loan.map(|loan| serve_queue(slot, loan, meter(), &stays));
            let loan = catch_unwind(AssertUnwindSafe(serve)).unwrap_or(None);
            *lock(&slot.loan) = loan;
            slot.give_back();
        }
    }
}

/// Takes parts of the VF's launches for as long as `goes_on`.
fn help(slot: &Slot, mut meter: Meter, goes_on: impl Fn() -> bool) {
    let mut backoff = Backoff::default();
    while goes_on() {
        if !has_core() {
            if slot.place() == Place::Home {
                slot.wake_waiter();
            }
            // The owner may have gone back to sleep before any review, which then grants nothing anew.
            match slot.place() {
                Place::On(_) => crew::skip_and_sleep(),
                _ => thread::park(),
            }
            continue;
        }

        slot.is_helping.store(true, Relaxed);
        let has_helped = crew::help(|part| {
            meter.switch(Some(Activity::Compute));
            part();
            meter.switch(None);
        });
        slot.is_helping.store(false, Release);

        if has_helped {
            backoff.reset();
        } else if crew::expects_launch() {
            backoff.pause_awake();
        } else {
            crew::sleep();
        }
    }
}

/// Serves a queue until it is idle, it is recalled or the core is lost.
fn serve_queue(slot: &Slot, loan: Loan, meter: Meter, stays: impl Fn() -> bool) -> Loan {
    let mut runner = Runner::with_quiescence(meter, slot.quiescence.clone());
    runner.replace_lanes(Vec::from_iter(loan.lane), None);
    runner.add(loan.queue);

    let mut backoff = Backoff::default();
    while slot.is_turn(Turn::Lent) && stays() && has_core() {
        if runner.step() {
            backoff.reset();
        } else if backoff.pause() {
            break;
        }
    }
    runner.drain();
    Loan {
        queue: runner.take_queue(0),
        lane: runner.replace_lanes(Vec::new(), None).pop(),
    }
}
