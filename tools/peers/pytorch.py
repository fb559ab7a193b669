"""A network in float16 PyTorch, captured in a CUDA graph. Of ONNX, it covers only the operators that the twins use."""

import multiprocessing
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import onnx
import torch
import torch._inductor.config
from onnx import helper, numpy_helper
from torch.nn import functional

from tools.peers.runtimes import Job

WARM_UP_RUNS = 3
COMPILERS = 3  # for each of the runtimes that prepare side by side


def _along(axis: int, index: Any) -> tuple[Any, ...]:
    return (slice(None),) * axis + (index,)


def _reduction(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda a, x, axes=None: function(x, dim=axes or a["axes"], keepdim=bool(a.get("keepdims", 1)))


# Each takes the node's attributes, then its inputs.
_OPERATORS: dict[str, Callable[..., Any]] = {
    "Add": lambda a, x, y: x + y,
    "Attention": lambda a, q, k, v, hidden=None: functional.scaled_dot_product_attention(
        q, k.transpose(-1, -2), v, None if hidden is None else ~hidden, scale=a["scale"]
    ),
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


class _Node(NamedTuple):
    kind: str
    sources: list[str]
    targets: list[str]
    attributes: dict[str, Any]


def _as_half(x: torch.Tensor) -> torch.Tensor:
    return x.half().contiguous(memory_format=torch.channels_last) if x.dim() == 4 else x.half()


def _with_fused_attention(nodes: list[_Node], arrays: dict[str, Any]) -> list[_Node]:
    """Replaces each MatMul, Mul, optional Where, Softmax and MatMul by PyTorch's own attention."""
    producers, fused, dead = {node.targets[0]: node for node in nodes}, [], []
    for node in nodes:
        softmax = producers.get(node.sources[0])
        if node.kind == "MatMul" and softmax and softmax.kind == "Softmax":
            masking = producers[softmax.sources[0]]
            hidden = masking.sources[:1] if masking.kind == "Where" else []
            scaling = producers[masking.sources[2]] if hidden else masking
            product = producers[scaling.sources[0]]
            dead += [softmax, masking, scaling, product]
            sources, scale = [*product.sources, node.sources[1], *hidden], float(arrays[scaling.sources[1]])
            node = _Node("Attention", sources, node.targets, {"scale": scale})
        fused.append(node)
    return [node for node in fused if node not in dead]


def _translate(graph: onnx.GraphProto) -> Callable[[dict[str, torch.Tensor]], torch.Tensor]:
    def placed(x: torch.Tensor) -> torch.Tensor:
        return _as_half(x) if x.is_floating_point() else x

    arrays = {constant.name: numpy_helper.to_array(constant) for constant in graph.initializer}
    arrays |= {n.output[0]: numpy_helper.to_array(n.attribute[0].t) for n in graph.node if n.op_type == "Constant"}
    constants = {k: a.tolist() if a.dtype == np.int64 else placed(torch.tensor(a).cuda()) for k, a in arrays.items()}
    nodes = []
    for node in graph.node:
        if node.op_type.startswith("Gather") and isinstance(indices := constants[node.input[1]], list):
            constants[node.input[1]] = torch.tensor(indices).flatten().cuda()
        if node.op_type != "Constant":
            attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
            nodes.append(_Node(node.op_type, list(node.input), list(node.output), attributes))
    result, steps = graph.output[0].name, list(map(tuple, _with_fused_attention(nodes, arrays)))

    def forward(inputs: dict[str, torch.Tensor]) -> torch.Tensor:
        values = {**constants, **{name: placed(x) for name, x in inputs.items()}}
        for kind, sources, targets, attributes in steps:
            if kind == "Split":
                values.update(zip(targets, values[sources[0]].chunk(len(targets), attributes["axis"]), strict=True))
            elif kind == "Cast":
                values[targets[0]] = _as_half(values[sources[0]])
            else:
                values[targets[0]] = _OPERATORS[kind](attributes, *(values[name] for name in sources))
        return values[result].float()

    return forward


def _network(job: Job) -> tuple[Callable[[dict[str, torch.Tensor]], torch.Tensor], set[str]]:
    """The forward pass, and the inputs that are state."""
    if job.name.startswith("timm:"):
        from tools.peers.timm_models import create

        network = create(job.name)[0].cuda().half().to(memory_format=torch.channels_last)
        return lambda inputs: network(_as_half(inputs["x"])).float(), set()
    graph = onnx.load(job.path).graph
    return _translate(graph), {value.name.removeprefix("next_") for value in graph.output}


def cuda_graph(job: Job, mode: str | None) -> Callable[[], Any]:
    """`mode` is torch.compile's, or None for none."""
    torch.backends.cudnn.benchmark = True
    multiprocessing.current_process().daemon = False  # so that it may start compilers
    torch._inductor.config.compile_threads = COMPILERS
    torch.set_grad_enabled(False)
    torch.zeros(1, device="cuda")
    stream, confinement = torch.cuda.Stream(), None
    if job.multiprocessors:
        confinement = torch.cuda.green_contexts.GreenContext.create(num_sms=job.multiprocessors, device_id=0)
        confinement.set_context()
        stream = confinement.Stream()
    torch.cuda.set_stream(stream)
    forward, states = _network(job)
    forward = torch.compile(forward, mode=mode) if mode else forward
    on_device = {name: torch.tensor(array).cuda() for name, array in job.feeds.items()}
    on_host = {name: torch.tensor(array).pin_memory() for name, array in job.feeds.items() if name not in states}
    for _ in range(WARM_UP_RUNS):
        forward(on_device)
    captured = torch.cuda.CUDAGraph()
    with torch.cuda.graph(captured, stream=stream):
        result = forward(on_device)

    def run(alive: object = (confinement, forward)) -> Any:  # the graph uses their memory
        for name, tensor in on_host.items():
            on_device[name].copy_(tensor, non_blocking=True)
        captured.replay()
        return result.cpu().numpy()

    return run
