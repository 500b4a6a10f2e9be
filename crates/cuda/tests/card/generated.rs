//! The variants of generated kernels, of which the tuner shows only the quickest, and their cache.

use std::collections::BTreeSet;
use std::path::Path;

use microtome_cuda::testing::Overrides;
use microtome_cuda::{Precision, lower};

use crate::bench::{Bench, evaluate, random_rows};
use crate::{ARENA_BYTES, Gpu, zoo};

/// Between them they reach every form of a head that has variants.
pub const MODELS: [&str; 16] = [
    "convolutions",
    "deep_dense",
    "upsamplings",
    "matrices",
    "integer_convolutions",
    "integer_dense",
    "pools",
    "next_block",
    "mobile_block",
    "cross_attention",
    "guarded_encoder",
    "biased_attention",
    "deep_attention",
    "deepest_attention",
    "causal_attention",
    "windowed_attention",
];

pub fn every_variant_agrees_with_the_evaluator(gpu: &Gpu, name: &str) {
    let graph = || zoo::graph(zoo::named(name));
    let rows = random_rows(&graph(), 3);
    let expected = evaluate(&graph(), &rows);
    let launches = lower(&graph(), Precision::F16).unwrap().launches;
    let counts = launches
        .iter()
        .map(|it| it.all_variants(gpu.card.capability()).len());
    let count = counts.max().unwrap();

    // A slice of its own, so that a failure leaves no other test with a forced variant.
    let slice = gpu.card.slice(2 * gpu.card.group_sms(), 256 << 20).unwrap();
    for number in 0..count {
        slice.force_variant(Some(number));
        let backend = slice.backend(Precision::F16);
        Bench::within(&*backend, 256 << 20, Precision::F16, graph()).check(&rows, &expected);
    }
}

/// The names of the files in `folder`, and when each was written.
fn files(folder: &Path) -> BTreeSet<(std::ffi::OsString, std::time::SystemTime)> {
    let entries = folder.read_dir().unwrap().map(Result::unwrap);
    entries
        .map(|it| (it.file_name(), it.metadata().unwrap().modified().unwrap()))
        .collect()
}

pub fn a_second_load_takes_everything_from_the_cache_and_gives_the_same_bits(_: &Gpu) {
    let folder = tempfile::tempdir().unwrap();
    let load = |precision| {
        let card = Overrides::from_env()
            .open_with_cache(0, folder.path())
            .unwrap();
        let slice = card.slice(card.group_sms(), ARENA_BYTES).unwrap();
        let graph = zoo::graph(zoo::named("large_layers"));
        let rows = random_rows(&graph, 16);
        let mut bench = Bench::new(&slice, precision, graph);
        (
            bench.plan.kernels(),
            bench.run(&rows[..1]),
            bench.run(&rows),
        )
    };

    for precision in [Precision::F32, Precision::F16] {
        let (first, written) = (load(precision), files(folder.path()));
        assert!(load(precision) == first);
        assert_eq!(files(folder.path()), written);
        assert!(!written.is_empty());
    }
}
