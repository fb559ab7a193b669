"""Layers that need no phase of their own."""

import pytest

from kernels import Engine
from kernels.compiler.fusion import fuse
from kernels.compiler.importer import import_model
from kernels.compiler.storage import axis_order
from tests.kernels.graphs import PHONE, as_model, worst_error
from tools.twins import Net


def two_readers(net):
    wide = net.dense(net.input("x", (3, 20)), 64)
    return [net.dense(wide, 12), net.op("MatMul", wide, net.const(net.weights((7, 64), 1).T))]


def bottleneck(net):
    return [net.dense(net.dense(net.input("x", (3, 40)), 4), 40)]


def read_elsewhere(net):
    wide = net.dense(net.input("x", (3, 20)), 64)
    return [net.dense(wide, 12), net.op("Relu", wide)]


def convolutions(net):
    return [net.conv(net.conv(net.input("x", (2, 6, 5, 7)), 32), 9, stride=2)]


def along_the_rows(net):
    wide = net.op("Transpose", net.linear(net.input("x", (1, 32, 8)), 32), perm=[0, 2, 1])
    return [net.linear(wide, 4)]


def four_in_a_row(net):
    x = net.input("x", (1, 5, 8))
    for columns in 30, 9, 31, 10:
        x = net.linear(x, columns)
    return [x]


def channel_gains(net):
    return [net.op("Elu", net.conv(net.conv(net.input("x", (1, 4, 5, 7)), 12, 3), 12, group=12))]


@pytest.mark.parametrize(
    ("graph", "phases"),
    [
        (two_readers, 1),
        (bottleneck, 2),
        (read_elsewhere, 2),
        (convolutions, 1),
        (along_the_rows, 2),
        (four_in_a_row, 2),
        (channel_gains, 1),
    ],
)
def test_layers_merge_only_where_that_is_right_and_cheaper(device, graph, phases):
    net = Net(0)
    model = as_model(net, graph(net))
    assert len(fuse(import_model(model), PHONE)) == phases
    assert worst_error(Engine(model, device, "float32"), model) < 1e-5


def test_a_transposed_input_of_a_convolution_lies_with_its_channels_innermost():
    net = Net(0, opset=20)
    normed = net.op("Softmax", net.input("x", (1, 32, 48, 16)), axis=-1)
    net.width[normed] = 16
    model = as_model(net, [net.conv(net.op("Transpose", normed, perm=[0, 3, 1, 2]), 8, 3)])
    *_, (norm,), _ = fuse(import_model(model), PHONE)
    assert norm.root.shape[axis_order(norm.root)[-1]] == 16
