"""Write a trained network with supercombo's G5 interface: python -m tools.starter.export starter.pt OUT.onnx"""

import argparse
from collections.abc import Iterable
from typing import Any

import numpy as np
import onnx
import torch
from torch import nn

from tools.simulator.dice import Array
from tools.starter.heads import Values, heads
from tools.starter.network import FEATURES, HISTORY, PIXEL_MIDDLE, PIXEL_SPREAD, Network
from tools.starter.targets import COLUMNS, COUNT, MEASURES, TARGETS
from tools.twins.net import IMAGE, Net

FEATURE_ROWS, HIDDEN_STATE = 24, 512
LAPLACE_DEVIATION = np.sqrt(2)  # for each unit of mean absolute error


class TrainedNet(Net):
    def stored(self, weights: object) -> str:
        """As float16, which halves the file. Runtimes fold the cast."""
        return self.cast(self.const(weights, np.float16))

    def affine(self, x: str, weight: Any, bias: Any) -> str:
        return self.op("Gemm", x, self.stored(weight), self.const(bias), width=len(bias), transB=1)

    def perceptron(self, x: str, layers: nn.Sequential) -> str:
        for layer in layers:
            x = self.affine(x, layer.weight, layer.bias) if isinstance(layer, nn.Linear) else self.op("Elu", x)
        return x

    def blocks(self, x: str, blocks: Iterable[Any]) -> str:
        for block in blocks:
            fused = nn.utils.fuse_conv_bn_eval(block.convolution, block.norm)
            shape = {"kernel_shape": fused.kernel_size, "strides": fused.stride, "pads": fused.padding * 2}
            y = self.op("Conv", x, self.stored(fused.weight), self.const(fused.bias), **shape)
            x = self.op("Relu", self.op("Add", y, x) if block.residual else y)
        return x


def decode(network: Network, predicted: Array, lead_distance: float) -> Values:
    """The heads for one row of the network's predictions."""
    centre, scale = network.centre.double().numpy(), network.scale.double().numpy()
    means = centre + scale * predicted[:COUNT]
    log_deviations = predicted[COUNT:] + np.log(LAPLACE_DEVIATION * scale[: len(predicted) - COUNT])
    mean = {name: means[COLUMNS[name]].reshape(target.shape) for name, target in TARGETS.items()}
    spread = {name: log_deviations[COLUMNS[name]].reshape(target.shape) for name, target in MEASURES.items()}
    return heads(mean, spread, lead_distance)


def export(network: Network) -> onnx.ModelProto:
    network = network.cpu().eval().requires_grad_(False)
    net = TrainedNet(seed=0)
    pair, _ = (net.input(name, IMAGE, np.uint8) for name in ("img", "big_img"))
    for name, shape in {"desire_pulse": (1, 25, 8), "traffic_convention": (1, 2), "action_t": (1, 2)}.items():
        net.input(name, shape)
    past = net.input("features_buffer", (1, FEATURE_ROWS, HIDDEN_STATE))

    x = net.op("Mul", net.op("Sub", net.cast(pair), net.const(PIXEL_MIDDLE)), net.const(1 / PIXEL_SPREAD))
    x = net.op("Add", net.blocks(x, network.early), net.stored(network.whereabouts))
    x = net.blocks(x, [*network.middle, *network.late])
    features = net.perceptron(net.op("Flatten", x), network.summary)
    history = net.rows(net.rows(past, FEATURE_ROWS - HISTORY, FEATURE_ROWS, axis=1), 0, FEATURES, axis=2)
    state = net.op("Add", features, net.perceptron(net.concat(net.op("Flatten", history), features), network.memory))

    # The lead's distance is predicted as a logarithm. Given that distance, every output is affine in the state.
    weight, bias = network.readout.weight.double().numpy(), network.readout.bias.double().numpy()
    row = COLUMNS["lead_log_distance"]
    centre, scale = network.centre[row].item(), network.scale[row].item()
    state = net.concat(state, net.op("Exp", net.affine(state, weight[row] * scale, bias[row] * scale + centre)))
    at_zero = decode(network, bias, 0)
    at_units = [decode(network, weight @ unit[:-1] + bias, unit[-1]) for unit in np.eye(FEATURES + 1)]
    outputs = {
        name: net.affine(state, np.column_stack([at_unit[name] - offset for at_unit in at_units]), offset)
        for name, offset in at_zero.items()
    }
    outputs["hidden_state"] = net.concat(features, net.zeros(HIDDEN_STATE - FEATURES))

    model = net.model("starter", *outputs.values(), heads=list(outputs))
    model.doc_string = "flowpilot's starter model, trained on simulated roads only. Not supercombo; not fit to drive."
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint")
    parser.add_argument("out")
    arguments = parser.parse_args()
    network = Network()
    network.load_state_dict(torch.load(arguments.checkpoint, map_location="cpu"))
    onnx.save(export(network), arguments.out)


if __name__ == "__main__":
    main()
