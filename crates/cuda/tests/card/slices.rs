//! Cutting a card, and what slices keep from each other.

use std::collections::BTreeSet;

use microtome::{Device, DeviceOptions};
use microtome_compiler::Budget;
use microtome_cuda::{Card, Precision};

use crate::bench::{Bench, evaluate, random_rows};
use crate::{Gpu, SMALL_ARENA, zoo};

pub fn graphs_stay_on_the_sms_of_their_slice(gpu: &Gpu) {
    let card = gpu.slice.card();
    let (group, free) = (card.group_sms(), card.free_groups());
    let cut = |groups: usize| gpu.card.slice(groups * group, SMALL_ARENA).unwrap();

    // The last is cut from groups that are not neighbours.
    let [first, second, third] = [1, 3, 2].map(cut);
    drop(first);
    let slices = [gpu.slice.clone(), second, third, cut(free - 5)];
    assert!(gpu.card.slice(group, SMALL_ARENA).is_err());

    let mut seen = BTreeSet::new();
    for slice in slices {
        let ids = slice.sm_ids().unwrap();
        print!("[{} SMs: {ids:?}] ", slice.sm_count());
        assert_eq!(ids.len(), slice.sm_count());
        assert!(ids.into_iter().all(|id| seen.insert(id)));
    }
}

pub fn every_slice_of_a_full_card_answers_at_once(gpu: &Gpu) {
    let cut = |_| gpu.card.slice(gpu.card.group_sms(), SMALL_ARENA).unwrap();
    let slices: Vec<_> = (0..gpu.card.free_groups()).map(cut).collect();

    std::thread::scope(|scope| {
        for (slice, name) in slices
            .iter()
            .zip(["tiny_mlp", "wide_mlp", "residual_block"].iter().cycle())
        {
            scope.spawn(move || {
                let graph = zoo::graph(zoo::named(name));
                let rows = random_rows(&graph, 2);
                let expected = evaluate(&graph, &rows);
                let backend = slice.backend(Precision::F16);
                let mut bench = Bench::within(&*backend, SMALL_ARENA, Precision::F16, graph);
                for _ in 0..200 {
                    bench.check(&rows, &expected);
                }
            });
        }
    });
}

pub fn a_cleared_slice_keeps_nothing_of_its_tenant(gpu: &Gpu) {
    let slice = gpu.card.slice(gpu.card.group_sms(), SMALL_ARENA).unwrap();
    let graph = zoo::graph(zoo::named("wide_mlp"));
    let rows = random_rows(&graph, 5);
    let mut bench = Bench::within(
        &*slice.backend(Precision::F32),
        SMALL_ARENA,
        Precision::F32,
        graph,
    );
    bench.run(&rows);

    let budget = bench.budget.clone();
    drop(bench);
    assert_eq!(budget.used(), 0);
    assert!(
        slice
            .leftover_bytes()
            .unwrap()
            .iter()
            .all(|&bytes| bytes > 0)
    );

    slice.abandon();
    let slice = slice.recycle().unwrap().unwrap();
    assert_eq!(slice.leftover_bytes().unwrap(), [0, 0]);

    // It serves again, and is not handed on while that tenant has anything in it.
    let graph = zoo::graph(zoo::named("wide_mlp"));
    let expected = evaluate(&graph, &rows);
    let backend = slice.backend(Precision::F32);
    let mut bench = Bench::within(&*backend, SMALL_ARENA, Precision::F32, graph);
    bench.check(&rows, &expected);
    drop(backend);
    assert!(slice.recycle().unwrap().is_none());
}

pub fn staging_beyond_the_share_that_is_kept_ends_with_its_lane(gpu: &Gpu) {
    let slice = gpu.card.slice(gpu.card.group_sms(), SMALL_ARENA).unwrap();
    let (backend, graph) = (
        slice.backend(Precision::F32),
        zoo::graph(zoo::named("wide_mlp")),
    );
    let rows = random_rows(&graph, 5);
    let expected = evaluate(&graph, &rows);
    let mut bench = Bench::within(&*backend, SMALL_ARENA, Precision::F32, graph);
    let (used, kept) = (bench.budget.used(), slice.kept_bytes());

    // A quarter of a lane is staging. This one's fits neither in the first chunk nor beside it.
    let bytes = SMALL_ARENA - 3 * kept;
    let budget = Budget::new(SMALL_ARENA);
    bench.lane = backend.lane(bytes, &budget).unwrap();
    assert_eq!((slice.kept_bytes(), budget.used()), (kept, bytes));
    bench.check(&rows, &expected);
    assert!(bench.budget.used() < used);
}

pub fn nothing_is_prepared_in_an_abandoned_slice(gpu: &Gpu) {
    let slice = gpu.card.slice(gpu.card.group_sms(), SMALL_ARENA).unwrap();
    let mut program = (slice.backend(Precision::F32)).program(&Budget::new(SMALL_ARENA));
    let mut prepare = || program.prepare(zoo::graph(zoo::named("wide_mlp")));
    // With this one alive, the next has nothing to upload or to time.
    let _plan = prepare().unwrap();

    slice.abandon();
    let error = prepare().err().unwrap();
    assert!(error.to_string().contains("being reset"), "{error}");
}

pub fn the_library_opens_the_whole_card(gpu: &Gpu) {
    let device = Device::open(&DeviceOptions::cuda(0).memory(SMALL_ARENA as u64)).unwrap();
    device.selftest().unwrap();

    let whole = Card::open(0).unwrap().whole(SMALL_ARENA).unwrap();
    assert_eq!(whole.sm_ids().unwrap().len(), gpu.card.sm_count());

    let error = Device::open(&DeviceOptions::cuda(999)).err().unwrap();
    assert!(error.to_string().contains("there is no GPU 999"), "{error}");
}

/// They all need the slice's green context, which only one may have current.
pub fn threads_of_one_slice_load_and_run_side_by_side(gpu: &Gpu) {
    let slice = gpu
        .card
        .slice(gpu.card.group_sms(), 8 * SMALL_ARENA)
        .unwrap();
    let backend = slice.backend(Precision::F16);

    std::thread::scope(|scope| {
        for name in ["tiny_mlp", "wide_mlp", "residual_block", "eager_encoder"] {
            let backend = &*backend;
            scope.spawn(move || {
                let graph = || zoo::graph(zoo::named(name));
                let rows = random_rows(&graph(), 2);
                let expected = evaluate(&graph(), &rows);
                for _ in 0..3 {
                    let mut bench = Bench::within(backend, SMALL_ARENA, Precision::F16, graph());
                    for _ in 0..50 {
                        bench.check(&rows, &expected);
                    }
                }
            });
        }
    });
}
