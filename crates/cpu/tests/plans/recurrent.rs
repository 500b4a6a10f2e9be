//! LSTM, GRU and simple recurrent layers.

use microtome_convert::ElementType;
use zerocopy::IntoBytes;

use crate::support::{Attributes, Network, floats};

/// Checks both directions, with and without lengths, some of which are out of range.
fn check(operator: &str, gates: usize, attributes: Attributes) -> Vec<String> {
    let mut kernels = Vec::new();
    for (steps, sequences, features, units, ragged) in [(38, 1, 2, 3, false), (5, 3, 4, 9, true)] {
        let mut network = Network::new(1);
        let x = network.input(&[steps, sequences, features]);
        let input_weights = network.weights(&[2, gates * units, features]);
        let hidden_weights = network.weights(&[2, gates * units, units]);
        let bias = network.weights(&[2, 2 * gates * units]);
        let (lengths, initial) = match ragged {
            true => (
                network.typed_input(ElementType::I32, &[sequences]),
                network.input(&[2, sequences, units]),
            ),
            false => (String::new(), String::new()),
        };

        let common = [
            ("hidden_size", (units as i64).into()),
            ("direction", "bidirectional".into()),
        ];
        let inputs = [
            &*x,
            &input_weights,
            &hidden_weights,
            &bias,
            &lengths,
            &initial,
        ];
        let attributes = [&common, attributes].concat();
        let [sequence, _] = network.node_with_outputs(operator, &inputs, &attributes);
        let [_, last] = network.node_with_outputs(operator, &inputs, &attributes);

        let mut case = network.finish(&[&sequence, &last]);
        case.check_with(|random, tensor| match tensor.element_type {
            ElementType::F32 => floats(tensor, || random.f32() * 4.0 - 2.0),
            _ => [(); 3].map(|()| random.i32(0..=6)).as_bytes().to_vec(),
        });
        kernels = case.kernels();
    }
    kernels
}

#[test]
fn an_lstm_matches() {
    assert!(check("LSTM", 4, &[]).contains(&"lstm".to_owned()));
}

#[test]
fn a_gru_matches_wherever_it_resets() {
    for linear_before_reset in [0, 1] {
        let kernels = check(
            "GRU",
            3,
            &[("linear_before_reset", linear_before_reset.into())],
        );
        assert!(kernels.contains(&"gru".to_owned()));
    }
}

#[test]
fn a_simple_layer_matches() {
    assert!(check("RNN", 1, &[]).contains(&"rnn".to_owned()));
}

#[test]
fn a_cell_with_a_clip_matches() {
    for (operator, gates) in [("RNN", 1), ("GRU", 3), ("LSTM", 4)] {
        let kernels = check(operator, gates, &[("clip", 0.5.into())]);
        assert!(kernels.contains(&operator.to_lowercase()));
    }
    check(
        "GRU",
        3,
        &[("clip", 0.5.into()), ("linear_before_reset", 1.into())],
    );
}

#[test]
fn an_lstm_with_peepholes_matches() {
    let (mut network, units) = (Network::new(3), 11);
    let x = network.input(&[5, 2, 3]);
    let [input, hidden] = [3, units].map(|depth| network.weights(&[1, 4 * units, depth]));
    let peepholes = network.weights(&[1, 3 * units]);
    let inputs = [&*x, &input, &hidden, "", "", "", "", &peepholes];
    let y = network.node("LSTM", &inputs, &[]);

    let mut case = network.finish(&[&y]);
    assert!(case.kernels().contains(&"lstm".to_owned()));
    case.check();
}

#[test]
fn a_quantized_lstm_matches_its_dequantized_weights() {
    // With the second zero point some weights do not fit a byte.
    for (zero_point, features) in [(0_i8, 61), (9, 64)] {
        let (mut network, units) = (Network::new(2), 50);
        let x = network.input(&[6, 2, features]);
        let [input, hidden] = [features, units].map(|depth| {
            let codes = Vec::from_iter((0..depth * 4 * units).map(|_| network.random.i8(..)));
            let scales = Vec::from_iter((0..4 * units).map(|_| (1.0 + network.random.f32()) / 2e3));
            [
                network.constant(&[1, depth, 4 * units], &codes),
                network.constant(&[1, 4 * units], &scales),
                network.constant(&[1, 4 * units], &vec![zero_point; 4 * units]),
            ]
        });
        let bias = network.weights(&[1, 8 * units]);
        let inputs = [
            &*x, &input[0], &hidden[0], &bias, "", "", "", "", &input[1], &input[2], &hidden[1],
            &hidden[2],
        ];
        let hidden_size = [("hidden_size", (units as i64).into())];
        let y = network.node("com.microsoft.DynamicQuantizeLSTM", &inputs, &hidden_size);

        let mut case = network.finish(&[&y]);
        case.check();
        case.check_with(|random, tensor| match random.u8(..3) {
            0 => floats(tensor, || 0.0),
            1 => floats(tensor, || random.f32() * 1e-38),
            _ => floats(tensor, || {
                [random.f32(), f32::NAN][random.usize(..400) / 399]
            }),
        });
    }
}
