//! Layers in 8-bit integers, which must match the reference to the bit.

use microtome_compiler::decompose;
use microtome_compiler::evaluate::run_graph;
use microtome_compiler::ir::{Node, Op};
use microtome_convert::ElementType;

use crate::support::{Attributes, Case, Network, RandomConvolution, floats};

/// One layer between quantization nodes. The seed's low bits choose among the forms that it can take.
fn layer(
    seed: u64,
    operator: &str,
    input: &[usize],
    shape: &[usize],
    attributes: Attributes,
) -> Case {
    let [signed, narrow, offset, float_output] = [0, 1, 2, 3].map(|bit| seed >> bit & 1 == 1);
    let mut network = Network::new(seed);
    let zero_point = |network: &mut Network| {
        let byte = network.random.u8(..);
        if signed {
            network.constant(&[], &[byte.cast_signed()])
        } else {
            network.constant(&[], &[byte])
        }
    };
    let element_type = if signed {
        ElementType::I8
    } else {
        ElementType::U8
    };

    let x = network.typed_input(element_type, input);
    let (scale, zero) = (network.constant(&[], &[0.02_f32]), zero_point(&mut network));
    let x = network.node("DequantizeLinear", &[&x, &scale, &zero], &[]);

    let random = &mut network.random;
    let ends = if narrow {
        [-60, 60, 3]
    } else {
        [i8::MIN, i8::MAX, 3]
    };
    let weights: Vec<i8> = (0..shape.iter().product())
        .map(|_| ends[random.usize(..3)])
        .collect();
    let scales: Vec<f32> = (0..shape[0])
        .map(|_| 0.001 + random.f32() * 0.003)
        .collect();
    let zeros: Vec<i8> = (0..shape[0])
        .map(|_| if offset { random.i8(-4..5) } else { 0 })
        .collect();
    let weights = network.constant(shape, &weights);
    let (scales, zeros) = (
        network.constant(&shape[..1], &scales),
        network.constant(&shape[..1], &zeros),
    );
    let weights = network.node(
        "DequantizeLinear",
        &[&weights, &scales, &zeros],
        &[("axis", 0.into())],
    );

    let y = network.node(operator, &[&x, &weights], attributes);
    if float_output {
        return network.finish(&[&y]);
    }
    let (scale, zero) = (network.constant(&[], &[0.03_f32]), zero_point(&mut network));
    let y = network.node("QuantizeLinear", &[&y, &scale, &zero], &[]);
    let case = network.finish_typed(&[(&y, element_type)]);
    assert!(
        case.kernels().iter().any(|it| it.starts_with("quantized")),
        "{:?}",
        case.kernels()
    );
    case
}

fn check_at_the_extremes(case: &mut Case) {
    case.check();
    case.check_with(|random, tensor| {
        (0..tensor.bytes())
            .map(|_| [0, 127, 128, 255][random.usize(..4)])
            .collect()
    });
}

#[test]
fn dense_layers_are_exact_over_the_whole_range() {
    for seed in 0..16 {
        for [depth, columns] in [[1, 1], [7, 19], [64, 70]] {
            let mut case = layer(
                seed,
                "Gemm",
                &[1, depth],
                &[columns, depth],
                &[("transB", 1.into())],
            );
            check_at_the_extremes(&mut case);
        }
    }
}

#[test]
fn convolutions_are_exact_over_the_whole_range() {
    for seed in 0..64 {
        let RandomConvolution {
            input,
            weights,
            attributes,
        } = RandomConvolution::new(&mut fastrand::Rng::with_seed(seed));
        check_at_the_extremes(&mut layer(seed, "Conv", &input, &weights, &attributes));
    }
}

#[test]
fn quantizing_and_dequantizing_match() {
    let mut network = Network::new(1);
    let x = network.input(&[1, 37]);
    let (scale, zero) = (
        network.constant(&[], &[0.01_f32]),
        network.constant(&[], &[-7_i8]),
    );
    let quantized = network.node("QuantizeLinear", &[&x, &scale, &zero], &[]);
    let y = network.node("DequantizeLinear", &[&quantized, &scale, &zero], &[]);

    network
        .finish_typed(&[(&quantized, ElementType::I8), (&y, ElementType::F32)])
        .exact()
        .check();
}

#[test]
fn integer_operators_are_exact_with_a_zero_point_in_each_row() {
    for seed in 0..24 {
        let mut network = Network::new(seed);
        let RandomConvolution {
            input,
            mut weights,
            attributes,
        } = RandomConvolution::new(&mut network.random);
        let (operator, input, attributes) = match seed % 3 {
            0 => {
                weights = vec![network.random.usize(1..200), network.random.usize(1..90)];
                (
                    "MatMulInteger",
                    vec![network.random.usize(1..40), weights[0]],
                    Vec::new(),
                )
            }
            _ => {
                // Enough filters for their zero points to stay in the weights.
                weights[0] *= if seed % 6 == 1 && input.len() < 5 {
                    32
                } else {
                    1
                };
                ("ConvInteger", input, attributes)
            }
        };

        let element_type = [ElementType::U8, ElementType::I8][usize::from(seed % 4 == 0)];
        let (x, zero) = (
            network.typed_input(element_type, &input),
            network.typed_input(element_type, &[]),
        );
        let bytes: Vec<u8> = (0..weights.iter().product())
            .map(|_| network.random.u8(..))
            .collect();
        let weights_zero = [128, 131_u8][usize::from(seed % 5 > 0)];
        let (weights, weights_zero) = (
            network.constant(&weights, &bytes),
            network.constant(&[], &[weights_zero]),
        );
        let y = network.node(operator, &[&x, &weights, &zero, &weights_zero], &attributes);

        let mut case = network.finish_typed(&[(&y, ElementType::I32)]);
        case.check();
        assert!(
            case.kernels()
                .iter()
                .any(|name| name.starts_with("quantized"))
        );
    }
}

#[test]
fn dynamic_quantization_keeps_an_image_where_it_lies_and_equals_its_decomposition() {
    let mut network = Network::new(2);
    let x = network.input(&[1, 5, 6, 7]);
    let x = network.node("Transpose", &[&x], &[("perm", [0, 3, 1, 2].into())]);
    let [bytes, scale, zero] = network.node_with_outputs("DynamicQuantizeLinear", &[&x], &[]);
    let weights = network.constant(&[1, 7, 1, 1], &[3_u8, 200, 0, 17, 255, 90, 1]);
    let y = network.node("ConvInteger", &[&bytes, &weights, &zero], &[]);

    let outputs = [(&*y, ElementType::I32), (&scale, ElementType::F32)];
    let mut case = network.finish_typed(&outputs).exact();
    case.check();
    assert!(!case.kernels().contains(&"transpose".into()));

    let whole = case.graph();
    let is_dynamic = |node: &Node| matches!(node.op, Op::DynamicScale | Op::DynamicQuantize);
    let spelled = decompose(&whole, is_dynamic).unwrap().unwrap();
    assert!(!spelled.nodes().iter().any(is_dynamic));
    for (offset, spread) in [(-1.0, 3.0), (2.0, 1.0), (-2.0, 1.0), (0.0, 0.0)] {
        let input = floats(&whole.input_types()[0], || {
            offset + spread * case.random.f32()
        });
        assert_eq!(run_graph(&spelled, &[&input]), run_graph(&whole, &[&input]));
    }
}

#[test]
fn depthwise_filters_slide_over_bytes_of_either_sign() {
    for seed in 0..8 {
        let RandomConvolution {
            mut input,
            weights,
            attributes,
        } = RandomConvolution::depthwise(&mut fastrand::Rng::with_seed(seed), 48);
        // So large an input is made channels-last beforehand.
        input[0] = 9000_usize.div_ceil(input[1..].iter().product());
        layer(seed, "Conv", &input, &weights, &attributes)
            .exact()
            .check();
    }
}
