//! Dense layers whose weights are kept narrower than floats.

use microtome_compiler::Budget;
use microtome_convert::{bf16, f16};
use microtome_cpu::CpuBackend;
use microtome_engine::backend::Backend;

use crate::support::Network;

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
