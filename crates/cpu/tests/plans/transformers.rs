//! Attention, layer normalisation, GELU and dynamic quantization, as exporters spell them.

use microtome_convert::ElementType;

use crate::support::{Network, floats, signed};

impl Network {
    fn with_number(&mut self, operator: &str, x: &str, number: f32) -> String {
        let number = self.constant(&[], &[number]);
        self.node(operator, &[x, &number], &[])
    }

    fn reshape(&mut self, x: &str, shape: &[usize]) -> String {
        let shape = self.constant(&[shape.len()], &signed(shape));
        self.node("Reshape", &[x, &shape], &[])
    }

    fn transpose(&mut self, x: &str, axes: &[usize]) -> String {
        self.node("Transpose", &[x], &[("perm", signed(axes).into())])
    }

    fn mean(&mut self, x: &str, axis: i64) -> String {
        let axes = self.constant(&[1], &[axis]);
        self.node("ReduceMean", &[x, &axes], &[])
    }
}

#[test]
fn attention_absorbs_its_transposes_scales_and_mask() {
    // Batch, queries, keys, heads and their size; then the shape of the mask.
    let cases: [([usize; 5], &[usize]); 5] = [
        ([1, 53, 50, 2, 12], &[1, 1, 1, 50]),
        ([2, 5, 7, 3, 33], &[2, 1, 5, 7]),
        ([1, 1, 9, 4, 8], &[9]),
        ([1, 4, 1, 2, 3], &[4, 1]),
        ([1, 100, 40, 1, 8], &[]),
    ];
    for (index, ([batch, queries, keys, heads, size], mask)) in cases.into_iter().enumerate() {
        let mut network = Network::new(1);
        let mut split = |length: usize, axes: [usize; 4]| {
            let x = network.input(&[batch, length, heads * size]);
            let x = network.reshape(&x, &[batch, length, heads, size]);
            network.transpose(&x, &axes)
        };
        let (mut q, mut k) = (split(queries, [0, 2, 1, 3]), split(keys, [0, 2, 3, 1]));
        let v = split(keys, [0, 2, 1, 3]);

        if index % 2 == 1 {
            (q, k) = (
                network.with_number("Mul", &q, 0.5),
                network.with_number("Mul", &k, 0.6),
            );
        }
        let mut scores = network.node("MatMul", &[&q, &k], &[]);
        if index % 2 == 0 {
            scores = network.with_number("Div", &scores, 3.0);
        }
        if !mask.is_empty() {
            let mask = network.input(mask);
            scores = network.node("Add", &[&mask, &scores], &[]);
        }
        let weights = network.node("Softmax", &[&scores], &[]);
        let y = network.node("MatMul", &[&weights, &v], &[]);
        let y = network.transpose(&y, &[0, 2, 1, 3]);
        let y = network.reshape(&y, &[batch, queries, heads * size]);

        let mut case = network.finish(&[&y]);
        case.check();
        assert_eq!(case.kernels(), ["attention"], "case {index}");
    }
}

#[test]
fn weights_that_are_an_output_or_sum_over_another_axis_are_not_fused_away() {
    for (axis, is_output) in [(-1_i64, true), (-2, false)] {
        let mut network = Network::new(2);
        let [q, k, v] = [[2, 6, 5], [1, 5, 6], [2, 6, 9]].map(|shape| network.input(&shape));
        let scores = network.node("MatMul", &[&q, &k], &[]);
        let weights = network.node("Softmax", &[&scores], &[("axis", axis.into())]);
        let y = network.node("MatMul", &[&weights, &v], &[]);
        let y = network.transpose(&y, &[2, 0, 1]);

        let mut case = network.finish(&[&*y, &weights][..1 + usize::from(is_output)]);
        case.check();
        assert_eq!(
            case.kernels().iter().filter(|it| *it == "matmul").count(),
            2
        );
    }
}

#[test]
fn a_layer_norm_is_one_step_in_either_spelling_and_a_mean_over_columns_is_not_one() {
    for axis in [-1, 0] {
        let mut network = Network::new(3);
        let x = network.input(&[37, 37]);
        let (gain, shift) = (network.weights(&[37]), network.weights(&[37]));
        let x = network.node("LayerNormalization", &[&x, &gain, &shift], &[]);

        let mean = network.mean(&x, axis);
        let centred = network.node("Sub", &[&x, &mean], &[]);
        let squares = network.with_number("Pow", &centred, 2.0);
        let variance = network.mean(&squares, axis);
        let variance = network.with_number("Add", &variance, 1e-3);
        let deviation = network.node("Sqrt", &[&variance], &[]);
        let y = network.node("Div", &[&centred, &deviation], &[]);
        let y = network.node("Mul", &[&gain, &y], &[]);
        let y = network.node("Add", &[&y, &shift], &[]);

        let mut case = network.finish(&[&y]);
        case.check_with(|random, tensor| floats(tensor, || 1000.0 + random.f32()));
        assert_eq!(case.kernels() == ["layer norm"; 2], axis == -1);
    }
}

#[test]
fn an_rms_norm_is_one_step_at_any_length() {
    for length in [2, 16, 37, 4100] {
        let mut network = Network::with_opset(3, 23);
        let (x, gain) = (network.input(&[5, length]), network.weights(&[length]));
        let y = network.node("RMSNormalization", &[&x, &gain], &[]);

        let mut case = network.finish(&[&y]);
        case.check();
        assert_eq!(case.kernels(), ["rms norm"]);
    }
}

#[test]
fn a_product_of_activations_takes_any_sizes_broadcasts_and_transposes() {
    let sizes = [
        [1, 300, 70],
        [250, 9, 130],
        [13, 64, 64],
        [40, 33, 1],
        [9, 1, 3],
    ];
    for (index, [lines, depth, columns]) in sizes.into_iter().enumerate() {
        let mut network = Network::new(6);
        let mut factor = |leading: usize, [height, width]: [usize; 2], is_transposed: bool| {
            if !is_transposed {
                return network.input(&[leading, height, width]);
            }
            let x = network.input(&[leading, width, height]);
            network.transpose(&x, &[0, 2, 1])
        };
        let left = factor(2, [lines, depth], index % 2 == 1);
        let right = factor(1 + index % 2, [depth, columns], index < 2);
        let y = network.node("MatMul", &[&left, &right], &[]);

        let mut case = network.finish(&[&y]);
        case.check();
        assert_eq!(case.kernels()[0], "matmul");
    }
}

#[test]
fn gelu_is_one_step_wherever_it_halves_and_nothing_else_is_taken_for_it() {
    for (place, half) in [(0, 0.5), (1, 0.5), (2, 0.5), (2, 0.4)] {
        let mut network = Network::new(4);
        let x = network.input(&[3, 11]);
        let y = network.with_number("Div", &x, 2_f32.sqrt());
        let y = network.node("Erf", &[&y], &[]);
        let y = network.with_number("Add", &y, 1.0);

        let mut values = [x, y];
        if place < 2 {
            values[place] = network.with_number("Mul", &values[place], half);
        }
        let mut y = network.node("Mul", &[&values[0], &values[1]], &[]);
        if place == 2 {
            y = network.with_number("Mul", &y, half);
        }

        let mut case = network.finish(&[&y]);
        case.check();
        assert_eq!(case.kernels() == ["gelu"], half == 0.5);
    }
}

#[test]
fn a_dynamically_quantized_layer_is_exact_for_any_depth_and_range_of_weights() {
    for (depth, columns, most, scales) in [(64, 264, 64, 264), (13, 9, 64, 1), (33, 70, 127, 70)] {
        let mut network = Network::new(5);
        let (x, residual) = (
            network.input(&[1, 5, depth]),
            network.input(&[1, 5, columns]),
        );
        let weights: Vec<i8> = (0..depth * columns)
            .map(|_| network.random.i8(-most..=most))
            .collect();
        let weights = network.constant(&[depth, columns], &weights);
        let (units, bias) = (network.weights(&[scales]), network.weights(&[columns]));

        let [bytes, scale, zero_point] =
            network.node_with_outputs("DynamicQuantizeLinear", &[&x], &[]);
        let scale = network.node("Mul", &[&scale, &units], &[]);
        let y = network.node("MatMulInteger", &[&bytes, &weights, &zero_point], &[]);
        let y = network.node("Cast", &[&y], &[("to", 1_i64.into())]);
        let y = network.node("Mul", &[&y, &scale], &[]);
        let y = network.node("Add", &[&bias, &y], &[]);
        let y = network.node("Add", &[&y, &residual], &[]);

        let outputs = [(&*y, ElementType::F32), (&bytes, ElementType::U8)];
        let mut case = network.finish_typed(&outputs).exact();
        case.check_with(|random, tensor| {
            let is_odd = random.u8(..6) == 0;
            floats(tensor, || match random.u8(..100) {
                0 if is_odd => f32::NAN,
                1 if is_odd => f32::INFINITY,
                _ => random.f32() * 3.0 - 1.0,
            })
        });
        for kernel in [
            "dynamic quantize",
            "quantized dense + cast + mul + add + add",
        ] {
            assert!(
                case.kernels().contains(&kernel.into()),
                "{:?}",
                case.kernels()
            );
        }
    }
}
