//! Layers that may round their factors to `bfloat16`.

use std::sync::atomic::AtomicBool;

use microtome_convert::bf16;
use microtome_cpu::CpuBackend;
use microtome_engine::backend::Backend;
use zerocopy::IntoBytes;

use crate::support::{Network, floats, prepare, signed, unlimited};

/// A float that rounding leaves as it is.
fn draw(random: &mut fastrand::Rng) -> f32 {
    bf16::from_f32(random.f32() - 0.5).to_f32()
}

fn weights(network: &mut Network, shape: &[usize]) -> String {
    let values = Vec::from_iter((0..shape.iter().product()).map(|_| draw(&mut network.random)));
    network.constant(shape, &values)
}

fn check(network: Network, output: &str) {
    let mut case = network.finish(&[output]);
    case.bfloat16 = true;
    case.check_with(|random, tensor| floats(tensor, || draw(random)));
}

#[test]
fn dense_layers_of_factors_that_need_no_rounding_match() {
    for (depth, columns, is_transposed) in [(256, 128, false), (134, 250, true), (131, 260, false)]
    {
        let mut network = Network::new(1);
        let shape = if is_transposed {
            [columns, depth]
        } else {
            [depth, columns]
        };
        let (x, matrix) = (network.input(&[2, depth]), weights(&mut network, &shape));
        let (bias, residual) = (network.weights(&[columns]), network.input(&[2, columns]));
        let transposes = [("transB", i64::from(is_transposed).into())];
        let y = network.node("Gemm", &[&x, &matrix, &bias], &transposes);
        let y = network.node("Add", &[&y, &residual], &[]);
        let y = network.node("Tanh", &[&y], &[]);
        check(network, &y);
    }
}

#[test]
fn convolutions_of_factors_that_need_no_rounding_match() {
    for (groups, shape, stride) in [
        (1, [40, 6, 3, 3], 1),
        (2, [36, 4, 3, 3], 2),
        (1, [17, 34, 1, 1], 1),
    ] {
        let mut network = Network::new(2);
        let x = network.input(&[1, groups * shape[1], 6, 7]);
        let filters = weights(&mut network, &shape);
        let attributes = [
            ("group", (groups as i64).into()),
            ("strides", signed(&[stride; 2]).into()),
            ("pads", signed(&[shape[2] / 2; 4]).into()),
        ];
        let y = network.node("Conv", &[&x, &filters], &attributes);
        check(network, &y);
    }
}

#[test]
fn factors_are_rounded_to_the_nearest_only_by_a_back_end_that_says_so() {
    const SIDE: usize = 256;
    let (weight, input) = (1.0 + 3.0 / 512.0, 1.0 + 1.0 / 512.0);
    let mut network = Network::new(3);
    let x = network.input(&[1, SIDE]);
    let matrix = network.constant(&[SIDE, SIDE], &vec![weight; SIDE * SIDE]);
    let y = network.node("MatMul", &[&x, &matrix], &[]);
    let case = network.finish(&[&y]);

    for backend in CpuBackend::all().flat_map(|it| [it, it.bfloat16(true)]) {
        let plan = prepare(&backend, case.graph());
        let mut lane = backend.lane(plan.lane_bytes(), &unlimited()).unwrap();
        let mut row = [0.0_f32; SIDE];
        row[7] = input;
        lane.input(&*plan, 0)[..size_of_val(&row)].copy_from_slice(row.as_bytes());
        lane.submit(&*plan, 1, &AtomicBool::new(false));

        let expected: f32 = match backend.name().contains("bf16") {
            true => bf16::from_f32(weight).to_f32() * bf16::from_f32(input).to_f32(),
            false => weight * input,
        };
        assert_eq!(
            lane.output(&*plan, 0)[..4],
            expected.to_ne_bytes(),
            "{}",
            backend.name()
        );
    }
}
