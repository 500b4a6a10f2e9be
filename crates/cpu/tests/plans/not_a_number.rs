//! No kernel or fusion turns NaN or an infinity into a plausible number.

use microtome_convert::ElementType;

use crate::support::{Attributes, Case, Network, floats};

/// Checks rows that are all ordinary numbers but for about one element in `rarity`.
fn check(mut case: Case, odd: f32, rarity: usize) {
    case.check_with(|random, tensor| {
        floats(tensor, || match random.usize(..rarity) {
            0 => odd,
            // Half are zero, so that products skip them.
            _ => (random.f32() * 4.0 - 2.0) * f32::from(random.bool()),
        })
    });
}

fn one_node(operator: &str, shape: &[usize], attributes: Attributes) -> Case {
    let mut network = Network::new(1);
    let x = network.input(shape);
    let y = network.node(operator, &[&x], attributes);
    network.finish(&[&y])
}

const ACTIVATIONS: &str =
    "Relu LeakyRelu Clip HardSigmoid HardSwish Elu Selu Sigmoid Tanh Softplus Gelu Erf";

#[test]
fn functions_and_reductions_keep_nan_and_infinities() {
    let others = "Exp Log Sqrt Sign Softmax LogSoftmax";
    let reductions = "GlobalMaxPool GlobalAveragePool ReduceMax ReduceMin";
    for operator in [ACTIVATIONS, others, reductions].join(" ").split(' ') {
        for odd in [f32::NAN, -f32::NAN, f32::INFINITY, f32::NEG_INFINITY] {
            eprintln!("{operator} of {odd}");
            check(one_node(operator, &[1, 2, 43], &[]), odd, 60);
        }
    }
}

#[test]
fn a_max_pool_is_nan_if_any_tap_is_and_keeps_minus_infinity() {
    let window = [("kernel_shape", [2, 2].into()), ("pads", [1; 4].into())];
    let pool = || one_node("MaxPool", &[1, 19, 5, 6], &window).exact();
    check(pool(), f32::NAN, 10);
    check(pool(), f32::NEG_INFINITY, 2);
}

#[test]
fn a_layer_keeps_nan_through_what_it_absorbs() {
    for activation in ACTIVATIONS.split(' ') {
        let mut network = Network::new(2);
        let x = network.input(&[1, 3, 8, 8]);
        let sums = network.convolution(&x, &[17, 3, 2, 2], &[]);
        let active = network.node(activation, &[&sums], &[]);
        let y = network.node("MaxPool", &[&active], &[("kernel_shape", [2, 2].into())]);
        check(network.finish(&[&y]), f32::NAN, 200);
    }
}

#[test]
fn dense_layers_that_skip_zeros_keep_nan() {
    for width in [16, 256] {
        let mut network = Network::new(3);
        let x = network.input(&[1, width]);
        let sums = network.dense(&x, width, width);
        let active = network.node("Relu", &[&sums], &[]);
        let scores = network.dense(&active, width, 3);
        let y = network.node("Softmax", &[&scores], &[]);
        check(network.finish(&[&y]), f32::NAN, 2 * width);
    }
}

#[test]
fn nan_is_quantized_to_the_least_value() {
    let mut network = Network::new(4);
    let (x, scale) = (network.input(&[43]), network.constant(&[], &[0.01_f32]));
    let zero_points = [
        network.constant(&[], &[10_u8]),
        network.constant(&[], &[-10_i8]),
    ];
    let [unsigned, signed] =
        zero_points.map(|zero| network.node("QuantizeLinear", &[&x, &scale, &zero], &[]));
    let outputs = [(&*unsigned, ElementType::U8), (&*signed, ElementType::I8)];
    check(network.finish_typed(&outputs), f32::NAN, 5);
}
