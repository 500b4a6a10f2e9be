//! Small models that between them reach every kernel, library and fusion.

#![allow(dead_code, reason = "each test program uses its own part")]

mod composites;
mod groups;
mod heads;
mod network;
pub mod serial;
pub mod skipping;

use microtome_compiler::{Budget, Graph, ImportOptions, Model};
use microtome_convert::ElementType::{self, Bool, F16, F32, F64, I32, I64, U64};
pub use network::Network;

/// Adds inputs and nodes, and returns the output and its type.
pub type Recipe = fn(&mut Network) -> (String, ElementType);

pub const ZOO: &[(&str, Recipe)] = &[
    ("tiny_mlp", |net| mlp(net, &[32, 64, 64, 8])),
    ("odd_mlp", |net| mlp(net, &[3, 301, 7, 1])),
    // Too large to be resident on Turing, and not on later cards.
    ("mid_mlp", |net| mlp(net, &[100, 128, 40])),
    ("wide_mlp", |net| mlp(net, &[257, 512, 130, 16])),
    ("classifier", classifier),
    ("residual_block", residual_block),
    ("grouped_convolutions", grouped_convolutions),
    ("volume", volume),
    ("transposed_convolution", transposed_convolution),
    ("eager_encoder", |net| encoder(net, [1, 70, 2, 32], false)),
    ("guarded_encoder", |net| encoder(net, [2, 130, 2, 64], true)),
    ("short_encoder", |net| encoder(net, [3, 5, 3, 32], true)),
    ("grouped_attention", grouped_attention),
    ("rms_norm", rms_norm),
    ("narrow_encoder", |net| encoder(net, [2, 40, 4, 12], false)),
    ("cross_attention", cross_attention),
    ("norm_with_outliers", norm_with_outliers),
    ("image_classifier", image_classifier),
    ("embedding", embedding),
    ("lstm", |net| recurrent(net, "LSTM", 4)),
    ("gru", |net| recurrent(net, "GRU", 3)),
    ("quantized", quantized),
    ("four_bit_weights", four_bit_weights),
    ("tree", tree),
    ("float64_forest", float64_forest),
    ("class_probabilities", class_probabilities),
    ("categories", categories),
    ("integers", integers),
    ("doubles", doubles),
    ("resizes", composites::resizes),
    ("grid_samples", composites::grid_samples),
    ("roi_aligns", composites::roi_aligns),
    ("rankings", composites::rankings),
    ("scans", composites::scans),
    ("transforms", composites::transforms),
    ("scatters", composites::scatters),
    ("rare_functions", composites::rare_functions),
    ("bits", composites::bits),
    ("mobile_block", groups::mobile_block),
    ("odd_depthwise", groups::odd_depthwise),
    ("next_block", groups::next_block),
    ("split_and_joined", groups::split_and_joined),
    ("many_pieces", groups::many_pieces),
    ("long_norms", groups::long_norms),
    ("crossed_axes", groups::crossed_axes),
    ("every_function", groups::every_function),
    ("convolutions", heads::convolutions),
    ("deep_dense", heads::deep_dense),
    ("large_layers", heads::large_layers),
    ("upsamplings", heads::upsamplings),
    ("matrices", heads::matrices),
    ("integer_convolutions", heads::integer_convolutions),
    ("integer_dense", heads::integer_dense),
    ("pools", heads::pools),
    ("softmaxes_and_norms", heads::softmaxes_and_norms),
    ("growing_concatenations", heads::growing_concatenations),
    ("reshaped_concatenations", heads::reshaped_concatenations),
    ("branches", heads::branches),
    ("biased_attention", |net| {
        heads::biased_attention(net, [40, 24], 150)
    }),
    ("deep_attention", |net| {
        heads::biased_attention(net, [128, 128], 72)
    }),
    ("deepest_attention", |net| {
        heads::biased_attention(net, [256, 160], 20)
    }),
    ("causal_attention", |net| {
        heads::causal_attention(net, -1, 0.0)
    }),
    ("windowed_attention", |net| {
        heads::causal_attention(net, 37, 3.0)
    }),
];

pub fn bind(file: &[u8], shapes: &[Vec<usize>]) -> Graph {
    let model = Model::import(file, ImportOptions::default(), &Budget::new(1 << 32));
    model.unwrap().bind(shapes).unwrap()
}

/// A model's file, and the shapes of its inputs.
pub fn file(
    recipe: impl FnOnce(&mut Network) -> (String, ElementType),
) -> (Vec<u8>, Vec<Vec<usize>>) {
    let mut network = Network::new();
    let (output, element_type) = recipe(&mut network);
    (network.finish(&output, element_type), network.shapes)
}

pub fn graph(recipe: impl FnOnce(&mut Network) -> (String, ElementType)) -> Graph {
    let (file, shapes) = file(recipe);
    bind(&file, &shapes)
}

pub fn named(name: &str) -> Recipe {
    ZOO.iter().find(|entry| entry.0 == name).unwrap().1
}

pub fn mlp(net: &mut Network, widths: &[usize]) -> (String, ElementType) {
    let x = net.input(&[1, widths[0]]);
    let mut x = net.dense(&x, widths[0], widths[1]);
    for pair in widths[1..].windows(2) {
        x = net.apply("Relu", &x);
        x = net.dense(&x, pair[0], pair[1]);
    }
    (x, F32)
}

fn cast(net: &mut Network, x: &str, to: ElementType) -> String {
    net.node("Cast", &[x], &[("to", i64::from(to.to_onnx()).into())])
}

fn classifier(net: &mut Network) -> (String, ElementType) {
    let (x, _) = mlp(net, &[20, 50]);
    let x = net.apply("Tanh", &x);
    let x = net.dense(&x, 50, 40);
    (net.apply("Softmax", &x), F32)
}

/// The start of a ResNet, its two kinds of shortcut, and its end.
fn residual_block(net: &mut Network) -> (String, ElementType) {
    let same = || [("pads", [1_i64; 4].into())];
    let halve = || ("strides", [2_i64; 2].into());

    let x = net.typed_input(F16, &[1, 3, 60, 52]);
    let x = cast(net, &x, F32);
    let x = net.convolution(&x, &[32, 3, 7, 7], &[halve(), ("pads", [3_i64; 4].into())]);
    let x = net.apply("Relu", &x);
    let x = net.node(
        "MaxPool",
        &[&x],
        &[("kernel_shape", [3_i64; 2].into()), halve()],
    );

    let y = net.convolution(&x, &[32, 32, 3, 3], &same());
    let y = net.node("Add", &[&y, &x], &[]);
    let x = net.apply("Relu", &y);

    let y = net.convolution(
        &x,
        &[96, 32, 3, 3],
        &[halve(), ("pads", [1_i64, 1, 0, 0].into())],
    );
    let y = net.convolution(&y, &[1024, 96, 1, 1], &[]);
    let shortcut = net.convolution(&x, &[1024, 32, 1, 1], &[halve()]);
    let y = net.node("Add", &[&y, &shortcut], &[]);
    let y = net.apply("Relu", &y);

    let y = net.apply("GlobalAveragePool", &y);
    let y = net.apply("Flatten", &y);
    (net.dense(&y, 1024, 100), F32)
}

fn image_classifier(net: &mut Network) -> (String, ElementType) {
    let x = net.input(&[1, 8, 34, 34]);
    let x = net.convolution(&x, &[16, 8, 3, 3], &[]);
    let x = net.apply("Relu", &x);
    let window = ["kernel_shape", "strides"].map(|name| (name, [4_i64; 2].into()));
    let x = net.node("MaxPool", &[&x], &window);
    let x = net.apply("Flatten", &x);
    let x = net.dense(&x, 16 * 8 * 8, 3);
    (net.apply("Softmax", &x), F32)
}

/// An RMS norm as exporters spell it, after a layer whose results have squares beyond `float16`.
fn norm_with_outliers(net: &mut Network) -> (String, ElementType) {
    let (x, _) = mlp(net, &[16, 64]);
    let x = net.with_scalar("Mul", &x, 2000.0);
    let squares = net.node("Mul", &[&x, &x], &[]);
    let mean = net.node("ReduceMean", &[&squares], &[("axes", [-1_i64].into())]);
    let mean = net.with_scalar("Add", &mean, 1e-5);
    let root = net.apply("Sqrt", &mean);
    (net.node("Div", &[&x, &root], &[]), F32)
}

fn grouped_convolutions(net: &mut Network) -> (String, ElementType) {
    let x = net.input(&[2, 48, 40, 41]);
    let y = net.convolution(&x, &[48, 1, 3, 3], &[("group", 48_i64.into())]);
    let y = net.apply("HardSwish", &y);
    let y = net.convolution(
        &y,
        &[30, 16, 3, 2],
        &[("group", 3_i64.into()), ("dilations", [2_i64, 3].into())],
    );
    let gate = net.apply("GlobalMaxPool", &y);
    let y = net.node("Mul", &[&y, &gate], &[]);
    let y = net.node("Concat", &[&y, &y], &[("axis", 1_i64.into())]);
    let window = [
        ("kernel_shape", [3_i64; 2].into()),
        ("pads", [1_i64; 4].into()),
        ("count_include_pad", 1_i64.into()),
    ];
    (net.node("AveragePool", &[&y], &window), F32)
}

fn volume(net: &mut Network) -> (String, ElementType) {
    let x = net.input(&[1, 2, 5, 6, 7]);
    let y = net.convolution(&x, &[3, 2, 2, 3, 3], &[("pads", [1_i64; 6].into())]);
    (
        net.node("MaxPool", &[&y], &[("kernel_shape", [2_i64; 3].into())]),
        F32,
    )
}

fn transposed_convolution(net: &mut Network) -> (String, ElementType) {
    let (x, weights) = (net.input(&[2, 6, 5, 4]), net.weights(&[6, 4, 3, 2], 6));
    let attributes = [
        ("group", 2_i64.into()),
        ("strides", [2_i64, 3].into()),
        ("pads", [1_i64, 0, 0, 1].into()),
    ];
    (net.node("ConvTranspose", &[&x, &weights], &attributes), F32)
}

/// One layer of BERT, as PyTorch exports its two ways of computing attention.
fn encoder(net: &mut Network, shape: [usize; 4], guarded: bool) -> (String, ElementType) {
    let [images, tokens, heads, depth] = shape;
    let (width, scale) = (heads * depth, (depth as f32).sqrt());
    let (x, mask) = (
        net.input(&[images, tokens, width]),
        net.input(&[images, 1, 1, tokens]),
    );
    let x = net.layer_norm(&x, width);

    let [hidden, shown] = [if guarded { f32::NEG_INFINITY } else { f32::MIN }, 0.0]
        .map(|it| net.constant(&[], &[it]));
    let mask = net.with_scalar("Less", &mask, -0.2);
    let mask = net.node("Where", &[&mask, &hidden, &shown], &[]);

    let [mut queries, mut keys, values] = [[0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3]].map(|order| {
        let projection = net.dense(&x, width, width);
        let projection = net.reshape(&projection, &shape);
        net.transpose(&projection, order)
    });
    if guarded {
        [queries, keys] =
            [queries, keys].map(|it| net.with_scalar("Mul", &it, scale.sqrt().recip()));
    }
    let mut y = net.node("MatMul", &[&queries, &keys], &[]);
    if !guarded {
        y = net.with_scalar("Div", &y, scale);
    }
    y = net.node("Add", &[&y, &mask], &[]);
    y = net.apply("Softmax", &y);
    if guarded {
        let is_nan = net.apply("IsNaN", &y);
        y = net.node("Where", &[&is_nan, &shown, &y], &[]);
    }
    y = net.node("MatMul", &[&y, &values], &[]);
    y = net.transpose(&y, [0, 2, 1, 3]);
    y = net.reshape(&y, &[images, tokens, width]);
    y = net.dense(&y, width, width);
    y = net.node("Add", &[&y, &x], &[]);
    let x = net.layer_norm(&y, width);

    let wide = net.dense(&x, width, 2 * width);
    y = net.with_scalar("Div", &wide, std::f32::consts::SQRT_2);
    y = net.apply("Erf", &y);
    y = net.with_scalar("Add", &y, 1.0);
    y = net.node("Mul", &[&wide, &y], &[]);
    y = net.with_scalar("Mul", &y, 0.5);
    y = net.dense(&y, 2 * width, width);
    y = net.node("Add", &[&y, &x], &[]);
    (net.layer_norm(&y, width), F32)
}

fn cross_attention(net: &mut Network) -> (String, ElementType) {
    let [queries, keys, values] = [9, 200, 200].map(|tokens| net.input(&[2, 3, tokens, 32]));
    let keys = net.transpose(&keys, [0, 1, 3, 2]);
    let scores = net.node("MatMul", &[&queries, &keys], &[]);
    let weights = net.apply("Softmax", &scores);
    (net.node("MatMul", &[&weights, &values], &[]), F32)
}

/// Three heads share each head of the keys and values.
fn grouped_attention(net: &mut Network) -> (String, ElementType) {
    let queries = net.input(&[2, 6, 9, 32]);
    let repeats = net.constant(&[5], &[1_i64, 1, 3, 1, 1]);
    let [keys, values] = [(); 2].map(|()| {
        let shared = net.input(&[2, 2, 1, 70, 32]);
        let repeated = net.node("Expand", &[&shared, &repeats], &[]);
        net.reshape(&repeated, &[2, 6, 70, 32])
    });
    let keys = net.transpose(&keys, [0, 1, 3, 2]);
    let scores = net.node("MatMul", &[&queries, &keys], &[]);
    let weights = net.apply("Softmax", &scores);
    (net.node("MatMul", &[&weights, &values], &[]), F32)
}

fn rms_norm(net: &mut Network) -> (String, ElementType) {
    let (x, gain) = (net.input(&[5, 72]), net.weights(&[72], 1));
    let squares = net.node("Mul", &[&x, &x], &[]);
    let mean = net.node("ReduceMean", &[&squares], &[("axes", [-1_i64].into())]);
    let mean = net.with_scalar("Add", &mean, 1e-5);
    let size = net.apply("Sqrt", &mean);
    let y = net.node("Div", &[&x, &size], &[]);
    (net.node("Mul", &[&y, &gain], &[]), F32)
}

/// Takes 5 indices into a table of 11 entries.
fn embedding(net: &mut Network) -> (String, ElementType) {
    let (indices, table) = (net.typed_input(I64, &[1, 5]), net.weights(&[11, 6], 4));
    let y = net.node("Gather", &[&table, &indices], &[]);
    (net.layer_norm(&y, 6), F32)
}

fn recurrent(net: &mut Network, operator: &str, gates: usize) -> (String, ElementType) {
    let (x, lengths, units) = (net.input(&[9, 3, 5]), net.typed_input(I32, &[3]), 37);
    let [w, r] = [5, units].map(|size| net.weights(&[2, gates * units, size], units));
    let bias = net.weights(&[2, 2 * gates * units], units);
    let attributes = [
        ("hidden_size", (units as i64).into()),
        ("direction", "bidirectional".into()),
    ];
    (
        net.node(operator, &[&x, &w, &r, &bias, &lengths], &attributes),
        F32,
    )
}

fn quantized(net: &mut Network) -> (String, ElementType) {
    let (x, scale) = (net.input(&[1, 4, 9]), net.constant(&[], &[1.0_f32 / 64.0]));
    let (middle, zero) = (net.constant(&[], &[128_u8]), net.constant(&[], &[3_i8]));
    let levels: Vec<_> = (i8::MIN..=i8::MAX).step_by(4).take(60).collect();
    let (filters, coarse) = (
        net.constant(&[5, 4, 3], &levels),
        net.constant(&[], &[0.1_f32]),
    );

    let x = net.node("QuantizeLinear", &[&x, &scale, &middle], &[]);
    let x = net.node("DequantizeLinear", &[&x, &scale, &middle], &[]);
    let filters = net.node("DequantizeLinear", &[&filters, &scale, &zero], &[]);
    let y = net.node("Conv", &[&x, &filters], &[("pads", [1_i64; 2].into())]);
    let y = net.node("QuantizeLinear", &[&y, &coarse, &middle], &[]);
    (
        net.node("DequantizeLinear", &[&y, &coarse, &middle], &[]),
        F32,
    )
}

/// Its last block overhangs, and the three zero points of each output end in half a byte.
fn four_bit_weights(net: &mut Network) -> (String, ElementType) {
    let mut random = fastrand::Rng::with_seed(1);
    let [codes, zero_points] = [vec![20, 3, 16], vec![20, 2]].map(|shape| {
        let bytes = Vec::from_iter((0..shape.iter().product()).map(|_| random.u8(..)));
        net.constant(&shape, &bytes)
    });
    let (x, scales) = (net.input(&[5, 80]), net.weights(&[20, 3], 4000));
    let attributes = [("K", 80_i64), ("N", 20), ("bits", 4), ("block_size", 32)];
    let attributes = attributes.map(|(name, value)| (name, value.into()));
    let inputs = [&*x, &codes, &scales, &zero_points];
    (
        net.node("com.microsoft.MatMulNBits", &inputs, &attributes),
        F32,
    )
}

fn tree(net: &mut Network) -> (String, ElementType) {
    let x = net.input(&[4, 2]);
    let attributes = [
        ("n_targets", 1_i64.into()),
        ("nodes_treeids", [0_i64; 3].into()),
        ("nodes_nodeids", [0_i64, 1, 2].into()),
        ("nodes_featureids", [1_i64, 0, 0].into()),
        ("nodes_modes", ["BRANCH_LEQ", "LEAF", "LEAF"].into()),
        ("nodes_values", [0.1_f32, 0.0, 0.0].into()),
        ("nodes_truenodeids", [1_i64, 0, 0].into()),
        ("nodes_falsenodeids", [2_i64, 0, 0].into()),
        ("target_treeids", [0_i64; 2].into()),
        ("target_nodeids", [1_i64, 2].into()),
        ("target_ids", [0_i64; 2].into()),
        ("target_weights", [-3.0_f32, 5.0].into()),
    ];
    (
        net.node("ai.onnx.ml.TreeEnsembleRegressor", &[&x], &attributes),
        F32,
    )
}

fn class_probabilities(net: &mut Network) -> (String, ElementType) {
    let x = net.input(&[5, 2]);
    let attributes = [
        ("classlabels_ints", [0_i64, 1, 2].into()),
        ("kernel_type", "LINEAR".into()),
        ("vectors_per_class", [1_i64; 3].into()),
        (
            "support_vectors",
            [1.0_f32, 0.0, 0.0, 1.0, -1.0, -1.0].into(),
        ),
        ("coefficients", [0.5_f32, -0.5, -0.3, 0.3, 0.7, -0.7].into()),
        ("rho", [0.1_f32, -0.2, 0.0].into()),
        ("prob_a", [-2.0_f32, -3.0, -1.0].into()),
        ("prob_b", [0.1_f32, 0.0, -0.1].into()),
    ];
    (
        net.second_output("ai.onnx.ml.SVMClassifier", &[&x], &attributes),
        F32,
    )
}

/// One leaf votes 2³¹, a thousand 30 each, and the last takes the 2³¹ back. In `float32`, whose
/// numbers are 256 apart up there, the small votes would vanish.
fn float64_forest(net: &mut Network) -> (String, ElementType) {
    let large = 2.0_f32.powi(31);
    let votes = [&[large][..], &[30.0; 1000], &[-large]].concat();
    let (trees, zeros) = (
        Vec::from_iter(0..votes.len() as i64),
        vec![0_i64; votes.len()],
    );
    let mut attributes = vec![
        ("n_targets", 1_i64.into()),
        ("nodes_treeids", trees.clone().into()),
        ("nodes_modes", vec!["LEAF"; votes.len()].into()),
        ("nodes_values", vec![0.0_f32; votes.len()].into()),
        ("target_treeids", trees.into()),
        ("target_weights", votes.into()),
    ];
    let all_zero = [
        "nodes_nodeids",
        "nodes_featureids",
        "nodes_truenodeids",
        "nodes_falsenodeids",
        "target_nodeids",
        "target_ids",
    ];
    attributes.extend(all_zero.map(|name| (name, zeros.clone().into())));

    let x = net.typed_input(F64, &[2, 1]);
    (
        net.node("ai.onnx.ml.TreeEnsembleRegressor", &[&x], &attributes),
        F32,
    )
}

fn categories(net: &mut Network) -> (String, ElementType) {
    let x = net.typed_input(I64, &[1, 2]);
    let attributes = [
        ("cats_int64s", [7_i64, 1, 2, 3, 4, 5, 6, 8].into()),
        ("zeros", 0_i64.into()),
    ];
    (
        net.node("ai.onnx.ml.OneHotEncoder", &[&x], &attributes),
        F32,
    )
}

fn integers(net: &mut Network) -> (String, ElementType) {
    let (a, b) = (
        net.typed_input(I32, &[2, 3, 4]),
        net.typed_input(I32, &[4, 1]),
    );
    let y = net.node("MatMul", &[&a, &b], &[]);
    let y = net.node("Div", &[&y, &a], &[]);
    let y = cast(net, &y, U64);
    let y = net.node("Transpose", &[&y], &[]);
    let y = cast(net, &y, I64);
    (
        net.node("ReduceMax", &[&y], &[("axes", [1_i64].into())]),
        I64,
    )
}

fn doubles(net: &mut Network) -> (String, ElementType) {
    let (x, flags) = (net.typed_input(F64, &[3, 70]), net.typed_input(Bool, &[70]));
    let y = net.apply("LogSoftmax", &x);
    let y = net.node("Where", &[&flags, &x, &y], &[]);
    let gain = net.constant(&[70], &[0.5_f64; 70]);
    let y = net.node("LayerNormalization", &[&y, &gain], &[]);
    let turned = net.node("Transpose", &[&x], &[]);
    (net.node("MatMul", &[&y, &turned], &[]), F64)
}
