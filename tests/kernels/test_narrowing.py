"""A float32 graph gives the right result on the tensor cores, whatever the units of its values."""

import numpy as np
import pytest

from kernels import Engine, EngineError
from tests.kernels.graphs import as_model, random_feeds, worst_error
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
