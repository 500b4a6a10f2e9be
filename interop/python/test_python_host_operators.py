"""The operators that the host computes between two stages give ONNX Runtime's answers."""

from functools import partial

import numpy as np
import pytest
from onnx import TensorProto
from recipes import Cookbook, Recipe, assert_cooks, declare_outputs

recipe = Cookbook()


@recipe
def suppression(graph):
    def rounded(shape):
        """Few enough values that scores tie, and that some boxes have no area."""
        return graph.random.integers(0, 12, shape) / 8

    boxes = graph.input(["batch", 70, 4], sample=rounded)
    scores = graph.input(["batch", "steps", 70], sample=rounded)
    limits = [graph.integers([graph.choose([0, 3, 2**62])]), graph.constant(graph.choose([0, 0.4]))]
    limits.append(graph.optional(graph.constant([0.5])))
    centred = graph.between(0, 1)
    selected = graph.node("NonMaxSuppression", boxes, scores, *limits, center_point_box=centred)
    return [selected, graph.node("Neg", selected)]


@recipe
def unique(graph):
    x = graph.drawn(["batch", "steps", 2], -1, 1, graph.choose([np.float32, np.int64, np.int8]))
    axis = graph.choose([{}, {"axis": graph.between(-3, 2)}])
    return graph.node("Unique", x, outputs=4, sorted=graph.between(0, 1), **axis)


@recipe
def seeded_noise(graph):
    x, seed = graph.input(["batch", "steps"]), {"seed": float(graph.between(0, 10**6))}
    common = seed | {"dtype": graph.choose([TensorProto.FLOAT, TensorProto.DOUBLE])}
    return [
        graph.node("RandomNormal", shape=[3, 5], mean=1.0, scale=2.0, **common),
        graph.node("RandomUniform", shape=[7], low=-2.0, high=5.0, **common),
        graph.node("RandomUniformLike", x, **common),
        graph.node("Add", x, graph.node("RandomNormalLike", x, **seed)),
        graph.node("Multinomial", x, sample_size=6, **seed),
    ]


@recipe
def determinant_and_inverse(graph):
    size = graph.between(1, 6)

    def well_conditioned(shape):
        return graph.random.standard_normal(shape) + 5 * np.eye(size)[::-1]

    x = graph.input(["batch", size, size], sample=well_conditioned)
    return [graph.node("Det", x), graph.microsoft("Inverse", x)]


@recipe
def linear_attention(graph):
    rule, states = (
        graph.choose(["linear", "gated", "delta", "gated_delta"]),
        graph.between(1, 2) * 2,
    )
    queries, keys = graph.choose([(states, states), (2 * states, states), (states // 2,) * 2])

    def tokens(width, low=-0.5, high=0.5):
        return graph.input(
            ["batch", "steps", width], sample=partial(graph.random.uniform, low, high)
        )

    inputs = [tokens(queries * 4), tokens(keys * 4), tokens(states * 6)]
    inputs.append(graph.input(["batch", states, 4, 6]) if graph.maybe() else "")
    inputs.append(tokens(states * graph.choose([1, 4]), -1, 0) if "gated" in rule else "")
    inputs.append(tokens(graph.choose([1, states]), 0, 1) if "delta" in rule else "")
    attributes = {"q_num_heads": queries, "kv_num_heads": states, "update_rule": rule}
    return graph.microsoft("LinearAttention", *inputs, outputs=2, **attributes)


@pytest.mark.parametrize("recipe", recipe, ids=lambda each: each.__name__)
def test_an_operator_gives_onnx_runtimes_answer(microtome, random, recipe):
    assert_cooks(microtome, random, recipe)


def test_noise_without_a_seed_is_new_in_each_call_and_session(microtome, random, placement):
    graph = Recipe(random)
    noise = graph.node("RandomNormalLike", graph.input([4000]))
    model, feed = graph.model(noise), graph.draw_inputs(None)
    declare_outputs(model, {noise: np.float32(0)})
    first, second = (
        microtome.InferenceSession(model.SerializeToString(), **placement) for _ in "12"
    )

    draws = np.array([session.run(None, feed)[0] for session in (first, first, second)])

    np.testing.assert_allclose(np.cov(draws), np.eye(3), atol=0.15)


def test_a_coin_shows_one_with_its_own_chance(microtome, random):
    """ONNX Runtime's shows zero with that chance."""
    graph, chances = Recipe(random), np.float32([0, 0.1, 0.7, 1])
    coins = graph.node("Bernoulli", graph.input([4000, 4], name="chances"))
    model = graph.model(coins)
    declare_outputs(model, {coins: chances})

    session = microtome.InferenceSession(model.SerializeToString())
    [tosses] = session.run(None, {"chances": np.tile(chances, [4000, 1])})

    np.testing.assert_allclose(tosses.mean(0), chances, rtol=0.25)
