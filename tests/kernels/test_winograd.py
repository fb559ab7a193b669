"""Convolutions by Winograd's method, on a CPU."""

import dataclasses

import numpy as np
import pytest

from kernels import Engine
from kernels.compiler import compile_model
from kernels.compiler.codegen.toom_cook import most_results, transforms
from tests.kernels.graphs import as_model, random_feeds, worst_error
from tools.twins import Net


def block(shape, filters, kernel=(3, 3), **attributes):
    """A convolution of a feature map, with a bias, an activation and, where it fits, a residual sum after it."""
    net, keeps_shape = Net(0), filters == shape[1] and not attributes
    attributes.setdefault("pads", [size // 2 for size in kernel] * 2)
    x = net.op("MaxPool", net.input("x", shape), kernel_shape=[1, 1])
    depth = shape[1] // attributes.get("group", 1)
    weights = net.const(net.rng.normal(0, (depth * np.prod(kernel)) ** -0.5, (filters, depth, *kernel)))
    y = net.op("Elu", net.op("Conv", x, weights, net.const(net.rng.normal(size=filters)), **attributes))
    return as_model(net, [net.op("Add", y, x) if keeps_shape else y])


def uses_winograd(model, target):
    return "patches[" in compile_model(model, target)[0].source


@pytest.fixture(scope="module")
def target(cpu):
    if cpu.target().schedule != "workers":
        pytest.skip("needs PoCL")
    return dataclasses.replace(cpu.target(), lanes=16, registers=32)


@pytest.mark.parametrize(("window", "stride"), [(window, stride) for window in range(1, 6) for stride in (1, 2, 3)])
def test_the_transforms_convolve(window, stride):
    rng = np.random.default_rng(0)
    for results in range(2, most_results(window, stride) + 1):
        taps, pixels = rng.normal(size=window), rng.normal(size=(results - 1) * stride + window)
        matrices = transforms(results, window, stride)
        got = matrices.output @ ((matrices.weights @ taps) * (matrices.input @ pixels))
        np.testing.assert_allclose(got, np.correlate(pixels, taps)[::stride], atol=1e-12)


@pytest.mark.parametrize(
    ("layer", "lanes", "registers"),
    [
        (block((2, 88, 15, 19), 88), 16, 32),
        (block((1, 48, 18, 21), 70, pads=[0, 2, 1, 0]), 8, 16),
        (block((1, 64, 45, 62), 64, strides=[2, 2]), 16, 32),
        (block((1, 64, 19, 31), 62, (5, 3), strides=[1, 2]), 4, 32),
        (block((1, 64, 20, 23), 64, (1, 3), pads=[0] * 4), 16, 32),
    ],
)
def test_awkward_sizes_agree_with_onnx_runtime(cpu, target, layer, lanes, registers):
    target = dataclasses.replace(target, lanes=lanes, registers=registers)
    assert uses_winograd(layer, target)
    assert worst_error(Engine(layer, cpu, target=target), layer) < 1e-5


def test_the_bytes_do_not_depend_on_the_number_of_workers(cpu, target):
    layer = block((1, 64, 10, 15), 64)
    assert uses_winograd(layer, target)
    engines = [Engine(layer, cpu, target=dataclasses.replace(target, groups=groups)) for groups in (1, 8)]
    assert len({result.tobytes() for engine in engines for result in engine.run(random_feeds(layer)).values()}) == 1


def test_other_convolutions_and_exact_sums_keep_the_plain_loops(target):
    shape = (1, 64, 32, 32)
    for layer in block(shape, 64, dilations=[2, 2]), block(shape, 64, group=2), block(shape, 64, (1, 1)):
        assert not uses_winograd(layer, target)
    assert not uses_winograd(block(shape, 64), dataclasses.replace(target, precision="float32"))
