//! Sets of maps, alone and after a layer.

use std::f32::consts::FRAC_PI_2;

use microtome_convert::ElementType::{self, *};
use zerocopy::IntoBytes;

use crate::support::{Case, Network, floats};

fn assert_no_evaluator(case: &Case) {
    let kernels = case.kernels();
    let is_generic = |kernel: &String| kernel.contains("generic");
    assert!(!kernels.iter().any(is_generic), "{kernels:?}");
}

/// Adds `count` random maps after `x`, which read earlier results and operands of these shapes.
fn random_maps(network: &mut Network, x: String, operands: &[&[usize]], count: usize) -> String {
    let mut values = vec![x];
    for _ in 0..count {
        let last = values[values.len() - 1].clone();
        let shape = operands[network.random.usize(..operands.len())];
        let other = match network.random.u8(..3) {
            0 => network.input(shape),
            1 => network.weights(shape),
            _ => values[network.random.usize(..values.len())].clone(),
        };
        values.push(match network.random.usize(..10) {
            index @ 0..4 => {
                let operator = ["Sigmoid", "Tanh", "Relu", "HardSwish"][index];
                network.node(operator, &[&last], &[])
            }
            index @ 4..9 => {
                let operator = ["Add", "Sub", "Mul", "Min", "Max"][index - 4];
                network.node(operator, &[&other, &last], &[])
            }
            _ => {
                let [a, b] = [(); 2].map(|()| network.input(shape));
                let holds = network.node("Less", &[&a, &b], &[]);
                network.node("Where", &[&holds, &other, &last], &[])
            }
        });
    }
    values.pop().unwrap()
}

#[test]
fn any_maps_match_whatever_their_operands_repeat_along() {
    for seed in 0..24 {
        let mut network = Network::new(seed);
        let [a, b, c] = [3, 6, 40].map(|most| network.random.usize(1..=most));
        let x = network.input(&[a, b, c]);
        let operands: [&[usize]; 6] = [&[], &[c], &[b, 1], &[a, 1, c], &[a, 1, 1], &[a, b, c]];
        let y = random_maps(&mut network, x, &operands, if seed == 0 { 80 } else { 7 });

        let mut case = network.finish(&[&y]);
        assert_no_evaluator(&case);
        case.check();
    }
}

#[test]
fn a_layer_takes_any_maps_that_follow_it() {
    for (seed, filters) in (0..12).zip([1, 7, 20].into_iter().cycle()) {
        let mut network = Network::new(seed);
        let x = network.input(&[2, 3, 4, 5]);
        let x = network.convolution(&x, &[filters, 3, 1, 1], &[]);
        let operands: [&[usize]; 4] = [&[filters, 1, 1], &[2, 1, 4, 5], &[5], &[2, filters, 4, 5]];
        let y = random_maps(&mut network, x, &operands, 5);

        let mut case = network.finish(&[&y]);
        let kernels = case.kernels();
        let is_elsewhere = |it: &String| ["less", "copy", "transpose"].contains(&it.as_str());
        let rest: Vec<_> = kernels.iter().filter(|it| !is_elsewhere(it)).collect();
        assert!(
            rest.len() == 1 && rest[0].starts_with("convolution +"),
            "{kernels:?}"
        );
        case.check();
    }
}

#[test]
fn a_gate_is_part_of_the_later_layer_and_a_shared_result_is_written() {
    let mut network = Network::new(1);
    let x = network.input(&[3, 8]);
    let [gate, up] = [(); 2].map(|()| network.dense(&x, 8, 24));
    let sigmoid = network.node("Sigmoid", &[&gate], &[]);
    let silu = network.node("Mul", &[&gate, &sigmoid], &[]);
    let shared = network.node("Mul", &[&silu, &up], &[]);
    let y = network.node("Tanh", &[&shared], &[]);

    let mut case = network.finish(&[&shared, &y]);
    assert_eq!(
        case.kernels(),
        ["dense", "dense + sigmoid + mul + mul", "tanh"]
    );
    case.check();
}

#[test]
fn a_large_tensor_is_shared_among_threads_by_lines_or_by_columns() {
    for shape in [[70, 301], [1, 20_001]] {
        let mut network = Network::new(2);
        let (x, scale) = (network.input(&shape), network.input(&[shape[0], 1]));
        let x = network.node("Mul", &[&x, &scale], &[]);
        let y = network.node("Tanh", &[&x], &[]);
        network.finish(&[&y]).check();
    }
}

#[test]
fn every_type_is_cast_to_every_other_as_the_evaluator_does() {
    const TYPES: [ElementType; 11] = [F16, Bf16, F32, F64, Bool, I8, U8, I16, U16, I32, I64];
    for from in TYPES {
        let mut network = Network::new(3);
        let x = network.typed_input(from, &[83]);
        let targets = TYPES.into_iter().filter(|&to| to != from);
        let cast = |to: ElementType| {
            (
                network.node("Cast", &[&x], &[("to", i64::from(to.to_onnx()).into())]),
                to,
            )
        };
        let outputs: Vec<_> = targets.map(cast).collect();
        let outputs: Vec<_> = outputs.iter().map(|(name, to)| (&**name, *to)).collect();

        let mut case = network.finish_typed(&outputs).exact();
        assert_no_evaluator(&case);
        case.check_with(|random, tensor| match from {
            F32 => floats(tensor, || {
                (random.f32() - 0.5) * 2_f32.powi(random.i32(-30..70))
            }),
            _ => (0..tensor.bytes()).map(|_| random.u8(..)).collect(),
        });
        if from == F32 {
            let edges = [
                f32::NAN,
                f32::INFINITY,
                -2_147_483_648.0,
                2_147_483_648.0,
                255.5,
                -0.0,
            ];
            case.check_with(|random, tensor| floats(tensor, || edges[random.usize(..edges.len())]));
        }
    }
}

#[test]
fn integers_wrap_and_only_a_divisor_of_zero_faults() {
    let mut network = Network::new(4);
    let [a, b] = [(); 2].map(|()| network.typed_input(I32, &[21]));
    let seven = network.constant(&[], &[-7_i32]);
    let product = network.node("Mul", &[&a, &b], &[]);
    let quotient = network.node("Div", &[&product, &seven], &[]);
    let greater = network.node("Max", &[&quotient, &a], &[]);
    let y = network.node("Div", &[&greater, &b], &[]);

    let mut case = network.finish_typed(&[(&y, I32)]);
    assert_eq!(case.kernels(), ["mul + div + max", "binary (generic)"]);
    case.check_with(|random, tensor| {
        let mut draw = || {
            if random.u8(..60) == 0 {
                0
            } else {
                random.i32(..)
            }
        };
        let values: Vec<i32> = (0..tensor.elements()).map(|_| draw()).collect();
        values.as_bytes().to_vec()
    });
}

#[test]
fn quantizing_along_an_axis_and_back_is_one_exact_launch() {
    for axis in 0..2 {
        let mut network = Network::new(5);
        let x = network.input(&[3, 3]);
        let scales = network.constant(&[3], &[0.5_f32, 0.013, 0.002]);
        let zero_points = network.constant(&[3], &[0_i8, -100, 31]);
        let axis = [("axis", axis.into())];
        let bytes = network.node("QuantizeLinear", &[&x, &scales, &zero_points], &axis);
        let y = network.node("DequantizeLinear", &[&bytes, &scales, &zero_points], &axis);

        let mut case = network.finish(&[&y]).exact();
        assert_eq!(case.kernels(), ["quantize + dequantize"]);
        case.check();
        let edges = [
            f32::NAN,
            f32::INFINITY,
            f32::NEG_INFINITY,
            0.25,
            0.75,
            -1.25,
        ];
        case.check_with(|random, tensor| floats(tensor, || edges[random.usize(..edges.len())]));
    }
}

#[test]
fn powers_and_waves_are_right_to_the_last_places_and_exact_where_they_can_be() {
    let mut network = Network::new(6);
    let [x, y] = [(); 2].map(|()| network.input(&[50]));
    let power = network.node("Pow", &[&x, &y], &[]);
    let mut case = network.finish(&[&power]).exact();
    case.check_with(|random, tensor| floats(tensor, || f32::from(random.i8(-4..6))));
    case.tolerance = 2e-7;
    case.check_with(|random, tensor| floats(tensor, || random.f32() * 40.0 - 8.0));
    let edges = [
        f32::NAN,
        f32::INFINITY,
        f32::NEG_INFINITY,
        0.0,
        -0.0,
        1.0,
        1e-40,
        3e38,
        -0.5,
    ];
    case.check_with(|random, tensor| floats(tensor, || edges[random.usize(..edges.len())]));

    let mut network = Network::new(7);
    let x = network.input(&[50]);
    let [sine, cosine] = ["Sin", "Cos"].map(|operator| network.node(operator, &[&x], &[]));
    let mut case = network.finish(&[&sine, &cosine]);
    case.tolerance = 2e-7;
    case.check_with(|random, tensor| {
        floats(tensor, || {
            (random.f32() - 0.5) * 10_f32.powi(random.i32(-3..9))
        })
    });
    case.check_with(|random, tensor| floats(tensor, || edges[random.usize(..edges.len())]));
}

#[test]
fn operands_that_change_every_few_elements_match_in_a_large_tensor() {
    for (seed, [a, b, c]) in
        (0..8).zip([[4, 120, 3], [2, 1031, 2], [70, 5, 4], [20, 9, 7]].repeat(2))
    {
        let mut network = Network::new(seed);
        let x = network.input(&[a, b, c]);
        let operands: [&[usize]; 4] = [&[c], &[b, 1], &[a, 1, c], &[a, b, 1]];
        let y = random_maps(&mut network, x, &operands, 4);
        network.finish(&[&y]).check();
    }
}

#[test]
fn a_few_elements_have_the_bits_that_they_have_in_a_batch() {
    for (seed, length) in (0..12).zip([1, 2, 3, 17].into_iter().cycle()) {
        let mut network = Network::new(seed);
        let x = network.input(&[length]);
        let y = random_maps(&mut network, x.clone(), &[&[], &[length]], 6);
        let y = network.node("Concat", &[&y, &x], &[("axis", 0.into())]);
        network.finish(&[&y]).check();
    }
}

#[test]
fn the_inverse_and_hyperbolic_functions_are_right_to_the_last_places() {
    for operator in "Acos Acosh Asin Asinh Atan Atanh Cosh Sinh Tan".split(' ') {
        let mut network = Network::new(8);
        let x = network.input(&[100]);
        let y = network.node(operator, &[&x], &[]);
        // A large factor makes the tolerance relative for small results too.
        let factor = network.constant(&[], &[2_f32.powi(40)]);
        let y = network.node("Mul", &[&y, &factor], &[]);

        let mut case = network.finish(&[&y]);
        assert_no_evaluator(&case);
        case.tolerance = 2e-7;
        let edges = [
            f32::NAN,
            f32::INFINITY,
            0.0,
            1.0,
            1.000_000_1,
            0.999_999_94,
            FRAC_PI_2,
            3e38,
        ];
        case.check_with(|random, tensor| {
            floats(tensor, || {
                let size = match random.u8(..4) {
                    0 => edges[random.usize(..edges.len())],
                    1 => random.f32() * 10_f32.powi(random.i32(-9..9)),
                    _ => random.f32() * 2.0,
                };
                if random.bool() { size } else { -size }
            })
        });
    }
}

#[test]
fn doubles_have_the_functions_of_classical_models() {
    for operator in "Abs Neg Relu Sqrt Floor Exp Log Tanh Sigmoid".split(' ') {
        let mut network = Network::new(9);
        let x = network.input(&[21]);
        let [wide, narrow] = [F64, F32].map(|it| [("to", i64::from(it.to_onnx()).into())]);
        let y = network.node("Cast", &[&x], &wide);
        let y = network.node(operator, &[&y], &[]);
        let y = network.node("Cast", &[&y], &narrow);

        let mut case = network.finish(&[&y]).exact();
        assert_no_evaluator(&case);
        case.check();
    }
}

#[test]
fn a_shift_by_too_much_moves_every_bit_out() {
    for direction in ["LEFT", "RIGHT"] {
        let mut network = Network::new(10);
        let [x, counts] = [(); 2].map(|()| network.typed_input(U8, &[21]));
        let y = network.node(
            "BitShift",
            &[&x, &counts],
            &[("direction", direction.into())],
        );

        let mut case = network.finish_typed(&[(&y, U8)]);
        assert_no_evaluator(&case);
        case.check_with(|random, tensor| {
            (0..tensor.bytes())
                .map(|_| random.u8(..) >> random.u8(..8))
                .collect()
        });
    }
}
