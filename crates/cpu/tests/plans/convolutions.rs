//! Convolutions that are large enough for Winograd's method, or for several threads.

use microtome_compiler::Budget;
use microtome_cpu::CpuBackend;
use microtome_engine::backend::Backend;

use crate::support::{Case, Network, prepare};

/// A residual block with a 3×3 convolution. `pads` must add up to 2 on each axis.
fn block(shape: [usize; 4], pads: [i64; 4]) -> Case {
    let mut network = Network::new(1);
    let x = network.input(&[shape[0], 2, shape[2], shape[3]]);
    let x = network.convolution(&x, &[shape[1], 2, 1, 1], &[]);
    let y = network.convolution(
        &x,
        &[shape[1], shape[1], 3, 3],
        &[("pads", pads.to_vec().into())],
    );
    let y = network.node("Add", &[&y, &x], &[]);
    let y = network.node("Relu", &[&y], &[]);
    let y = network.node("GlobalAveragePool", &[&y], &[]);
    network.finish(&[&y])
}

#[test]
fn winograd_agrees_on_odd_sizes_and_uneven_padding() {
    for (shape, filters, pads) in [
        ([1, 32, 7, 9], 72, [1, 1, 1, 1]),
        ([2, 40, 9, 8], 32, [0, 3, 1, 0]),
    ] {
        let mut network = Network::new(2);
        let x = network.input(&shape);
        let y = network.convolution(
            &x,
            &[filters, shape[1], 3, 3],
            &[("pads", pads.to_vec().into())],
        );
        let y = network.node("Sigmoid", &[&y], &[]);

        let mut case = network.finish(&[&y]);
        case.check();
        assert!(
            case.kernels()
                .contains(&"winograd convolution + sigmoid".into())
        );
    }
}

#[test]
fn winograd_absorbs_a_residual_and_leaves_its_output_where_a_pool_reads_it() {
    let mut case = block([1, 32, 8, 7], [1; 4]);
    case.check();
    assert_eq!(
        case.kernels(),
        ["convolution", "winograd convolution + add + relu", "mean"]
    );
}

#[test]
fn winograd_can_be_switched_off_and_gives_way_to_a_tight_quota() {
    let case = block([1, 256, 8, 8], [1; 4]);
    let uses_it = |kernels: Vec<String>| kernels.iter().any(|line| line.contains("winograd"));
    let within = |bytes| {
        let plan = CpuBackend::new()
            .program(&Budget::new(bytes))
            .prepare(case.graph());
        uses_it(plan.unwrap().kernels())
    };

    // Its weights take 4 MiB, and the plain ones 2.25.
    assert!(within(32 << 20));
    assert!(!within(8 << 20));
    assert!(!within(3 << 20));
    assert!(!uses_it(
        prepare(&CpuBackend::new().winograd(false), case.graph()).kernels()
    ));
}

#[test]
fn a_strided_convolution_and_its_pool_are_shared_among_threads() {
    let mut network = Network::new(3);
    let x = network.input(&[1, 3, 21, 19]);
    let x = network.convolution(&x, &[136, 3, 3, 3], &[("strides", vec![2_i64, 2].into())]);
    let x = network.node("Tanh", &[&x], &[]);
    let x = network.node("MaxPool", &[&x], &[("kernel_shape", vec![3_i64, 2].into())]);
    network.finish(&[&x]).check();
}
