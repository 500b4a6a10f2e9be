//! Models that reach each form of the generated products, windows, norms and attention.

use microtome_compiler::builder::Attribute;
use microtome_convert::ElementType::{self, F32, I8, I32, U8};

use super::composites::joined;
use super::groups::{concat, silu, slice};
use super::{Network, cast};

fn pair(name: &str, values: [i64; 2]) -> (&str, Attribute) {
    (name, values.into())
}

fn pads(pads: [i64; 4]) -> (&'static str, Attribute) {
    ("pads", pads.into())
}

fn groups(count: i64) -> (&'static str, Attribute) {
    ("group", count.into())
}

/// Deep enough to be split, with channels that can be copied only 8, 4 and 2 at a time.
pub fn convolutions(net: &mut Network) -> (String, ElementType) {
    let x = net.input(&[1, 136, 7, 9]);
    let x = net.convolution(&x, &[12, 136, 3, 3], &[pads([1; 4])]);
    let x = silu(net, &x);
    let attributes = [
        pair("strides", [2, 1]),
        pair("dilations", [1, 2]),
        pads([0, 3, 2, 1]),
    ];
    let x = net.convolution(&x, &[18, 12, 2, 3], &attributes);
    (net.convolution(&x, &[141, 6, 1, 2], &[groups(3)]), F32)
}

/// Its depth is no whole number of steps, and its pixels and filters no whole number of tiles.
pub fn deep_dense(net: &mut Network) -> (String, ElementType) {
    let (x, residual) = (net.input(&[9, 1096]), net.input(&[9, 136]));
    let y = net.dense(&x, 1096, 136);
    let y = net.node("Add", &[&y, &residual], &[]);
    (net.apply("Tanh", &y), F32)
}

/// Large enough for the libraries to be tried, with maps that they have and maps that they lack.
pub fn large_layers(net: &mut Network) -> (String, ElementType) {
    let x = net.input(&[1, 64, 14, 14]);
    let x = net.convolution(&x, &[64, 64, 3, 3], &[pads([1; 4])]);
    let x = silu(net, &x);
    let y = net.convolution(&x, &[64, 64, 3, 3], &[pads([1; 4])]);
    let y = net.node("Add", &[&y, &x], &[]);
    let y = net.apply("Relu", &y);
    (net.convolution(&y, &[512, 64, 1, 1], &[]), F32)
}

pub fn upsamplings(net: &mut Network) -> (String, ElementType) {
    let (image, sound) = (net.input(&[2, 16, 5, 4]), net.input(&[1, 16, 11]));
    let cropped = [
        pair("strides", [2, 3]),
        pads([1, 2, 0, 1]),
        pair("output_padding", [1, 0]),
    ];
    let by_eight = [("strides", [8_i64].into()), pair("pads", [4, 4])];
    let layers = [
        (&image, &[16, 8, 2, 2][..], &[pair("strides", [2, 2])][..]),
        (&image, &[16, 8, 3, 4], &cropped),
        (&sound, &[16, 8, 16], &by_eight),
    ];
    let parts = layers.map(|(x, filters, attributes)| {
        let (weights, bias) = (net.weights(filters, 32), net.weights(&[8], 4));
        net.node("ConvTranspose", &[x, &weights, &bias], attributes)
    });
    joined(net, &parts, F32)
}

/// DeBERTa's products of heads with constants, and products of two activations.
pub fn matrices(net: &mut Network) -> (String, ElementType) {
    let x = net.input(&[1, 20, 16]);
    let [queries, keys] = [[0, 2, 1, 3], [0, 2, 3, 1]].map(|order| {
        let projection = net.dense(&x, 16, 48);
        let projection = net.reshape(&projection, &[1, 20, 3, 16]);
        net.transpose(&projection, order)
    });
    let (table, shared) = (net.weights(&[1, 3, 16, 21], 16), net.dense(&x, 16, 24));
    let scores = net.node("MatMul", &[&queries, &keys], &[]);
    let parts = [
        net.node("MatMul", &[&queries, &table], &[]),
        net.node("MatMul", &[&scores, &shared], &[]),
    ];
    joined(net, &parts, F32)
}

fn bytes(net: &mut Network, shape: &[usize]) -> String {
    let mut random = fastrand::Rng::with_seed(shape[0] as u64);
    let elements = Vec::from_iter((0..shape.iter().product()).map(|_| random.i8(..)));
    net.constant(shape, &elements)
}

/// A first layer of three channels, a depthwise one and a deep one, whose inputs are not centred.
pub fn integer_convolutions(net: &mut Network) -> (String, ElementType) {
    let mut x = net.typed_input(U8, &[1, 3, 9, 10]);
    let (scale, zero) = (net.constant(&[], &[1.0_f32]), net.constant(&[], &[0_i8]));
    let mut input_zero = net.constant(&[], &[4_u8]);
    for (filters, count, spread) in [
        ([80, 3, 3, 3], 1, 20.0_f32),
        ([80, 1, 3, 3], 80, 200.0),
        ([24, 80, 3, 3], 1, 2000.0),
    ] {
        let (weights, bias) = (
            bytes(net, &filters),
            net.constant(&filters[..1], &vec![-300; filters[0]]),
        );
        let (spread, middle) = (net.constant(&[], &[spread]), net.constant(&[], &[131_u8]));
        let inputs = [
            &*x,
            &scale,
            &input_zero,
            &weights,
            &scale,
            &zero,
            &spread,
            &middle,
            &bias,
        ];
        x = net.node("QLinearConv", &inputs, &[pads([1; 4]), groups(count)]);
        input_zero = middle;
    }
    (x, U8)
}

/// Signed bytes, and unsigned ones whose zero point comes with each row.
pub fn integer_dense(net: &mut Network) -> (String, ElementType) {
    let (signed, unsigned) = (
        net.typed_input(I8, &[5, 300]),
        net.typed_input(U8, &[5, 300]),
    );
    let (given, weights) = (net.typed_input(U8, &[]), bytes(net, &[300, 40]));
    let (negative, wide) = (net.constant(&[], &[-17_i32]), cast(net, &signed, I32));
    let wide = net.node("Mul", &[&wide, &negative], &[]);
    let signed = cast(net, &wide, I8);
    let parts = [
        net.node("MatMulInteger", &[&signed, &weights], &[]),
        net.node("MatMulInteger", &[&unsigned, &weights, &given], &[]),
    ];
    joined(net, &parts, I32)
}

pub fn pools(net: &mut Network) -> (String, ElementType) {
    let x = net.input(&[2, 8, 11, 14]);
    let x = net.convolution(&x, &[8, 8, 1, 1], &[]);
    let pools = [("MaxPool", 1), ("AveragePool", 0), ("AveragePool", 1)];
    let parts = pools.map(|(operator, counts_padding): (_, i64)| {
        let mut attributes = vec![
            pair("kernel_shape", [3, 3]),
            pair("strides", [1, 2]),
            pads([1, 1, 0, 1]),
        ];
        attributes.push(("ceil_mode", 1_i64.into()));
        attributes
            .extend((operator != "MaxPool").then(|| ("count_include_pad", counts_padding.into())));
        net.node(operator, &[&x], &attributes)
    });
    joined(net, &parts, F32)
}

/// Along a middle axis, of an odd length, and of lines that take a whole block.
pub fn softmaxes_and_norms(net: &mut Network) -> (String, ElementType) {
    let (boxes, long) = (net.input(&[2, 16, 37]), net.input(&[3, 3000]));
    let peaked = net.with_scalar("Mul", &long, 30.0);
    let parts = [
        net.node("Softmax", &[&boxes], &[("axis", 1_i64.into())]),
        net.apply("Softmax", &boxes),
        net.apply("Softmax", &peaked),
        net.apply("LogSoftmax", &boxes),
        net.layer_norm(&long, 3000),
        net.apply("ReduceMin", &long),
    ];
    joined(net, &parts, F32)
}

/// Two of DenseNet's layers, and then YOLO's block, which splits a tensor and joins it again.
pub fn growing_concatenations(net: &mut Network) -> (String, ElementType) {
    let x = net.input(&[2, 8, 5, 6]);
    let mut features = vec![net.convolution(&x, &[16, 8, 1, 1], &[])];
    for channels in [16, 24] {
        let all = concat(net, &features, 1);
        let all = net.apply("Tanh", &all);
        features.push(net.convolution(&all, &[8, channels, 3, 3], &[pads([1; 4])]));
    }
    let x = concat(net, &features, 1);

    let x = net.convolution(&x, &[16, 32, 1, 1], &[]);
    let [left, right] = [[0, 8, 1], [8, 16, 1]].map(|range| slice(net, &x, 1, range));
    let mixed = net.convolution(&right, &[8, 8, 3, 3], &[pads([1; 4])]);
    let mixed = net.node("Add", &[&mixed, &right], &[]);
    let pooled = net.node(
        "MaxPool",
        &[&mixed],
        &[pair("kernel_shape", [3, 3]), pads([1; 4])],
    );
    let x = concat(net, &[left, right, mixed, pooled], 1);
    (net.convolution(&x, &[4, 32, 1, 1], &[]), F32)
}

/// Concatenations that are reshaped across their pieces, for a convolution and for another of their kind.
pub fn reshaped_concatenations(net: &mut Network) -> (String, ElementType) {
    let pieces = [2, 3].map(|columns| net.input(&[1, 8, 6, columns]));
    let whole = concat(net, &pieces, 3);
    let image = net.reshape(&whole, &[1, 10, 8, 3]);
    let convolved = net.convolution(&image, &[10, 10, 1, 1], &[]);

    let pieces = [3, 7].map(|columns| net.input(&[3, columns, 8]));
    let inner = concat(net, &pieces, 1);
    let parts = [net.reshape(&inner, &[2, 120]), net.input(&[2, 8])];
    let outer = concat(net, &parts, 1);
    let outer = net.apply("Softmax", &outer);
    joined(net, &[convolved, outer], F32)
}

/// Three chains that need nothing of each other, as a detector's heads are.
pub fn branches(net: &mut Network) -> (String, ElementType) {
    let x = net.input(&[1, 16, 6, 6]);
    let chains = [(); 3].map(|()| {
        (0..6).fold(x.clone(), |x, _| {
            net.convolution(&x, &[16, 16, 3, 3], &[pads([1; 4])])
        })
    });
    (
        net.node("Sum", &chains.each_ref().map(String::as_str), &[]),
        F32,
    )
}

/// A bias for each head and a mask of flags, as T5 and DeBERTa have them.
pub fn biased_attention(
    net: &mut Network,
    [depth, value_depth]: [usize; 2],
    keys: usize,
) -> (String, ElementType) {
    let [queries, turned, values] = [[19, depth], [keys, depth], [keys, value_depth]]
        .map(|[tokens, depth]| net.input(&[1, 2, tokens, depth]));
    let (flags, bias) = (
        net.typed_input(ElementType::Bool, &[1, 1, 19, keys]),
        net.weights(&[1, 2, 19, keys], 1),
    );
    let (turned, hidden) = (
        net.transpose(&turned, [0, 1, 3, 2]),
        net.constant(&[], &[f32::MIN]),
    );
    let scores = net.node("MatMul", &[&queries, &turned], &[]);
    let scores = net.node("Add", &[&scores, &bias], &[]);
    let scores = net.node("Where", &[&flags, &hidden, &scores], &[]);
    let weights = net.apply("Softmax", &scores);
    (net.node("MatMul", &[&weights, &values], &[]), F32)
}

/// A prompt in a decoder with grouped heads and rotary positions, whose queries see the last
/// `window` keys or all earlier ones.
pub fn causal_attention(net: &mut Network, window: i64, cap: f32) -> (String, ElementType) {
    let (tokens, depth) = (200, 16);
    let x = net.input(&[1, tokens, 8]);
    let [queries, keys, values] = [2, 1, 1].map(|heads| net.dense(&x, 8, heads * depth));
    let [cosines, sines] = [(); 2].map(|()| net.weights(&[tokens, depth / 2], 1));
    let (last, total) = (
        net.constant(&[1], &[199_i32]),
        net.constant(&[], &[200_i32]),
    );
    let attributes = [
        ("num_heads", 2_i64.into()),
        ("kv_num_heads", 1_i64.into()),
        ("do_rotary", 1_i64.into()),
        ("local_window_size", window.into()),
        ("softcap", cap.into()),
    ];
    let inputs = [
        &*queries, &keys, &values, "", "", &last, &total, &cosines, &sines,
    ];
    (
        net.node("com.microsoft.GroupQueryAttention", &inputs, &attributes),
        F32,
    )
}
