//! What graphs are lowered to. No card takes part.

mod zoo;

use microtome_compiler::{Budget, ErrorKind, Graph};
use microtome_convert::ElementType::F32;
use microtome_cuda::variants::Family;
use microtome_cuda::{Precision, lower, rehearse};
use microtome_engine::probe::Layer;
use zoo::serial::{deep_tree, dot_product, narrow_rnn};

const NORM: &str = "standardize + mul + add";

fn labels(graph: &Graph, precision: Precision) -> Vec<String> {
    let launches = lower(graph, precision).unwrap().launches;
    launches.into_iter().map(|launch| launch.label).collect()
}

fn zoo_labels(name: &str, precision: Precision) -> Vec<String> {
    labels(&zoo::graph(zoo::named(name)), precision)
}

#[test]
fn a_convolution_takes_its_residual_and_relu_and_stays_channels_last() {
    assert_eq!(
        zoo_labels("residual_block", Precision::F16),
        [
            "interleave",
            "convolution + relu",
            "pool",
            "convolution + add + relu",
            "convolution",
            "convolution",
            "convolution + add + relu",
            "mean",
            "dense",
        ]
    );
}

#[test]
fn an_encoder_layer_is_seven_launches_in_f16_however_it_was_exported() {
    for name in ["eager_encoder", "guarded_encoder", "short_encoder"] {
        let mut labels = zoo_labels(name, Precision::F16);
        // The mask, and the norm ahead of the layer.
        labels.retain(|label| label != "less + select");
        assert_eq!(
            labels[1..],
            [
                "3 dense",
                "attention",
                "dense + add",
                NORM,
                "dense + gelu",
                "dense + add",
                NORM
            ],
            "{name}"
        );
    }
}

#[test]
fn nothing_is_approximated_or_narrowed_unless_f16_is_asked_for() {
    for precision in [Precision::F32, Precision::Tf32] {
        let launches = lower(&zoo::graph(zoo::named("eager_encoder")), precision)
            .unwrap()
            .launches;

        assert!(launches.iter().any(|launch| launch.label == "gelu"));
        for launch in launches {
            let name = launch.call.kernel.name();
            let source = launch.source.as_deref().unwrap_or_default();
            assert!(!name.contains("f16"), "{name}");
            assert!(
                !source.contains("Half") && !source.contains("quick_"),
                "{source}"
            );
        }
    }
}

#[test]
fn no_library_applies_a_relu_to_float32() {
    for precision in [Precision::F32, Precision::Tf32] {
        let labels = zoo_labels("image_classifier", precision);
        assert_eq!(labels[1..4], ["convolution", "relu", "pool"]);
    }
}

#[test]
fn heads_of_another_depth_run_as_separate_products() {
    let labels = zoo_labels("narrow_encoder", Precision::F16);

    assert_eq!(labels.iter().filter(|&label| label == "matmul").count(), 2);
}

#[test]
fn grouped_heads_and_an_rms_norm_are_one_launch_each() {
    let launches = |name| {
        let mut labels = zoo_labels(name, Precision::F16);
        // These turn the inputs and the output to and from `float32`.
        labels.retain(|label| label != "convert" && label != "copy");
        labels
    };

    assert_eq!(launches("grouped_attention"), ["attention"]);
    assert_eq!(launches("rms_norm"), ["rms norm + mul"]);
}

#[test]
fn attention_that_is_spelled_out_moves_each_tensor_once() {
    let labels = zoo_labels("eager_encoder", Precision::F32);

    // The queries are moved by the launch that scales them.
    let launches = labels.iter().flat_map(|label| label.split(", "));
    let moves = launches.filter(|label| ["copy", "convert"].contains(label));
    assert_eq!(moves.count(), 3, "{labels:?}");
}

#[test]
fn a_value_with_two_readers_is_not_fused_away() {
    let graph = zoo::graph(|net| {
        let (x, _) = zoo::mlp(net, &[4, 4]);
        let y = net.apply("Relu", &x);
        (net.node("Sub", &[&y, &x], &[]), F32)
    });

    assert_eq!(labels(&graph, Precision::F32), ["dense", "relu + sub"]);
}

#[test]
fn a_depthwise_convolution_takes_any_activation() {
    let labels = zoo_labels("mobile_block", Precision::F16);

    assert!(
        labels.contains(&"convolution + sigmoid + mul".to_owned()),
        "{labels:?}"
    );
}

#[test]
fn transposes_to_and_from_channels_last_are_no_launches() {
    let labels = zoo_labels("next_block", Precision::F16);

    assert!(!labels.contains(&"copy".to_owned()), "{labels:?}");
    assert_eq!(labels.iter().filter(|&it| it == "convert").count(), 1);
}

#[test]
fn attention_of_any_usual_depth_is_one_launch_whatever_edits_its_scores() {
    for name in ["biased", "deep", "deepest", "causal", "windowed"] {
        let labels = zoo_labels(&format!("{name}_attention"), Precision::F16);
        assert!(labels.contains(&"attention".to_owned()), "{labels:?}");
        assert!(!labels.contains(&"matmul".to_owned()), "{labels:?}");
    }
}

#[test]
fn pieces_are_written_into_their_concatenations_and_slices_read_in_place() {
    let labels = zoo_labels("growing_concatenations", Precision::F16);
    let is_move = |label: &&String| label.contains("concat") || label.contains("copy");
    assert_eq!(labels.iter().find(is_move), None, "{labels:?}");
}

#[test]
fn layers_of_bytes_and_transposed_ones_use_the_tensor_cores() {
    for (name, count) in [
        ("integer_convolutions", 2),
        ("integer_dense", 2),
        ("upsamplings", 3),
    ] {
        let launches = lower(&zoo::graph(zoo::named(name)), Precision::F16)
            .unwrap()
            .launches;
        let products = launches
            .iter()
            .filter(|it| matches!(it.family, Family::Product(_)));
        assert_eq!(products.count(), count, "{name}");
    }
}

#[test]
fn lengths_and_constants_are_not_in_a_kernels_source() {
    let sources = |tokens: usize, factor: f32| {
        let graph = zoo::graph(|net| {
            let (x, gain) = (net.input(&[tokens, 3, 5, 8]), net.weights(&[8], 1));
            let x = net.transpose(&x, [1, 0, 2, 3]);
            let x = net.with_scalar("Sub", &x, factor);
            (net.node("Mul", &[&x, &gain], &[]), F32)
        });
        let launches = lower(&graph, Precision::F16).unwrap().launches;
        Vec::from_iter(launches.into_iter().map(|it| it.source.unwrap()))
    };

    assert_eq!(sources(7, 0.5).len(), 1);
    assert_eq!(sources(7, 0.5), sources(1000, 3.0));
}

#[test]
fn only_small_dense_networks_are_resident() {
    let is_resident = |(_, recipe): &&(&str, zoo::Recipe)| {
        lower(&zoo::graph(recipe), Precision::F32)
            .unwrap()
            .resident
            .is_some()
    };
    let names: Vec<_> = zoo::ZOO
        .iter()
        .filter(is_resident)
        .map(|entry| entry.0)
        .collect();

    assert_eq!(names, ["tiny_mlp", "odd_mlp", "mid_mlp", "classifier"]);
}

#[test]
fn what_cannot_run_is_refused_by_name() {
    let four_axes: zoo::Recipe = |net| {
        let x = net.input(&[1, 1, 2, 2, 2, 2]);
        (net.convolution(&x, &[1, 1, 2, 2, 2, 2], &[]), F32)
    };
    let huge: zoo::Recipe = |net| {
        let x = net.input(&[1 << 16, 1 << 15]);
        (net.apply("Relu", &x), F32)
    };

    for (recipe, cause) in [
        (four_axes, "convolution has 4 spatial axes"),
        (huge, "2147483648 elements"),
    ] {
        let error = lower(&zoo::graph(recipe), Precision::F32).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unsupported);
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn long_work_for_few_threads_is_refused_however_many_are_launched() {
    let judge = |graph: Graph| rehearse(&graph, Precision::F32, 8, &Budget::new(1 << 32));
    let cases = [
        (
            narrow_rnn as fn(usize) -> Graph,
            [1 << 20, 1 << 23],
            "recurrent",
        ),
        (dot_product, [1 << 22, 1 << 26], "matmul"),
        (deep_tree, [1 << 10, 1 << 17], "forest"),
    ];

    for (graph, [short, long], label) in cases {
        judge(graph(short)).unwrap();
        let error = judge(graph(long)).unwrap_err().to_string();
        assert!(
            error.contains(&format!("most of all in a {label}")),
            "{error}"
        );
    }
    for (name, recipe) in zoo::ZOO {
        assert!(judge(zoo::graph(recipe)).is_ok(), "{name}");
    }
}

#[test]
fn each_node_that_computes_is_credited_to_one_launch() {
    for name in ["residual_block", "eager_encoder", "wide_mlp"] {
        for precision in [Precision::F32, Precision::F16] {
            let graph = zoo::graph(zoo::named(name));
            let whole = Layer::new("", &graph, &Vec::from_iter(graph.nodes()));
            let launches = lower(&graph, precision).unwrap().launches;

            let credited: u64 = launches.iter().map(|it| it.layer.operations).sum();
            assert_eq!(credited, whole.operations, "{name} at {precision}");
            for launch in launches.iter().filter(|it| it.label.starts_with("dense")) {
                assert!(
                    launch.layer.operations > launch.layer.row_bytes,
                    "{}",
                    launch.label
                );
            }
        }
    }
}
