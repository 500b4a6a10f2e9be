//! Dense layers whose weights are kept narrower than floats.

use microtome_compiler::Budget;
use microtome_convert::{bf16, f16};
use microtome_cpu::CpuBackend;
use microtome_engine::backend::Backend;

use crate::support::{Network, signed};

#[test]
fn floats_that_fit_in_16_bits_take_half_the_memory() {
    let roundings: [fn(f32) -> f32; 2] = [
        |it| f16::from_f32(it).to_f32(),
        |it| bf16::from_f32(it).to_f32(),
    ];
    for (round, is_transposed) in roundings.into_iter().zip([false, true]) {
        let (depth, columns) = (131, 507);
        let mut network = Network::new(1);
        let values: Vec<f32> = (0..depth * columns)
            .map(|_| round(network.random.f32().powi(9) - network.random.f32().powi(9)))
            .collect();
        let shape = if is_transposed {
            [columns, depth]
        } else {
            [depth, columns]
        };
        let (x, weights) = (
            network.input(&[1, depth]),
            network.constant(&shape, &values),
        );
        let (bias, residual) = (network.weights(&[columns]), network.input(&[1, columns]));
        let y = network.node(
            "Gemm",
            &[&x, &weights, &bias],
            &[("transB", i64::from(is_transposed).into())],
        );
        let y = network.node("Add", &[&y, &residual], &[]);

        let mut case = network.finish(&[&y]);
        case.check();
        let budget = Budget::new(usize::MAX);
        let _plan = CpuBackend::new()
            .program(&budget)
            .prepare(case.graph())
            .unwrap();
        assert!(budget.used() < 3 * values.len(), "{}", budget.used());
    }
}

#[test]
fn blocks_of_integers_match_with_an_input_of_floats_or_of_bytes() {
    for seed in 0..8_u8 {
        let [bits, level] = [
            [4, 8][usize::from(seed & 1)],
            [0, 4][usize::from(seed >> 1 & 1)],
        ];
        // The second depth ends within a block.
        let (depth, block, columns) = [(64, 32, 70), (88, 16, 9)][usize::from(seed >> 2)];
        let (mut network, blocks) = (Network::new(seed.into()), usize::div_ceil(depth, block));
        let mut bytes = |shape: &[usize]| {
            let bytes: Vec<u8> = (0..shape.iter().product())
                .map(|_| network.random.u8(..))
                .collect();
            network.constant(shape, &bytes)
        };
        let (codes, zero_points) = (
            bytes(&[columns, blocks, block * bits / 8]),
            bytes(&[columns, (blocks * bits).div_ceil(8)]),
        );
        let scales: Vec<f32> = (0..columns * blocks)
            .map(|_| (network.random.f32() - 0.5) / f32::from(1_u16 << bits))
            .collect();
        let (x, scales) = (
            network.input(&[1, depth]),
            network.constant(&[columns, blocks], &scales),
        );

        let names = ["K", "N", "bits", "block_size", "accuracy_level"];
        let values = signed(&[depth, columns, bits, block, level])
            .into_iter()
            .map(Into::into);
        let attributes: Vec<_> = names.into_iter().zip(values).collect();
        let inputs = [&*x, &codes, &scales, &zero_points];
        let inputs = &inputs[..if seed % 3 == 0 { 3 } else { 4 }];
        let y = network.node("com.microsoft.MatMulNBits", inputs, &attributes);

        let mut case = network.finish(&[&y]);
        case.check();
        assert_eq!(case.kernels(), ["block dense"]);
    }
}
