//! Operations without weights.

use microtome_convert::ElementType;
use zerocopy::IntoBytes;

use crate::support::{Network, floats};

const AWKWARD: [f32; 10] = [
    0.0,
    -0.0,
    1e-30,
    -30.0,
    30.0,
    -200.0,
    200.0,
    f32::INFINITY,
    f32::NEG_INFINITY,
    f32::NAN,
];

#[test]
fn functions_of_one_float_match_on_plain_and_awkward_values() {
    let operators = "Abs Neg Sqrt Exp Log Erf Tanh Sigmoid Relu LeakyRelu Elu HardSigmoid Softplus Gelu Floor Ceil Round Sign";
    for operator in operators.split(' ') {
        let mut network = Network::new(1);
        let x = network.input(&[1, 13]);
        let y = network.node(operator, &[&x], &[]);

        let mut case = network.finish(&[&y]);
        case.check();
        case.check_with(|random, tensor| floats(tensor, || AWKWARD[random.usize(..AWKWARD.len())]));
    }
}

#[test]
fn arithmetic_broadcasts_inputs_and_constants_on_either_side() {
    let shapes: [[&[usize]; 2]; 5] = [
        [&[1, 19], &[19]],
        [&[2, 1, 9], &[3, 1]],
        [&[], &[4, 3]],
        [&[1], &[1]],
        [&[2, 3, 4], &[2, 3, 4]],
    ];
    for operator in ["Add", "Sub", "Mul", "Div", "Min", "Max"] {
        for [left, right] in shapes {
            let mut network = Network::new(2);
            let (left, constant, right) = (
                network.input(left),
                network.weights(right),
                network.input(right),
            );
            let pairs = [[&*left, &*right], [&left, &constant], [&constant, &left]];
            let outputs = pairs.map(|pair| network.node(operator, &pair, &[]));

            let mut case = network
                .finish(&outputs.each_ref().map(String::as_str))
                .exact();
            case.check();
            case.check_with(|random, tensor| {
                floats(tensor, || AWKWARD[random.usize(2..AWKWARD.len())])
            });
        }
    }
}

#[test]
fn softmax_and_argmax_stay_within_each_row_on_any_axis() {
    for axis in 0..3 {
        let mut network = Network::new(3);
        let x = network.input(&[2, 3, 11]);
        let [soft, log, best] = ["Softmax", "LogSoftmax", "ArgMax"]
            .map(|operator| network.node(operator, &[&x], &[("axis", axis.into())]));

        let mut case = network.finish_typed(&[
            (&soft, ElementType::F32),
            (&log, ElementType::F32),
            (&best, ElementType::I64),
        ]);
        case.check();
        case.check_with(|random, tensor| floats(tensor, || [-1e4, 0.0, 90.0][random.usize(..3)]));
    }
}

#[test]
fn elements_of_every_size_are_transposed_sliced_joined_and_cast() {
    for element_type in [
        ElementType::U8,
        ElementType::I16,
        ElementType::I32,
        ElementType::I64,
    ] {
        let mut network = Network::new(4);
        let x = network.typed_input(element_type, &[3, 4, 5]);
        let turned = network.node("Transpose", &[&x], &[("perm", [2, 0, 1].into())]);
        let swapped = network.node("Transpose", &[&x], &[("perm", [1, 0, 2].into())]);
        let [start, end, axis, step] =
            [3_i64, 0, 2, -2].map(|value| network.constant(&[1], &[value]));
        let sliced = network.node("Slice", &[&x, &start, &end, &axis, &step], &[]);
        let joined = network.node("Concat", &[&sliced, &x, &sliced], &[("axis", 2.into())]);
        let cast = network.node("Cast", &[&turned], &[("to", 1.into())]);

        let outputs = [
            (&*turned, element_type),
            (&swapped, element_type),
            (&joined, element_type),
            (&cast, ElementType::F32),
        ];
        network.finish_typed(&outputs).exact().check();
    }
}

#[test]
fn a_bad_index_faults_its_own_row_alone() {
    let mut network = Network::new(5);
    let indices = network.typed_input(ElementType::I64, &[1, 2]);
    let table = network.weights(&[10, 3]);
    let x = network.node("Gather", &[&table, &indices], &[]);
    let x = network.node("Flatten", &[&x], &[]);
    let y = network.dense(&x, 6, 4);

    network.finish(&[&y]).check_with(|random, _| {
        let index = [0, 3, 9, -1, -10, 10, -11, i64::MIN][random.usize(..8)];
        [random.i64(0..10), index].as_bytes().to_vec()
    });
}

#[test]
fn an_input_can_be_an_output_or_be_empty() {
    let mut network = Network::new(6);
    let (x, empty) = (network.input(&[1, 3]), network.input(&[0, 3]));
    let [y, nothing] = [x, empty].map(|input| network.node("Identity", &[&input], &[]));

    network.finish(&[&y, &nothing]).exact().check();
}

#[test]
fn matrices_of_integers_and_of_doubles_are_multiplied_as_they_broadcast() {
    for element_type in [ElementType::I32, ElementType::F64] {
        for [left, right] in [
            [[2, 1, 7, 5], [1, 3, 5, 3]],
            [[2, 1, 9, 30], [2, 2, 30, 37]],
        ] {
            let mut network = Network::new(4);
            let [wide, narrow] =
                [element_type, ElementType::F32].map(|it| [("to", i64::from(it.to_onnx()).into())]);
            let [a, b] = [left, right].map(|shape| {
                let x = network.input(&shape);
                network.node("Cast", &[&x], &wide)
            });
            let y = network.node("MatMul", &[&a, &b], &[]);
            let y = network.node("Cast", &[&y], &narrow);

            let mut case = network.finish(&[&y]);
            assert!(case.kernels().contains(&"matmul".to_owned()));
            case.check();
        }
    }
}

#[test]
fn categories_are_looked_up_and_an_unknown_one_may_fault_its_row() {
    for zeros in [0, 1] {
        let mut network = Network::new(5);
        let x = network.input(&[3]);
        let attributes = [
            ("cats_int64s", [7_i64, -2, 3].into()),
            ("zeros", zeros.into()),
        ];
        let y = network.node("ai.onnx.ml.OneHotEncoder", &[&x], &attributes);
        let attributes = [
            ("keys_floats", [f32::NAN, 3.0, 0.5].into()),
            ("values_floats", [1.0_f32, 2.0, 4.0].into()),
        ];
        let z = network.node("ai.onnx.ml.LabelEncoder", &[&x], &attributes);

        let mut case = network.finish(&[&y, &z]).exact();
        assert!(case.kernels().contains(&"lookup".to_owned()));
        let values = [7.0, -2.0, 3.0, 7.0, -2.0, 3.0, 0.5, f32::NAN];
        case.check_with(|random, tensor| floats(tensor, || values[random.usize(..values.len())]));
    }
}
