//! The attention kernel, across its blocks of queries and keys.

use microtome_compiler::builder::Attribute;
use microtome_convert::ElementType::{Bool, F32};

use crate::support::{Case, Network, floats};

/// Heads, groups, queries, keys, and the size of a head of keys and of values.
type Sizes = [usize; 6];

/// The `Attention` operator. All but the last `queries` keys come from a cache.
fn attention(
    sizes: Sizes,
    mask: Option<&str>,
    mut network: Network,
    attributes: &[(&str, Attribute)],
) -> Case {
    let [heads, groups, queries, keys, depth, width] = sizes;
    let q = network.input(&[1, heads, queries, depth]);
    let [k, v, past_k, past_v] = [
        (queries, depth),
        (queries, width),
        (keys - queries, depth),
        (keys - queries, width),
    ]
    .map(|(count, size)| network.input(&[1, groups, count, size]));
    let inputs = [&*q, &k, &v, mask.unwrap_or(""), &past_k, &past_v];
    let y = network.node("Attention", &inputs, attributes);
    network.finish(&[&y])
}

fn network() -> Network {
    Network::with_opset(1, 25)
}

#[test]
fn causal_windowed_and_capped_attention_hold_across_blocks() {
    let causal = || ("is_causal", 1_i64.into());
    let cases: [(Sizes, Vec<(&str, Attribute)>); 5] = [
        ([2, 1, 70, 150, 3, 5], vec![causal()]),
        (
            [1, 1, 200, 201, 2, 2],
            vec![causal(), ("left_window_size", 20_i64.into())],
        ),
        (
            [3, 1, 140, 141, 1, 1],
            vec![("right_window_size", 3_i64.into())],
        ),
        (
            [2, 2, 1, 530, 16, 16],
            vec![causal(), ("softcap", 1.5.into())],
        ),
        (
            [4, 1, 2, 800, 5, 16],
            vec![causal(), ("left_window_size", 300_i64.into())],
        ),
    ];
    for (sizes, attributes) in cases {
        attention(sizes, None, network(), &attributes).check();
    }
}

#[test]
fn blocks_that_a_mask_hides_change_nothing_whatever_they_hold() {
    const QUERIES: usize = 50;
    const KEYS: usize = 270;

    for hidden in [None, Some(f32::MIN), Some(f32::NEG_INFINITY)] {
        let mut network = network();
        let mask = network.typed_input(hidden.map_or(Bool, |_| F32), &[QUERIES, KEYS]);
        let mut case = attention([1, 1, QUERIES, KEYS, 2, 2], Some(&mask), network, &[]);

        case.check_with(|random, tensor| {
            if tensor.shape != [QUERIES, KEYS] {
                let rarity = if random.u8(..8) == 0 { 200 } else { u32::MAX };
                return floats(tensor, || match random.u32(..rarity) {
                    0 => f32::NAN,
                    _ => random.f32() * 4.0 - 2.0,
                });
            }
            // Now and then a query sees no key at all.
            let (seen, blind) = (
                [0..100, 260..KEYS, 0..KEYS][random.usize(..3)].clone(),
                random.usize(..3 * QUERIES),
            );
            let mut flags =
                (0..QUERIES * KEYS).map(|at| seen.contains(&(at % KEYS)) && at / KEYS != blind);
            match hidden {
                None => flags.map(u8::from).collect(),
                Some(hidden) => floats(tensor, || {
                    if flags.next() == Some(true) {
                        0.5
                    } else {
                        hidden
                    }
                }),
            }
        });
    }
}

#[test]
fn pytorchs_guard_gives_zeros_for_a_query_that_is_nan_and_keeps_a_value_that_is() {
    let mut network = network();
    let [q, k, v] = [[2, 5, 4], [2, 4, 7], [2, 7, 3]].map(|shape| network.input(&shape));
    let scores = network.node("MatMul", &[&q, &k], &[]);
    let weights = network.node("Softmax", &[&scores], &[]);
    let (is_nan, zero) = (
        network.node("IsNaN", &[&weights], &[]),
        network.constant(&[], &[0.0_f32]),
    );
    let weights = network.node("Where", &[&is_nan, &zero, &weights], &[]);
    let y = network.node("MatMul", &[&weights, &v], &[]);

    let mut case = network.finish(&[&y]);
    case.check_with(|random, tensor| {
        floats(tensor, || match random.u8(..60) {
            0 => f32::NAN,
            _ => random.f32(),
        })
    });
    assert_eq!(case.kernels(), ["attention"]);
}
