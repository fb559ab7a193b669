"""Forms that PyTorch's exporters and the float16 converters write, and that ONNX's node cases lack."""

from kernels import Engine
from tests.kernels.graphs import as_model, errors, random_feeds
from tools.twins import Net


def worst_error(model, device):
    return max(errors(Engine(model, device), model, random_feeds(model)).values())


def test_attributes_spelled_out_where_they_have_no_effect(cpu):
    net = Net(0, opset=18)
    x = net.input("x", (1, 4, 6))
    means = [net.op("ReduceMean", x, net.ints(-1), noop_with_empty_axes=flag) for flag in (0, 1)]
    assert worst_error(as_model(net, means), cpu) < 1e-6
