//! Convolutions that are transposed, or large enough for Winograd's method or for several threads.

use microtome_compiler::Budget;
use microtome_cpu::CpuBackend;
use microtome_engine::backend::Backend;

use crate::support::{Case, Network, RandomConvolution, prepare, signed};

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

#[test]
fn random_transposed_convolutions_match_and_have_a_kernel() {
    for seed in 0..60 {
        let mut network = Network::new(seed);
        let RandomConvolution {
            mut input,
            mut weights,
            mut attributes,
        } = RandomConvolution::new(&mut network.random);
        let (axes, filters) = (input.len() - 2, input[1]);
        // The transpose of that convolution, with any stride, on a smaller input.
        input[1] = weights[0];
        input[2..]
            .iter_mut()
            .for_each(|length| *length = (*length - 2).min(9 / axes));
        weights[2..]
            .iter_mut()
            .for_each(|kernel| *kernel += network.random.usize(..4 - axes));
        let mut draw = |count, high| signed(&[0; 6].map(|_| network.random.usize(..high))[..count]);
        let strides: Vec<_> = draw(axes, 5 - axes / 2).iter().map(|it| it + 1).collect();
        let extra: Vec<_> = strides
            .iter()
            .zip(draw(axes, 3))
            .map(|(stride, it)| it % stride)
            .collect();
        attributes.retain(|(name, _)| ["group", "dilations"].contains(name));
        attributes.extend([
            ("strides", strides.into()),
            ("output_padding", extra.into()),
            ("pads", draw(2 * axes, 2).into()),
        ]);

        let (x, weights, bias) = (
            network.input(&input),
            network.weights(&weights),
            network.weights(&[filters]),
        );
        let y = network.node("ConvTranspose", &[&x, &weights, &bias], &attributes);
        let function = ["Relu", "Tanh"][usize::from(seed % 2 == 0)];
        let y = network.node(function, &[&y], &[]);

        let mut case = network.finish(&[&y]);
        case.check();
        let name = format!("transposed convolution + {}", function.to_lowercase());
        assert!(case.kernels().contains(&name), "{:?}", case.kernels());
    }
}

#[test]
fn a_transposed_convolution_may_have_more_phases_than_a_tile_has_columns() {
    let mut network = Network::new(4);
    let (x, weights) = (network.input(&[1, 2, 40]), network.weights(&[2, 7, 100]));
    let attributes = [("strides", [48].into()), ("pads", [70, 31].into())];
    let y = network.node("ConvTranspose", &[&x, &weights], &attributes);
    network.finish(&[&y]).check();
}

#[test]
fn parts_may_end_anywhere_in_a_line_or_an_image() {
    for (input, weights, groups, dilation) in [
        (&[1, 2, 5000][..], &[3, 2, 3][..], 1, 5),
        (&[1, 1, 3, 2100], &[2, 1, 2, 2], 1, 1),
        (&[3, 2, 37, 29], &[2, 2, 3, 1], 1, 1),
        (&[1, 300, 13, 13], &[300, 1, 2, 2], 300, 1),
        (&[1, 160, 6, 6], &[400, 2, 2, 1], 80, 2),
    ] {
        let (mut network, axes) = (Network::new(5), input.len() - 2);
        let x = network.input(input);
        let attributes = [
            ("group", groups.into()),
            ("dilations", vec![dilation; axes].into()),
            ("pads", vec![1_i64; 2 * axes].into()),
        ];
        let y = network.convolution(&x, weights, &attributes);
        let y = network.node("Abs", &[&y], &[]);
        network.finish(&[&y]).check();
    }
}

#[test]
fn padding_that_dwarfs_the_image_takes_no_memory() {
    let (mut network, far) = (Network::new(6), 1_i64 << 19);
    let x = network.input(&[1, 2, 4, 4]);
    let attributes = [("dilations", [far; 2].into()), ("pads", [far; 4].into())];
    let y = network.convolution(&x, &[3, 2, 3, 3], &attributes);

    let mut case = network.finish(&[&y]);
    case.check();
    assert_eq!(case.kernels()[0], "convolution");
    assert!(prepare(&CpuBackend::new(), case.graph()).lane_bytes() < 1 << 20);
}

#[test]
fn dilated_filters_read_their_input_in_place_however_much_of_them_overhangs_it() {
    for (lengths, groups, dilation) in [
        (&[7, 9][..], 1, 4_i64),
        (&[5, 3], 2, 6),
        (&[70], 1, 3),
        (&[3, 2, 4], 1, 2),
    ] {
        let (mut network, axes) = (Network::new(7), lengths.len());
        let x = network.input(&[&[1, 1], lengths].concat());
        let x = network.convolution(&x, &[vec![48 * groups, 1], vec![1; axes]].concat(), &[]);
        let attributes = [
            ("group", signed(&[groups])[0].into()),
            ("dilations", vec![dilation; axes].into()),
            ("pads", vec![dilation; 2 * axes].into()),
        ];
        let y = network.convolution(&x, &[vec![10, 48], vec![3; axes]].concat(), &attributes);
        network.finish(&[&y]).check();
    }
}

#[test]
fn depthwise_filters_of_any_width_slide_along_lines_of_any_length() {
    for (seed, channels) in (0..8).zip([5, 16, 41, 24].into_iter().cycle()) {
        let mut network = Network::new(seed);
        let RandomConvolution {
            input,
            weights,
            attributes,
        } = RandomConvolution::depthwise(&mut network.random, channels);
        let x = network.input(&input);
        // The first layer makes the image channels-last.
        let x = network.convolution(&x, &[input[1], input[1], 1, 1], &[]);
        let y = network.convolution(&x, &weights, &attributes);
        let y = network.node("Relu", &[&y], &[]);
        network.finish(&[&y]).check();
    }
}
