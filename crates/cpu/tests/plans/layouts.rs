//! Moves, and the operations that must find their elements after any of them.

use microtome_convert::ElementType;
use zerocopy::IntoBytes;

use crate::support::{Network, floats, signed};

/// A value, and its shape.
type Shaped = (String, Vec<usize>);

fn list(network: &mut Network, values: &[i64]) -> String {
    network.constant(&[values.len()], values)
}

fn slice(network: &mut Network, x: &str, [start, end, axis, step]: [i64; 4]) -> String {
    let [start, end, axis, step] = [start, end, axis, step].map(|it| list(network, &[it]));
    network.node("Slice", &[x, &start, &end, &axis, &step], &[])
}

fn reshape(network: &mut Network, x: &str, shape: &[usize]) -> String {
    let shape = list(network, &signed(shape));
    network.node("Reshape", &[x, &shape], &[])
}

fn random_step(network: &mut Network, (x, mut shape): Shaped) -> Shaped {
    let axis = network.random.usize(..shape.len());
    let (length, along) = (shape[axis], [("axis", (axis as i64).into())]);
    let y = match network.random.u8(..12) {
        0..3 => {
            let mut order: Vec<usize> = (0..shape.len()).collect();
            network.random.shuffle(&mut order);
            shape = order.iter().map(|&axis| shape[axis]).collect();
            network.node("Transpose", &[&x], &[("perm", signed(&order).into())])
        }
        3 => {
            network.random.shuffle(&mut shape);
            reshape(network, &x, &shape)
        }
        4 if length > 2 => {
            let [start, end, step] =
                [[1, 1000, 1], [1, 1000, 2], [-2, -1000, -1]][network.random.usize(..3)];
            shape[axis] = if step == 2 { length / 2 } else { length - 1 };
            slice(network, &x, [start, end, axis as i64, step])
        }
        5 => {
            shape[axis] = 2;
            let other = network.weights(&shape);
            shape[axis] = 2 * length + 2;
            network.node("Concat", &[&x, &other, &x], &along)
        }
        6 => {
            let indices = list(network, &[-1, 0, (length / 2) as i64]);
            shape[axis] = 3;
            network.node("Gather", &[&x, &indices], &along)
        }
        7 => network.node(["Softmax", "LogSoftmax"][length % 2], &[&x], &along),
        8 => {
            let axes = list(network, &[axis as i64]);
            let operator = ["ReduceMean", "ReduceMax", "ReduceMin"][network.random.usize(..3)];
            let reduced = network.node(operator, &[&x, &axes], &[]);
            network.node("Sub", &[&x, &reduced], &[])
        }
        9 => {
            let other = network.input(&shape);
            network.node("Add", &[&other, &x], &[])
        }
        _ => {
            let other = network.input(&shape[axis..]);
            network.node("Max", &[&x, &other], &[])
        }
    };
    (y, shape)
}

#[test]
fn any_series_of_moves_maps_and_reductions_matches() {
    for seed in 0..80 {
        let mut network = Network::new(seed);
        let mut shape: Vec<_> = [3, 4, 6, 20]
            .map(|most| network.random.usize(1..=most))
            .into();
        network.random.shuffle(&mut shape);
        let mut value = (network.input(&shape), shape);
        for _ in 0..6 {
            value = random_step(&mut network, value);
        }
        network.finish(&[&value.0]).check();
    }
}

#[test]
fn large_moves_and_reductions_are_shared_among_threads() {
    let mut network = Network::new(1);
    let x = network.input(&[1, 37, 331]);
    let turned = network.node("Transpose", &[&x], &[("perm", [0, 2, 1].into())]);
    let joined = network.node("Concat", &[&turned, &turned], &[("axis", 1.into())]);
    let indices = list(&mut network, &(0..300).rev().collect::<Vec<_>>());
    let picked = network.node("Gather", &[&x, &indices], &[("axis", 2.into())]);
    let soft = network.node("Softmax", &[&x], &[("axis", 1.into())]);
    let total = network.node("ReduceMean", &[&x], &[]);
    let tall = reshape(&mut network, &x, &[331, 37]);
    let axes = list(&mut network, &[0]);
    let columns = network.node("ReduceSum", &[&tall, &axes], &[]);

    network
        .finish(&[&joined, &picked, &soft, &total, &columns])
        .check();
}

#[test]
fn extremes_keep_nan_and_positions_name_the_first_best() {
    let values = [
        f32::NAN,
        f32::INFINITY,
        f32::NEG_INFINITY,
        1.0,
        0.0,
        -0.0,
        -1.0,
    ];
    for (axis, shape) in [(1, [2, 70]), (1, [5, 3]), (1, [17, 9]), (0, [70, 19])] {
        let mut network = Network::new(2);
        let (x, axes) = (network.input(&shape), list(&mut network, &[axis]));
        let [min, max] = ["ReduceMin", "ReduceMax"].map(|it| network.node(it, &[&x, &axes], &[]));
        let [first, last] =
            ["ArgMin", "ArgMax"].map(|it| network.node(it, &[&x], &[("axis", axis.into())]));

        let (float, index) = (ElementType::F32, ElementType::I64);
        let outputs = [
            (&*min, float),
            (&max, float),
            (&first, index),
            (&last, index),
        ];
        let mut case = network.finish_typed(&outputs).exact();
        case.check();
        case.check_with(|random, tensor| {
            floats(tensor, || {
                values[if random.u8(..20) == 0 {
                    random.usize(..7)
                } else {
                    random.usize(3..7)
                }]
            })
        });
    }
}

#[test]
fn a_convolutional_network_is_transposed_only_to_shuffle_and_for_its_output() {
    let mut network = Network::new(3);
    let x = network.input(&[1, 3, 6, 5]);
    let x = network.convolution(&x, &[16, 3, 1, 1], &[]);

    // A split, a pad and a join.
    let half = slice(&mut network, &x, [8, 16, 1, 1]);
    let pads = list(&mut network, &[0, 0, 1, 1, 0, 0, 1, 1]);
    let padded = network.node("Pad", &[&half, &pads], &[("mode", "reflect".into())]);
    let branch = network.convolution(&padded, &[8, 8, 3, 3], &[]);
    let x = network.node("Concat", &[&x, &branch], &[("axis", 1.into())]);

    // A shuffle of the channels, and squeeze-and-excite.
    let x = reshape(&mut network, &x, &[1, 2, 12, 6, 5]);
    let x = network.node("Transpose", &[&x], &[("perm", [0, 2, 1, 3, 4].into())]);
    let x = reshape(&mut network, &x, &[1, 24, 6, 5]);
    let x = network.convolution(&x, &[24, 24, 1, 1], &[]);
    let means = network.node("GlobalAveragePool", &[&x], &[]);
    let gate = network.convolution(&means, &[24, 24, 1, 1], &[]);
    let x = network.node("Mul", &[&x, &gate], &[]);

    // A dense layer on each pixel, and a softmax over the channels.
    let pixels = network.node("Transpose", &[&x], &[("perm", [0, 2, 3, 1].into())]);
    let weights = network.weights(&[24, 24]);
    let pixels = network.node("MatMul", &[&pixels, &weights], &[]);
    let planes = network.node("Transpose", &[&pixels], &[("perm", [0, 3, 1, 2].into())]);
    let x = network.node("Add", &[&x, &planes], &[]);
    let y = network.node("Softmax", &[&x], &[("axis", 1.into())]);

    let mut case = network.finish(&[&y]);
    let kernels = case.kernels();
    let transposes = kernels.iter().filter(|kernel| *kernel == "transpose");
    assert_eq!(transposes.count(), 2, "{kernels:?}");
    case.check();
}

#[test]
fn a_group_norm_reads_either_layout_and_takes_the_maps_after_it() {
    for (groups, side, is_planar) in [(12, 9, false), (3, 9, false), (1, 3, false), (1, 27, true)] {
        let mut network = Network::new(4);
        let mut x = network.input(&[2, 12, side, side]);
        if !is_planar {
            x = network.convolution(&x, &[12, 12, 1, 1], &[]);
        }
        let runs = reshape(&mut network, &x, &[2, groups, 12 / groups * side * side]);
        let [gain, shift] = [(); 2].map(|()| network.weights(&[groups]));
        let runs = network.node("InstanceNormalization", &[&runs, &gain, &shift], &[]);
        let x = reshape(&mut network, &runs, &[2, 12, side, side]);
        let y = network.node("Tanh", &[&x], &[]);

        let mut case = network.finish(&[&y]);
        // Numbers that are one for each group may be copied to one for each channel.
        let mut kernels = case.kernels();
        kernels.retain(|kernel| kernel != "copy");
        let expected = ["moments", "standardize + mul + add + tanh"];
        assert!(
            kernels.windows(2).any(|pair| pair == expected),
            "{kernels:?}"
        );
        case.check();
    }
}

#[test]
fn pools_match_with_any_axes_channels_and_windows() {
    for seed in 0..40 {
        let mut network = Network::new(seed);
        let random = &mut network.random;
        let sides = [&[70][..], &[9, 21], &[9, 21], &[4, 5, 6]][random.usize(..4)];
        let shape = [&[1, [1, 3, 17, 70][random.usize(..4)]], sides].concat();
        let kernel: Vec<_> = sides
            .iter()
            .map(|&side| random.usize(1..=side.min(8)))
            .collect();
        let strides: Vec<_> = sides.iter().map(|_| random.usize(1..3)).collect();
        let pads: Vec<_> = kernel
            .repeat(2)
            .iter()
            .map(|&kernel| random.usize(..kernel))
            .collect();
        let mut attributes = vec![
            ("kernel_shape", signed(&kernel).into()),
            ("strides", signed(&strides).into()),
            ("pads", signed(&pads).into()),
        ];
        if seed % 3 == 0 {
            attributes.push(("count_include_pad", 1.into()));
        }
        let operator = if seed % 3 == 1 {
            "MaxPool"
        } else {
            "AveragePool"
        };
        if shape.iter().chain(&kernel).product::<usize>() > 60_000 {
            continue;
        }

        let x = network.input(&shape);
        let y = network.node(operator, &[&x], &attributes);
        let mut case = network.finish(&[&y]);
        assert!(case.kernels().iter().all(|it| !it.contains("generic")));
        case.check();
    }
}

#[test]
fn scattered_updates_keep_their_order_and_a_bad_position_faults_its_row() {
    let reductions = ["none", "add", "mul", "min", "max"].map(|it| [(it, 1), (it, 2100)]);
    for &(reduction, width) in reductions.as_flattened() {
        let mut network = Network::new(5);
        let (data, updates) = (network.input(&[40, width]), network.input(&[3, width]));
        let positions = network.typed_input(ElementType::I64, &[3, 1]);
        let y = network.node(
            "ScatterND",
            &[&data, &positions, &updates],
            &[("reduction", reduction.into())],
        );

        let mut case = network.finish(&[&y]).exact();
        assert!(case.kernels().contains(&"scatter".to_owned()));
        case.check_with(|random, tensor| match tensor.element_type {
            ElementType::F32 => floats(tensor, || random.f32()),
            _ => [(); 3]
                .map(|()| [0, 0, 17, 17, 39, -1, -1, 40_i64][random.usize(..8)])
                .as_bytes()
                .to_vec(),
        });
    }
}

#[test]
fn a_few_series_are_woven_together_and_taken_apart() {
    for count in 2..=5 {
        let mut network = Network::new(6);
        let (planes, pixels) = (
            network.input(&[2, count, 37]),
            network.input(&[2, 1100, count]),
        );
        let [woven, apart] = [planes, pixels]
            .map(|x| network.node("Transpose", &[&x], &[("perm", [0, 2, 1].into())]));
        network.finish(&[&woven, &apart]).exact().check();
    }
}

#[test]
fn products_and_reductions_of_other_types_take_each_line_in_order() {
    use ElementType::{F32, F64, I32, I64};

    for (axis, shape) in [(0, [5, 2, 700]), (1, [3, 9, 4]), (2, [90, 3, 7])] {
        for element_type in [F32, F64, I32, I64] {
            let mut network = Network::new(7);
            let (x, axes) = (network.input(&shape), list(&mut network, &[axis]));
            let x = network.node(
                "Cast",
                &[&x],
                &[("to", i64::from(element_type.to_onnx()).into())],
            );
            let folds = ["ReduceProd", "ReduceSum", "ReduceMin", "ReduceMax"]
                .map(|it| (network.node(it, &[&x, &axes], &[]), element_type));
            let positions = ["ArgMin", "ArgMax"]
                .map(|it| (network.node(it, &[&x], &[("axis", axis.into())]), I64));

            let outputs = folds
                .iter()
                .chain(&positions)
                .map(|(name, own)| (&**name, *own));
            let mut case = network.finish_typed(&Vec::from_iter(outputs));
            assert!(case.kernels().iter().all(|it| !it.contains("generic")));
            case.check_with(|random, tensor| floats(tensor, || random.f32() * 8.0 - 4.0));
        }
    }
}
