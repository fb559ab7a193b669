"""A float32 graph gives the right result on the tensor cores, whatever the units of its values."""

import numpy as np
import pytest

from kernels import Engine, EngineError
from kernels.compiler import compile_model
from kernels.target import nvidia_target
from tests.kernels.graphs import as_model, errors, random_feeds, worst_error
from tools.twins import Net


def scaled(net, name, shape, factor):
    return net.op("Mul", net.input(name, shape), net.const(np.asarray(factor)))


def product(net, x, weights):
    return net.op("MatMul", x, net.const(weights))


def layers(net, factor):
    x = scaled(net, "x", (40, 64), factor)
    return product(net, net.op("Neg", product(net, x, net.weights((64, 64), 1))), net.weights((64, 64), 1))


def shrinking_layer(net, factor):
    x = product(net, net.input("x", (40, 64)), net.weights((64, 64), factor))
    return product(net, net.op("Relu", x), net.weights((64, 64), 1))


def shrinking_activation(net, factor):
    x = net.op("Mul", product(net, net.input("x", (40, 64)), net.weights((64, 64), 1)), net.scalar(factor))
    return product(net, x, net.weights((64, 64), 1))


def one_row(net, factor):
    return product(net, scaled(net, "x", (1, 64), factor), net.weights((64, 24), 1))


def one_result(net, factor):
    return product(net, scaled(net, "x", (1, 64), factor), net.weights((64, 1), 1))


def depthwise(net, factor):
    x, weights = scaled(net, "x", (1, 16, 9, 7), factor), net.const(net.weights((16, 1, 3, 3), 1))
    return net.op("Conv", x, weights, group=16, pads=[1] * 4)


def expanded(net, factor):
    x = net.op("Conv", scaled(net, "x", (1, 8, 9, 7), factor), net.const(net.weights((16, 8, 1, 1), 1e3)))
    return net.op("Conv", net.op("Relu", x), net.const(net.weights((16, 1, 3, 3), 1)), group=16, pads=[1] * 4)


def attended(net, factor):
    scores = net.op("MatMul", net.input("q", (2, 20, 16)), net.input("k", (2, 16, 30)))
    return net.op("MatMul", net.op("Softmax", scores, axis=-1), scaled(net, "v", (2, 30, 16), factor))


@pytest.mark.parametrize(
    ("graph", "factor"),
    [
        (layers, 1e6),
        (layers, 1e-6),
        (layers, 1e-20),
        (shrinking_layer, 1e-10),
        (shrinking_activation, 1e-10),
        (one_row, 1e-9),
        (one_result, 1e-9),
        (depthwise, 1e-9),
        (expanded, 1e-7),
        (attended, 1e-9),
    ],
)
def test_values_beyond_float16_s_range(nvidia, graph, factor):
    net = Net(0)
    model = as_model(net, [graph(net, factor)])
    assert worst_error(Engine(model, nvidia), model) < 3e-3


def test_small_features_with_large_weights_beside_a_large_feature(nvidia):
    net = Net(0)
    units = np.r_[1, np.full(63, 1e-7)]
    weights = net.rng.choice([-1e-3, 1e-3], (64, 64)) / units[:, None]
    model = as_model(net, [product(net, scaled(net, "x", (20, 64), units), weights)])
    assert worst_error(Engine(model, nvidia), model) < 3e-3


@pytest.mark.parametrize("step", ["unit length", "constant"])
def test_a_tiny_row_among_ordinary_ones_that_is_scaled_up_later(nvidia, step):
    net = Net(0)
    units = np.where(np.arange(40) == 3, 1e-7, 1)[:, None]
    y = product(net, scaled(net, "x", (40, 64), units), net.weights((64, 64), 1))
    model = as_model(
        net, [net.op("Mul", y, net.const(1 / units)) if step == "constant" else net.op("LpNormalization", y)]
    )
    assert worst_error(Engine(model, nvidia), model) < 3e-3


def test_zeros_stay_zeros_in_a_float16_output(device):
    net = Net(0)
    model = as_model(net, [net.cast(net.op("Relu", net.input("x", (64, 64))), np.float16)])
    feeds = random_feeds(model)
    (result,) = Engine(model, device).run(feeds).values()
    assert not result.reshape(64, 64)[feeds["x"] < 0].any()


def test_an_overflow_is_noticed_behind_an_activation_that_saturates(nvidia):
    net = Net(0)
    units = np.r_[2**18, np.ones(63)]  # one large feature gives infinities, where several would give NaN
    weights = net.rng.choice([-0.25, 0.25], (64, 64)) / units[:, None]
    model = as_model(net, [net.op("Tanh", product(net, scaled(net, "x", (20, 64), units), weights))])
    assert worst_error(Engine(model, nvidia), model) < 3e-3


def test_the_range_is_watched_on_every_run_and_zeros_are_within_it(nvidia):
    net = Net(0)
    model = as_model(net, [layers(net, 1.0)])
    engine, x = Engine(model, nvidia), random_feeds(model)["x"]
    engine.input_buffer("x")
    for harmless in x, x * 0, x * (np.arange(64) % 3 == 0), x * np.where(np.arange(64) < 24, 1e-12, 1):
        engine.run({"x": harmless})
    with pytest.raises(EngineError, match="range of float16"):
        engine.run({"x": x * 1e-9})


def test_a_mask_of_minus_infinity_does_not_excuse_an_overflow(nvidia):
    net = Net(0)
    masked = net.op("Add", product(net, scaled(net, "x", (20, 64), 1e6), np.eye(64) / 1e3), net.input("mask", (64,)))
    model = as_model(net, [net.op("Relu", masked)])
    feeds = random_feeds(model) | {"mask": np.where(np.arange(64) % 2, -np.inf, 0).astype(np.float32)}
    assert max(errors(Engine(model, nvidia), model, feeds).values()) < 3e-3


def test_dead_channels_raise_no_alarm_where_a_bias_hides_their_underflow(nvidia):
    net = Net(0)
    x = scaled(net, "x", (1, 16, 9, 7), 1e-9)
    model = as_model(net, [net.conv(x, 16, 3, group=16), net.conv(x, 24)])
    engine = Engine(model, nvidia)
    engine.input_buffer("x")
    assert worst_error(engine, model) < 3e-3


@pytest.mark.parametrize(
    ("keys_type", "values_type", "factor", "is_joined"),
    [
        (np.float32, np.float32, 0.25, True),
        (np.float32, np.float32, 1e7, False),
        (np.float32, np.float16, 0.25, False),
        (np.float16, np.float16, 8, True),
    ],
)
def test_attention_rounds_float32_keys_only_where_that_is_watched_and_not_magnified(
    keys_type, values_type, factor, is_joined
):
    net = Net(0)
    scores = net.op("MatMul", *(net.cast(net.input(name, (2, 16, 16), keys_type)) for name in "qk"))
    logits = net.op("Add", net.op("Mul", scores, net.const(factor)), net.input("mask", (16, 16)))
    weights = net.cast(net.op("Softmax", logits, axis=-1), values_type)
    model = as_model(net, [net.op("MatMul", weights, net.input("v", (2, 16, 16), values_type))])
    program, _ = compile_model(model, nvidia_target("cuda", 8, 163 << 10))
    assert (len(program.phases) == 1) == is_joined
