//! Resizing, sampling, top-k, scans, gathers and Fourier transforms.

use microtome_compiler::builder::Attribute;
use microtome_convert::ElementType::{F32, I32, I64};
use zerocopy::IntoBytes;

use crate::support::{Case, Network, floats};

fn finish(network: Network, outputs: &[String]) -> Case {
    network.finish(&Vec::from_iter(outputs.iter().map(String::as_str)))
}

/// Checks floats between -2 and 2, of which a few are NaN, and integers from -1 to `last`.
fn check(case: &mut Case, last: i64) {
    case.check_with(|random, tensor| match tensor.element_type {
        F32 => floats(tensor, || match random.usize(..4 * tensor.elements()) {
            0 => f32::NAN,
            _ => random.f32() * 4.0 - 2.0,
        }),
        _ => {
            // Most rows stay clear of both ends, where an index may be a fault.
            let range = if random.u8(..4) == 0 {
                -1..=last
            } else {
                0..=last - 1
            };
            let integer =
                |_| random.i64(range.clone()).as_bytes()[..tensor.element_type.size()].to_vec();
            (0..tensor.elements()).flat_map(integer).collect()
        }
    });
}

#[test]
fn a_resize_between_convolutions_keeps_their_layout() {
    for mode in ["nearest", "linear"] {
        let mut network = Network::new(1);
        let (x, scales) = (
            network.input(&[1, 3, 7, 9]),
            network.constant(&[4], &[1_f32, 1.0, 2.0, 2.0]),
        );
        let y = network.convolution(&x, &[10, 3, 3, 3], &[]);
        let y = network.node("Resize", &[&y, "", &scales], &[("mode", mode.into())]);
        let y = network.convolution(&y, &[4, 10, 1, 1], &[]);

        let mut case = network.finish(&[&y]);
        let kernels = case.kernels();
        let first = kernels
            .iter()
            .position(|kernel| kernel == "resize")
            .unwrap();
        assert_eq!(kernels[first + 1], "resize");
        for neighbour in [first - 1, first + 2] {
            assert!(kernels[neighbour].starts_with("conv"), "{kernels:?}");
        }
        case.check();
    }
}

#[test]
fn each_row_is_resized_with_its_own_region() {
    let mut network = Network::new(2);
    let (x, region) = (network.input(&[2, 31, 18]), network.input(&[4]));
    let sizes = network.constant(&[2], &[9_i64, 40]);
    let outputs = [
        ("nearest", 0_i64),
        ("linear", 0),
        ("cubic", 0),
        ("linear", 1),
    ]
    .map(|(mode, antialias)| {
        let attributes = [
            ("mode", mode.into()),
            ("antialias", antialias.into()),
            ("axes", [1_i64, 2].into()),
            (
                "coordinate_transformation_mode",
                "tf_crop_and_resize".into(),
            ),
            ("extrapolation_value", 3_f32.into()),
        ];
        network.node("Resize", &[&x, &region, "", &sizes], &attributes)
    });
    check(&mut finish(network, &outputs), 0);
}

#[test]
fn grids_are_sampled_in_either_layout() {
    for (image, grid) in [
        (&[2, 3, 5, 7][..], &[2, 9, 8, 2][..]),
        (&[1, 9, 3, 1, 4], &[1, 2, 3, 2, 3]),
    ] {
        let mut network = Network::new(3);
        let (x, grid) = (network.input(image), network.input(grid));
        let kinds = [
            ("nearest", "zeros"),
            ("linear", "zeros"),
            ("linear", "reflection"),
            ("cubic", "border"),
        ];
        let outputs = kinds.map(|(mode, padding)| {
            let attributes = [("mode", mode.into()), ("padding_mode", padding.into())];
            network.node("GridSample", &[&x, &grid], &attributes)
        });
        check(&mut finish(network, &outputs), 0);
    }
}

#[test]
fn boxes_of_any_size_are_pooled_promptly_and_a_missing_image_fails_its_row() {
    let mut network = Network::new(4);
    let (x, boxes) = (network.input(&[2, 35, 6, 5]), network.input(&[4, 4]));
    let images = network.typed_input(I64, &[4]);
    let kinds = [
        ("avg", 2_i64, 4_f32),
        ("max", 0, 6.0),
        ("avg", 0, 6.0),
        ("avg", 0, 1e9),
        ("max", 0, 1e38),
    ];
    let outputs = kinds.map(|(mode, ratio, scale)| {
        let attributes = [
            ("mode", mode.into()),
            ("sampling_ratio", ratio.into()),
            ("spatial_scale", scale.into()),
            ("output_width", 2_i64.into()),
        ];
        network.node("RoiAlign", &[&x, &boxes, &images], &attributes)
    });
    check(&mut finish(network, &outputs), 2);
}

#[test]
fn top_k_ranks_ties_zeros_and_nan_as_the_reference_does() {
    const VALUES: [f32; 7] = [
        0.0,
        -0.0,
        1.5,
        -1.5,
        f32::INFINITY,
        f32::NEG_INFINITY,
        f32::NAN,
    ];
    for (axis, count, largest) in [
        (1_i64, 1_i64, 1_i64),
        (1, 5, 0),
        (1, 20, 0),
        (1, 333, 1),
        (2, 2, 1),
    ] {
        let mut network = Network::new(5);
        let (x, count) = (
            network.input(&[2, 333, 3]),
            network.constant(&[1], &[count]),
        );
        let attributes = [("axis", axis.into()), ("largest", largest.into())];
        let [values, positions] = network.node_with_outputs("TopK", &[&x, &count], &attributes);

        let mut case = network
            .finish_typed(&[(&values, F32), (&positions, I64)])
            .exact();
        assert_eq!(case.kernels(), ["top k", "gather elements"]);
        case.check();
        case.check_with(|random, tensor| floats(tensor, || VALUES[random.usize(..VALUES.len())]));
    }
}

#[test]
fn top_k_ranks_the_extremes_of_integers() {
    const VALUES: [i64; 5] = [i64::MIN, -1, 0, 1 << 40, i64::MAX];
    for (count, largest) in [(2_i64, 1_i64), (5, 0), (20, 1), (200, 0)] {
        let mut network = Network::new(5);
        let (x, count) = (
            network.typed_input(I64, &[2, 200]),
            network.constant(&[1], &[count]),
        );
        let [_, positions] =
            network.node_with_outputs("TopK", &[&x, &count], &[("largest", largest.into())]);

        network
            .finish_typed(&[(&positions, I64)])
            .check_with(|random, tensor| {
                // Some lines hold nothing but the worst value.
                let first = random.usize(..VALUES.len());
                let kinds = first..random.usize(first..VALUES.len()) + 1;
                let draw = |_| VALUES[random.usize(kinds.clone())].to_ne_bytes();
                (0..tensor.elements()).flat_map(draw).collect()
            });
    }
}

#[test]
fn an_index_out_of_range_fails_its_own_row_of_a_gather_along_an_axis() {
    let mut network = Network::new(6);
    let x = network.input(&[3, 7, 40]);
    let (elements, rows) = (
        network.typed_input(I32, &[3, 9, 40]),
        network.typed_input(I64, &[3, 5, 1]),
    );
    let outputs = [
        network.node(
            "GatherElements",
            &[&x, &elements],
            &[("axis", 1_i64.into())],
        ),
        network.node("GatherND", &[&x, &rows], &[("batch_dims", 1_i64.into())]),
    ];
    let mut case = finish(network, &outputs).exact();
    assert_eq!(case.kernels(), ["gather elements"; 2]);
    check(&mut case, 7);
}

#[test]
fn running_totals_are_made_in_order_along_any_axis() {
    let mut network = Network::new(7);
    let x = network.input(&[2, 5, 300]);
    let mut outputs = Vec::new();
    for (axis, reverse, exclusive) in [(0_i64, 0_i64, 0_i64), (1, 1, 1), (2, 0, 1), (2, 1, 0)] {
        let axis = network.constant(&[], &[axis]);
        let attributes = [("reverse", reverse.into()), ("exclusive", exclusive.into())];
        outputs.extend(["CumSum", "CumProd"].map(|it| network.node(it, &[&x, &axis], &attributes)));
    }
    check(&mut finish(network, &outputs).exact(), 0);

    let mut network = Network::new(8);
    let x = network.input(&[3, 40]);
    let y = network.node("LogCumSumExp", &[&x], &[("axis", 1_i64.into())]);
    check(&mut network.finish(&[&y]), 0);
}

#[test]
fn a_transform_has_the_same_bits_alone_and_beside_others() {
    for length in [6, 60, 7 * 11, 37, 128] {
        let mut network = Network::new(9);
        let (real, complex) = (
            network.input(&[3, length, 1]),
            network.input(&[1, length, 2]),
        );
        let kinds = [
            (&real, 0, 1),
            (&complex, 0, 0),
            (&complex, 1, 0),
            (&complex, 1, 1),
        ];
        let outputs = kinds.map(|(x, inverse, onesided)| {
            let attributes = [
                ("inverse", Attribute::from(inverse)),
                ("onesided", onesided.into()),
            ];
            network.node("DFT", &[x], &attributes)
        });
        finish(network, &outputs).check();
    }
}

#[test]
fn an_output_is_transposed_before_it_is_enlarged() {
    let mut network = Network::new(1);
    let x = network.input(&[1, 3, 7, 9]);
    let scales = network.constant(&[4], &[1_f32, 1.0, 4.0, 4.0]);
    let y = network.convolution(&x, &[10, 3, 3, 3], &[]);
    let y = network.node("Resize", &[&y, "", &scales], &[("mode", "linear".into())]);
    let y = network.node("Sigmoid", &[&y], &[]);

    let mut case = network.finish(&[&y]);
    assert_eq!(
        case.kernels(),
        ["convolution", "transpose", "resize", "resize", "sigmoid"]
    );
    case.check();
}
