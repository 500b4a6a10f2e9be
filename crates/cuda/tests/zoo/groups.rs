//! Models whose kernels are generated: maps with the moves, norms and convolutions that they absorb.

use microtome_convert::ElementType::{self, F32};

use super::Network;

fn depthwise(net: &mut Network, x: &str, channels: usize, taps: usize, stride: i64) -> String {
    let attributes = [
        ("group", (channels as i64).into()),
        ("pads", [taps as i64 / 2; 4].into()),
        ("strides", [stride; 2].into()),
    ];
    net.convolution(x, &[channels, 1, taps, taps], &attributes)
}

pub fn silu(net: &mut Network, x: &str) -> String {
    let gate = net.apply("Sigmoid", x);
    net.node("Mul", &[x, &gate], &[])
}

pub fn slice(net: &mut Network, x: &str, axis: i64, [start, end, step]: [i64; 3]) -> String {
    let [start, end, axis, step] = [start, end, axis, step].map(|it| net.constant(&[1], &[it]));
    net.node("Slice", &[x, &start, &end, &axis, &step], &[])
}

pub fn concat(net: &mut Network, pieces: &[String], axis: i64) -> String {
    let pieces: Vec<_> = pieces.iter().map(String::as_str).collect();
    net.node("Concat", &pieces, &[("axis", axis.into())])
}

/// EfficientNet's block, with its squeeze and excitation.
pub fn mobile_block(net: &mut Network) -> (String, ElementType) {
    let x = net.input(&[2, 8, 90, 70]);
    let x = net.convolution(&x, &[40, 8, 1, 1], &[]);
    let x = silu(net, &x);
    let x = depthwise(net, &x, 40, 3, 2);
    let x = silu(net, &x);

    let gate = net.apply("GlobalAveragePool", &x);
    let gate = net.convolution(&gate, &[40, 40, 1, 1], &[]);
    let gate = net.apply("HardSigmoid", &gate);
    (net.node("Mul", &[&x, &gate], &[]), F32)
}

/// One axis, dilated and unevenly padded, with channels that make no packs.
pub fn odd_depthwise(net: &mut Network) -> (String, ElementType) {
    let x = net.input(&[2, 6, 50]);
    let attributes = [
        ("group", 6_i64.into()),
        ("pads", [8_i64, 0].into()),
        ("dilations", [2_i64].into()),
    ];
    let y = net.convolution(&x, &[6, 1, 5], &attributes);
    (net.node("Add", &[&y, &x], &[]), F32)
}

/// ConvNeXt's block, which is channels last in the middle.
pub fn next_block(net: &mut Network) -> (String, ElementType) {
    let x = net.input(&[1, 16, 9, 10]);
    let y = depthwise(net, &x, 16, 7, 1);
    let y = net.transpose(&y, [0, 2, 3, 1]);
    let y = net.layer_norm(&y, 16);
    let y = net.dense(&y, 16, 16);
    let y = net.transpose(&y, [0, 3, 1, 2]);
    (net.node("Add", &[&y, &x], &[]), F32)
}

/// YOLO's halves of the channels, and then joins along the other axes.
pub fn split_and_joined(net: &mut Network) -> (String, ElementType) {
    let x = net.input(&[2, 8, 6, 10]);
    let x = net.convolution(&x, &[24, 8, 1, 1], &[]);
    let [left, right] = [[0, 10, 1], [10, 24, 1]].map(|range| slice(net, &x, 1, range));
    let mixed = net.convolution(&right, &[14, 14, 1, 1], &[]);
    let mixed = net.node("Sub", &[&mixed, &right], &[]);
    let fixed = net.weights(&[2, 1, 6, 10], 1);

    let mut x = concat(net, &[left, mixed, fixed], 1);
    for axis in [3, 2, 0] {
        let reversed = slice(net, &x, axis, [-1, -1000, -2]);
        let reversed = net.apply("Neg", &reversed);
        x = concat(net, &[x, reversed], axis);
    }
    (net.convolution(&x, &[4, 25, 1, 1], &[]), F32)
}

pub fn many_pieces(net: &mut Network) -> (String, ElementType) {
    let x = net.input(&[3, 40]);
    let pieces: Vec<_> = (1..20)
        .map(|end| slice(net, &x, 1, [end, 2 * end, 1]))
        .collect();
    (concat(net, &pieces, 1), F32)
}

/// An instance norm, group norms as PyTorch exports them, and a norm of the plain order.
pub fn long_norms(net: &mut Network) -> (String, ElementType) {
    let shape = [2, 12, 90, 60];
    let x = net.input(&shape);
    let mut x = net.convolution(&x, &[12, 12, 1, 1], &[]);
    for groups in [12, 4, 1] {
        let [scale, bias] = [2, 40].map(|terms| net.weights(&[groups], terms));
        let lines = net.reshape(&x, &[2, groups, 12 / groups * 90 * 60]);
        let lines = net.node("InstanceNormalization", &[&lines, &scale, &bias], &[]);
        x = net.reshape(&lines, &shape);
        x = silu(net, &x);
        x = net.convolution(&x, &[12, 12, 1, 1], &[]);
    }
    let x = net.reshape(&x, &[48, 2700]);
    (net.layer_norm(&x, 2700), F32)
}

/// Operands whose axes cut the same elements in ways that no one set of strides can follow.
pub fn crossed_axes(net: &mut Network) -> (String, ElementType) {
    let x = net.input(&[2, 3, 5, 7]);
    let turned = net.transpose(&x, [3, 1, 0, 2]);
    let (turned, gain) = (net.reshape(&turned, &[10, 21]), net.weights(&[21], 1));
    let y = net.node("Mul", &[&turned, &gain], &[]);
    let (y, shift) = (net.reshape(&y, &[15, 14]), net.weights(&[15, 1], 1));
    (net.node("Add", &[&y, &shift], &[]), F32)
}

pub fn every_function(net: &mut Network) -> (String, ElementType) {
    let x = net.input(&[4, 6]);
    let size = net.apply("Abs", &x);
    let size = net.with_scalar("Add", &size, 0.5);

    let of_any = "Neg Sign Floor Ceil Round Exp Sin Cos Erf Tanh Sigmoid Relu LeakyRelu Elu \
                  HardSigmoid Softplus Atan Sinh";
    let mut terms: Vec<_> = of_any.split(' ').map(|it| net.apply(it, &x)).collect();
    terms.extend(["Sqrt", "Log"].map(|it| net.apply(it, &size)));
    terms.extend(["Div", "Pow", "Min", "Max"].map(|it| net.with_scalar(it, &size, 0.7)));
    let terms: Vec<_> = terms.iter().map(String::as_str).collect();
    (net.node("Sum", &terms, &[]), F32)
}
