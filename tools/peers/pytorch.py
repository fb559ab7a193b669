"""A twin as PyTorch calls, captured in a CUDA graph. Covers only the operators that the twins use."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch.nn import functional

from tools.peers.runtimes import Feeds

WARM_UP_RUNS = 3


def _along(axis: int, index: Any) -> tuple[Any, ...]:
    return (slice(None),) * axis + (index,)


def _reduction(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda a, x, axes=None: function(x, dim=axes or a["axes"], keepdim=bool(a.get("keepdims", 1)))


# Each takes the node's attributes, then its inputs.
_OPERATORS: dict[str, Callable[..., Any]] = {
    "Add": lambda a, x, y: x + y,
    "Clip": lambda a, x, low: torch.maximum(x, low),
    "Concat": lambda a, *parts: torch.cat(parts, a["axis"]),
    "Conv": lambda a, x, w, b: functional.conv2d(x, w, b, a["strides"], a["pads"][:2], 1, a["group"]),
    "Div": lambda a, x, y: x / y,
    "Elu": lambda a, x: functional.elu(x),
    "Expand": lambda a, x, shape: x.expand(shape),
    "Flatten": lambda a, x: x.flatten(1),
    "Gather": lambda a, x, indices: x[_along(a["axis"], indices)],
    "GatherND": lambda a, x, indices: x[indices],
    "Gelu": lambda a, x: functional.gelu(x, approximate="tanh"),
    "Gemm": lambda a, x, w, b: functional.linear(x, w, b),
    "GlobalAveragePool": lambda a, x: x.mean((2, 3), keepdim=True),
    "Identity": lambda a, x: x,
    "LayerNormalization": lambda a, x, w, b: functional.layer_norm(x, x.shape[-1:], w, b),
    "MatMul": lambda a, x, y: x @ y,
    "Mul": lambda a, x, y: x * y,
    "Pow": lambda a, x, y: x**y,
    "ReduceL2": _reduction(torch.linalg.vector_norm),
    "ReduceMax": _reduction(torch.amax),
    "ReduceMean": _reduction(torch.mean),
    "ReduceSum": _reduction(torch.sum),
    "Relu": lambda a, x: x.relu(),
    "Reshape": lambda a, x, shape: x.reshape(shape),
    "Shape": lambda a, x: x.shape,
    "Sigmoid": lambda a, x: x.sigmoid(),
    "Slice": lambda a, x, start, stop, axis, step: x[_along(axis[0], slice(start[0], stop[0], step[0]))],
    "Softmax": lambda a, x: x.softmax(-1),
    "Sqrt": lambda a, x: x.sqrt(),
    "Squeeze": lambda a, x, axes: x.squeeze(axes[0]),
    "Sub": lambda a, x, y: x - y,
    "Tanh": lambda a, x: x.tanh(),
    "Transpose": lambda a, x: x.permute(a["perm"]),
    "Unsqueeze": lambda a, x, axes: x.unsqueeze(axes[0]),
    "Where": lambda a, condition, x, y: torch.where(condition, x, y),
}


def _translate(graph: onnx.GraphProto, half: bool) -> Callable[[dict[str, torch.Tensor]], torch.Tensor]:
    def as_float(x: torch.Tensor) -> torch.Tensor:
        x = x.to(torch.half if half else torch.float)
        return x.contiguous(memory_format=torch.channels_last) if half and x.dim() == 4 else x

    def placed(x: torch.Tensor) -> torch.Tensor:
        return as_float(x) if x.is_floating_point() else x

    arrays = {constant.name: numpy_helper.to_array(constant) for constant in graph.initializer}
    arrays |= {n.output[0]: numpy_helper.to_array(n.attribute[0].t) for n in graph.node if n.op_type == "Constant"}
    constants = {k: a.tolist() if a.dtype == np.int64 else placed(torch.tensor(a).cuda()) for k, a in arrays.items()}
    nodes = []
    for node in graph.node:
        if node.op_type.startswith("Gather") and isinstance(indices := constants[node.input[1]], list):
            constants[node.input[1]] = torch.tensor(indices).flatten().cuda()
        if node.op_type != "Constant":
            attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
            nodes.append((node.op_type, list(node.input), list(node.output), attributes))
    result = graph.output[0].name

    def forward(inputs: dict[str, torch.Tensor]) -> torch.Tensor:
        values = {**constants, **{name: placed(x) for name, x in inputs.items()}}
        for kind, sources, targets, attributes in nodes:
            if kind == "Split":
                values.update(zip(targets, values[sources[0]].chunk(len(targets), attributes["axis"]), strict=True))
            elif kind == "Cast":
                values[targets[0]] = as_float(values[sources[0]])
            else:
                values[targets[0]] = _OPERATORS[kind](attributes, *(values[name] for name in sources))
        return values[result].float()

    return forward


def cuda_graph(path: Path, feeds: Feeds, *, half: bool, compiled: bool) -> Callable[[], Any]:
    torch.backends.cudnn.benchmark = True
    torch.set_grad_enabled(False)
    graph = onnx.load(path).graph
    forward = torch.compile(_translate(graph, half)) if compiled else _translate(graph, half)
    outputs = {value.name for value in graph.output}
    on_device = {name: torch.tensor(array).cuda() for name, array in feeds.items()}
    on_host = {name: torch.tensor(a).pin_memory() for name, a in feeds.items() if f"next_{name}" not in outputs}
    for _ in range(WARM_UP_RUNS):
        forward(on_device)
    captured = torch.cuda.CUDAGraph()
    with torch.cuda.graph(captured):
        result = forward(on_device)

    def run() -> Any:
        for name, tensor in on_host.items():
            on_device[name].copy_(tensor, non_blocking=True)
        captured.replay()
        return result.cpu().numpy()

    return run
