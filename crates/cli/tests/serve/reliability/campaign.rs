//! Every kind of fault, in an order and at moments that a seed chooses, beside a checked neighbour.

use std::iter::repeat_n;
use std::time::Instant;

use super::overwork::{Route, run_for_minutes};
use super::stage::{Record, Stage};
use super::{device, floods, guest, hostile, kills, overwork, recuts, seed, setting};

type Fault = (&'static str, fn(&mut Stage));

/// Each with how often it comes in one round.
const KILLS: [(Fault, usize); 4] = [
    (("a tenant is killed", kills::kill_tenant), 20),
    (("a worker is killed", kills::kill_worker), 13),
    (
        ("a starting worker is killed", kills::kill_starting_worker),
        1,
    ),
    (("the daemon is killed", kills::kill_daemon), 6),
];

/// Each comes once in a round.
const OTHERS: [Fault; 22] = [
    ("a neighbour is recut", recuts::recut_neighbour),
    ("a tenant is killed in a recut", recuts::kill_tenant),
    ("a tenant is stopped in a recut", recuts::stop_tenant),
    ("a VF is reset in a recut", recuts::reset_tenant),
    ("a worker is killed in a recut", recuts::kill_worker),
    ("a tenant is stopped", kills::stop_tenant),
    ("a stopped tenant is reset", kills::stop_tenant_and_reset),
    ("ops change in flight", hostile::change_ops_in_flight),
    (
        "rings are full of garbage",
        hostile::fill_rings_with_garbage,
    ),
    ("data is unmapped", hostile::unmap_data_in_flight),
    ("rings are unmapped", hostile::unmap_rings_in_flight),
    ("memory shrinks", hostile::shrink_memory_in_flight),
    ("a tenant never dequeues", hostile::never_dequeue),
    ("a tenant never reads", hostile::never_read_replies),
    ("a busy VF is flooded", floods::flood_neighbours_socket),
    ("a free VF is flooded", floods::flood_free_vf),
    ("the admin socket is flooded", floods::flood_admin_socket),
    ("the metrics port is flooded", floods::flood_metrics_port),
    ("an op takes minutes", |it| {
        run_for_minutes(it, Route::QueuePair)
    }),
    ("a list takes minutes", |it| {
        run_for_minutes(it, Route::List)
    }),
    ("a graph takes minutes", |it| {
        run_for_minutes(it, Route::Graph)
    }),
    ("a model is of terabytes", overwork::expand_to_terabytes),
];

#[test]
fn no_fault_loses_an_op_or_harms_the_neighbour() {
    guest::play_if_asked();
    let kills = KILLS.map(|(fault, count)| repeat_n(fault, count));
    let kills = Vec::from_iter(kills.into_iter().flatten());
    let rounds = setting("KILLS", 2 * kills.len()).div_ceil(kills.len());

    let (mut stage, start) = (Stage::new(seed()), Instant::now());
    for round in 1..=rounds {
        let mut faults = [&kills[..], &OTHERS].concat();
        stage.random.shuffle(&mut faults);
        for (name, fault) in faults {
            eprintln!(
                "seed {}, round {round}, {:.2?}: {name}",
                seed(),
                start.elapsed()
            );
            fault(&mut stage);
            stage.assert_recovered();
        }
    }

    let (kills, others) = (rounds * kills.len(), rounds * OTHERS.len());
    let (device, seed, time) = (device(), seed(), start.elapsed());
    println!("\n{device}, seed {seed}: {kills} kills and {others} other faults in {time:.0?}");
    report(stage.finish());
}

pub fn report(record: Record) {
    for (whose, tally) in [
        ("neighbours", record.neighbours),
        ("victims", record.victims),
    ] {
        let (answered, lost) = (tally.answered, tally.lost);
        println!("{whose}: {answered} right answers, {lost} ops that were told of a loss");
    }
    for (what, mut times) in record.times {
        times.sort();
        let (count, median, worst) = (times.len(), times[times.len() / 2], times[times.len() - 1]);
        println!("{what}: {count} times, median {median:.1?}, worst {worst:.1?}");
    }
}
