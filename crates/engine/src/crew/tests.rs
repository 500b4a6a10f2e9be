use std::collections::HashSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Barrier, Mutex};

use super::*;
use crate::lock;

fn size() -> usize {
    super::size(usize::MAX)
}

/// Runs `work` in the seat `owner`, beside helpers that sleep unless they are woken.
fn with_helpers(seats: usize, owner: usize, work: impl FnOnce()) {
    let (crew, done) = (&Crew::new(seats), &AtomicBool::new(false));
    let assist = || {
        while !done.load(SeqCst) {
            if !help(|part| part()) {
                sleep();
            }
        }
    };
    thread::scope(|scope| {
        let helpers: Vec<_> = (0..seats)
            .filter(|&seat| seat != owner)
            .map(|seat| scope.spawn(move || crew.serve(seat, assist)))
            .collect();
        let result = catch_unwind(AssertUnwindSafe(|| crew.serve(owner, work)));
        done.store(true, SeqCst);
        helpers.iter().for_each(|helper| helper.thread().unpark());
        result.unwrap();
    });
}

/// Launches of many sizes, each of which must run every part once, on seats that nobody else has.
fn check_launches(max_seats: usize) {
    let in_use: Vec<_> = (0..max_seats).map(|_| Mutex::new(())).collect();
    for round in 0..1000 {
        let (parts, seats) = (round % 23, 1 + round % max_seats);
        let runs = Mutex::new(vec![0; parts]);
        split(parts, seats, &|part, seat| {
            let _seat = in_use[..seats][seat].try_lock().unwrap();
            lock(&runs)[part] += 1;
        });
        assert_eq!(*lock(&runs), vec![1; parts]);
    }
}

/// The threads that ran a launch of `threads` parts, none of which ends before all have begun.
fn run_together(threads: usize) -> HashSet<thread::ThreadId> {
    let (all, seen) = (Barrier::new(threads), Mutex::new(HashSet::new()));
    split(threads, threads, &|_, _| {
        lock(&seen).insert(thread::current().id());
        all.wait();
    });
    seen.into_inner().unwrap()
}

#[test]
fn every_part_runs_once_and_no_seat_is_used_twice_at_a_time() {
    for owner in [0, 3] {
        with_helpers(5, owner, || check_launches(5));
    }
}

#[test]
fn a_launch_wakes_every_thread_and_each_starts_at_its_own_share() {
    const THREADS: usize = 16;

    with_helpers(THREADS, 0, || {
        for _ in 0..20 {
            let (all, firsts) = (Barrier::new(THREADS), Mutex::new([None; THREADS]));
            split(3 * THREADS, THREADS, &|part, seat| {
                if *lock(&firsts)[seat].get_or_insert(part) == part {
                    all.wait();
                }
            });
            assert_eq!(*lock(&firsts), std::array::from_fn(|seat| Some(3 * seat)));
        }
    });
}

#[test]
fn a_panic_in_any_part_reaches_the_owner_and_the_crew_goes_on() {
    with_helpers(2, 0, || {
        for panicking in 0..2 {
            let both = Barrier::new(2);
            let task = |_, seat| {
                both.wait();
                assert_ne!(seat, panicking);
            };
            assert!(catch_unwind(|| split(2, 2, &task)).is_err());
            assert_eq!(run_together(2).len(), 2);
        }
    });
}

#[test]
fn a_thread_outside_the_crew_works_alone() {
    let caller = thread::current().id();
    assert_eq!(size(), 1);
    split(5, 4, &|_, seat| {
        assert_eq!((thread::current().id(), seat), (caller, 0));
    });
}

#[test]
fn devices_that_ask_for_the_same_pool_get_the_same_threads() {
    let (first, second) = (Pool::shared(&[0], 3), Pool::shared(&[0], 3));
    let threads = first.visit(|| run_together(3));

    assert_eq!(threads.len(), 3);
    assert_eq!(second.visit(|| run_together(3)), threads);
    assert_eq!(size(), 1);
}

#[test]
fn each_further_caller_of_a_pool_takes_the_place_of_a_helper() {
    let pool = Pool::shared(&[0], 4);
    let beside = || thread::scope(|scope| scope.spawn(|| pool.visit(size)).join().unwrap());

    assert_eq!(pool.visit(|| [size(), beside(), size()]), [4, 3, 4]);
}

#[test]
fn callers_that_share_a_pool_each_get_all_their_parts_run() {
    let pool = Pool::shared(&[0], 6);
    thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| pool.visit(|| check_launches(6)));
        }
    });
}

#[test]
fn a_shared_copy_moves_every_byte() {
    for length in [0, 100, 256 << 10, 1_000_003] {
        let source = Vec::from_iter((0..=250_u8).cycle().take(length));
        let mut target = vec![255; length];
        with_helpers(3, 0, || copy(&source, &mut target));
        assert!(target == source);
    }
}
