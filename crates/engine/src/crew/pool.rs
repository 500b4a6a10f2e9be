//! Helper threads for the callers of inline queue pairs.
//!
//! The devices of a process that ask for the same cores and threads share one pool, so a thousand
//! sessions have no more threads than one. A crew's threads start at its first large launch, and
//! end with the pool's last device.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::thread::JoinHandle;

use microtome_os::topology;
use microtome_os::wait::Backoff;

use super::{Crew, MEMBER, Member, expects_launch, help, sleep};
use crate::floating_point::DefaultMode;

pub(crate) struct Pool {
    key: Key,
    /// As many as the cores have room for. Seat 0 of each is for whichever caller has a launch.
    crews: Box<[PooledCrew]>,
    is_closing: Arc<AtomicBool>,
}

#[derive(Clone, PartialEq)]
struct Key {
    /// A child of `fork` inherits its parent's pools, but not their threads.
    process: u32,
    cores: Vec<usize>,
    seats: usize,
}

struct PooledCrew {
    crew: Arc<Crew>,
    helpers: OnceLock<Vec<JoinHandle<()>>>,
}

impl Pool {
    /// The pool that runs each launch on up to `seats` of these cores, the caller's among them.
    pub(crate) fn shared(cores: &[usize], seats: usize) -> Arc<Self> {
        static POOLS: Mutex<Vec<(Key, Weak<Pool>)>> = Mutex::new(Vec::new());

        let key = Key {
            process: std::process::id(),
            cores: cores.to_vec(),
            seats,
        };
        let new = Arc::new(Self::new(key.clone()));
        // A thread that did not survive a fork may hold the lock, so the wait for it is bounded.
        let mut backoff = Backoff::default();
        let mut pools = loop {
            match POOLS.try_lock() {
                Ok(pools) => break pools,
                Err(_) if backoff.pause() => return new,
                Err(_) => {}
            }
        };

        pools.retain(|(_, pool)| pool.strong_count() > 0);
        let mut matching = pools.iter().filter(|(other, _)| *other == key);
        matching
            .find_map(|(_, pool)| pool.upgrade())
            .unwrap_or_else(|| {
                pools.push((key, Arc::downgrade(&new)));
                new
            })
    }

    fn new(key: Key) -> Self {
        let crew = |_| PooledCrew {
            crew: Arc::new(Crew::new(key.seats)),
            helpers: OnceLock::new(),
        };
        let count = topology::parallelism(&key.cores) / key.seats;
        Self {
            crews: (0..count.max(1)).map(crew).collect(),
            is_closing: Arc::default(),
            key,
        }
    }

    /// Runs `work` on this thread, which may share its launches with the pool meanwhile.
    #[inline]
    pub(crate) fn visit<R>(&self, work: impl FnOnce() -> R) -> R {
        struct Leave<'a>(&'a Member);

        impl Drop for Leave<'_> {
            #[inline]
            fn drop(&mut self) {
                self.0.leave();
            }
        }

        MEMBER.with(|member| {
            let _leave = Leave(member);
            member.pool.set(Some(self.into()));
            work()
        })
    }

    /// The first of the crews with the fewest callers. Its threads start if they have not yet.
    pub(super) fn least_busy_crew(&self) -> &Crew {
        let callers = |pooled: &&PooledCrew| pooled.crew.runs.0.load(Relaxed);
        let pooled = (self.crews.iter().min_by_key(callers)).expect("a pool has a crew");
        pooled.helpers.get_or_init(|| {
            // The caller takes the share of a thread that the system refuses.
            let start = |seat| self.start_helper(pooled.crew.clone(), seat).ok();
            (1..self.key.seats).map_while(start).collect()
        });
        &pooled.crew
    }

    fn start_helper(&self, crew: Arc<Crew>, seat: usize) -> std::io::Result<JoinHandle<()>> {
        let (cores, is_closing) = (self.key.cores.clone(), self.is_closing.clone());
        microtome_os::thread::spawn("microtome-pool", move || {
            topology::move_to(&cores);
            let _mode = DefaultMode::enter();
            crew.serve(seat, || {
                let mut backoff = Backoff::default();
                while !is_closing.load(Acquire) {
                    if help(|part| part()) {
                        backoff.reset();
                    } else if expects_launch() {
                        backoff.pause_awake();
                    } else {
                        sleep();
                    }
                }
            });
        })
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.is_closing.store(true, Release);
        let helpers = self.crews.iter_mut().filter_map(|it| it.helpers.take());
        for helper in helpers.flatten() {
            helper.thread().unpark();
            // A helper catches the panics of its parts, and does nothing else that could panic.
            let _ = helper.join();
        }
    }
}
