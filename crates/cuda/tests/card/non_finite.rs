//! NaN and infinity, which no kernel may turn into a plausible number.

use microtome_convert::ElementType::F32;
use microtome_cuda::Precision;
use zerocopy::{FromBytes, IntoBytes};

use crate::bench::{Bench, evaluate, random_rows};
use crate::{Gpu, zoo};

/// Between them they reach every kernel that compares floats, and both libraries' ReLU.
pub const MODELS: [&str; 15] = [
    "tiny_mlp",
    "wide_mlp",
    "classifier",
    "image_classifier",
    "residual_block",
    "volume",
    "eager_encoder",
    "guarded_encoder",
    "cross_attention",
    "lstm",
    "tree",
    "doubles",
    "large_layers",
    "pools",
    "softmaxes_and_norms",
];

pub fn one_nan_spreads_as_in_the_evaluator_and_only_in_its_row(
    gpu: &Gpu,
    name: &str,
    precision: Precision,
) {
    let graph = zoo::graph(zoo::named(name));
    let mut rows = random_rows(&graph, 12);
    // All ones is NaN in every float type.
    rows[1][0][..graph.input_types()[0].element_type.size()].fill(0xff);
    let expected = evaluate(&graph, &rows);

    let mut bench = Bench::new(&gpu.slice, precision, graph);
    bench.check(&rows[1..2], &expected[1..]);
    bench.check(&rows, &expected);
}

pub fn a_max_pool_keeps_nan_and_infinity(gpu: &Gpu) {
    const NAN: f32 = f32::NAN;
    const INF: f32 = f32::INFINITY;
    let graph = zoo::graph(|net| {
        let x = net.input(&[1, 1, 10]);
        let window = ["kernel_shape", "strides"].map(|name| (name, [2_i64].into()));
        (net.node("MaxPool", &[&x], &window), F32)
    });
    let input = [NAN, NAN, NAN, 1.0, 1.0, NAN, -INF, -INF, INF, 1.0];

    let mut bench = Bench::new(&gpu.slice, Precision::F32, graph);
    let outputs = bench
        .run(&[vec![input.as_bytes().to_vec()]])
        .remove(0)
        .unwrap();
    let maxima = <[f32; 5]>::read_from_bytes(&outputs[0]).unwrap();
    assert_eq!(format!("{maxima:?}"), "[NaN, NaN, NaN, -inf, inf]");
}

/// The model replaces the query's NaN weights by zeros, and zero times NaN is still NaN.
pub fn guarded_attention_hides_a_nan_query_but_no_nan_value(gpu: &Gpu) {
    let graph = zoo::graph(|net| {
        let [queries, keys, values] = [9, 70, 70].map(|tokens| net.input(&[1, 2, tokens, 32]));
        let keys = net.transpose(&keys, [0, 1, 3, 2]);
        let scores = net.node("MatMul", &[&queries, &keys], &[]);
        let weights = net.apply("Softmax", &scores);
        let (is_nan, zero) = (net.apply("IsNaN", &weights), net.constant(&[], &[0.0_f32]));
        let weights = net.node("Where", &[&is_nan, &zero, &weights], &[]);
        (net.node("MatMul", &[&weights, &values], &[]), F32)
    });
    let mut rows = random_rows(&graph, 2);
    for (row, input) in [(0, 0), (1, 0), (1, 2)] {
        rows[row][input][..4].fill(0xff);
    }
    let expected = evaluate(&graph, &rows);

    let mut bench = Bench::new(&gpu.slice, Precision::F16, graph);
    assert!(bench.plan.kernels().concat().contains("attention"));
    bench.check(&rows, &expected);
}
