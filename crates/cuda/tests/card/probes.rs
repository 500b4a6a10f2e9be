//! Measuring the layers of a batch.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use microtome_convert::ElementType;
use microtome_cuda::{Card, Precision, Slice};
use microtome_engine::probe::{CardCounter, CardCounter::*, Observer, Probe};

use crate::bench::{Bench, random_rows};
use crate::{ARENA_BYTES, Gpu, zoo};

const SIDE: usize = 1024;

#[derive(Default)]
struct Seen {
    times: Vec<(usize, u64, u64)>,
    values: Vec<(usize, Vec<u8>)>,
    counts: Vec<(usize, CardCounter, f64)>,
    /// Set by the first values.
    has_values: Arc<AtomicBool>,
}

impl Observer for Seen {
    fn time(&mut self, layer: usize, start_ns: u64, duration_ns: u64) {
        self.times.push((layer, start_ns, duration_ns));
    }

    fn values(&mut self, layer: usize, _: ElementType, bytes: &[u8]) {
        self.values.push((layer, bytes.to_vec()));
        self.has_values.store(true, Ordering::Relaxed);
    }

    fn count(&mut self, layer: usize, counter: CardCounter, value: f64) {
        self.counts.push((layer, counter, value));
    }
}

/// Runs a model plainly and then under `probe`, which must not change its answer.
fn probed(
    slice: &Arc<Slice>,
    precision: Precision,
    recipe: zoo::Recipe,
    probe: Probe,
) -> (Bench, Seen) {
    let graph = zoo::graph(recipe);
    let (rows, other_rows) = (random_rows(&graph, 1), random_rows(&graph, 2));
    let (mut bench, mut seen) = (Bench::new(slice, precision, graph), Seen::default());
    let plain = bench.run(&rows).remove(0).unwrap().remove(0);
    bench.run(&other_rows);

    bench.fill(&rows);
    bench
        .lane
        .submit_probed(&*bench.plan, 1, &AtomicBool::new(false), probe, &mut seen);
    bench.wait();
    assert!(bench.lane.output(&*bench.plan, 0).starts_with(&plain));
    (bench, seen)
}

/// A large product, and then a function of each of its elements.
fn product_and_tanh(net: &mut zoo::Network) -> (String, ElementType) {
    let x = net.input(&[4 * SIDE, SIDE]);
    let product = net.dense(&x, SIDE, SIDE);
    (net.apply("Tanh", &product), ElementType::F32)
}

fn position(bench: &Bench, operator: &str) -> usize {
    let mut layers = bench.plan.layers().iter();
    layers
        .position(|layer| layer.origins.iter().any(|it| it.operator == operator))
        .unwrap()
}

pub fn every_layer_is_timed_and_they_follow_each_other(gpu: &Gpu) {
    let (bench, seen) = probed(&gpu.slice, Precision::F32, product_and_tanh, Probe::Time);

    assert_eq!(seen.times.len(), bench.plan.layers().len());
    assert!(seen.times.windows(2).all(|it| it[0].1 + it[0].2 == it[1].1));
    // No card does a float32 multiply-add on more than 128 lanes of an SM, or above 4 GHz.
    let least_ns = 4 * SIDE.pow(3) / (gpu.slice.sm_count() * 128 * 4);
    assert!(
        seen.times[position(&bench, "Tanh") - 1].2 >= least_ns as u64,
        "{:?}",
        seen.times
    );
}

pub fn the_last_layers_values_are_the_models_output(gpu: &Gpu) {
    let recipe = zoo::named("wide_mlp");
    let (mut bench, seen) = probed(&gpu.slice, Precision::Tf32, recipe, Probe::Values);

    let sizes = Vec::from_iter(
        seen.values
            .iter()
            .map(|(layer, bytes)| (*layer, bytes.len() / 4)),
    );
    // A hidden layer is two launches, and only the second, its ReLU, writes a value of the model.
    assert_eq!(sizes, [(1, 512), (3, 130), (4, 16)]);
    bench.check(
        &random_rows(&zoo::graph(recipe), 1),
        &[Ok(vec![seen.values[2].1.clone()])],
    );
}

pub fn values_are_not_read_once_the_batch_is_cancelled(gpu: &Gpu) {
    let graph = zoo::graph(zoo::named("wide_mlp"));
    let rows = random_rows(&graph, 1);
    let (mut bench, mut seen) = (
        Bench::new(&gpu.slice, Precision::Tf32, graph),
        Seen::default(),
    );
    let cancelled = seen.has_values.clone();

    bench.fill(&rows);
    (bench.lane).submit_probed(&*bench.plan, 1, &cancelled, Probe::Values, &mut seen);
    bench.wait();
    assert_eq!(seen.values.len(), 1);
}

pub fn counters_tell_a_product_from_a_function_and_only_on_a_whole_card(gpu: &Gpu) {
    let all = [
        SmActive,
        TensorActive,
        Occupancy,
        DramRead,
        DramWritten,
        L2Traffic,
    ];
    let refusal = gpu
        .slice
        .backend(Precision::F16)
        .counter_passes(&all)
        .unwrap_err();
    assert!(refusal.contains("span the card"), "{refusal}");

    let whole = Card::open(0).unwrap().whole(ARENA_BYTES).unwrap();
    assert_eq!(whole.backend(Precision::F16).counter_passes(&all), Ok(1));
    // At `f16` the function would be a part of the product's launch.
    let (bench, seen) = probed(
        &whole,
        Precision::Tf32,
        product_and_tanh,
        Probe::Counters(&all),
    );
    print!("{:?} ", seen.counts);
    assert_eq!(seen.counts.len(), all.len() * bench.plan.layers().len());

    let read = |layer, counter| {
        seen.counts
            .iter()
            .find(|it| (it.0, it.1) == (layer, counter))
            .unwrap()
            .2
    };
    let tanh = position(&bench, "Tanh");
    // The compiler moves some constants through the tensor pipe, so that is never quite idle.
    assert!(read(tanh - 1, TensorActive) > 10.0 * read(tanh, TensorActive));
    assert!((80.0..=100.0).contains(&read(tanh, SmActive)));
    assert!(read(tanh, L2Traffic) >= bench.plan.layers()[tanh].row_bytes as f64);
}
