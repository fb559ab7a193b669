"""ONNX in, a graph of primitive tensors out, with shapes and constants folded."""

from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import helper, inliner, numpy_helper

from kernels.compiler.graph import Constant, Graph, Input, Reshape, Tensor, stored
from kernels.compiler.operators import OPERATORS, Call
from kernels.compiler.operators.call import covered_type
from kernels.errors import EngineError, UnsupportedError

MAX_ELEMENTS = 2**31 - 1  # addresses are 32-bit
MAX_NESTING = 100  # the code generator recurses through a fused expression
_DOMAINS = ("", "ai.onnx", "org.tinygrad")
_NEVER_FOLDED = ["Random", "Bernoulli", "Multinomial", "Loop", "Scan", "Sequence", "SplitToSequence", "Optional"]
_NEVER_FOLDED += ["BatchNormalization", "LogSoftmax", "Softmax", "Unsqueeze"]  # ONNX's own code gets old opsets wrong


def read_model(path: Path) -> onnx.ModelProto:
    try:
        return onnx.load(path, format="protobuf")
    except (DecodeError, onnx.checker.ValidationError) as error:
        raise EngineError(f"{path} is not a complete ONNX model") from error


def import_model(model: onnx.ModelProto) -> Graph:
    if not model.graph.output:
        raise EngineError("the model has no outputs")
    if model.functions:
        model = inliner.inline_local_functions(model)
    opset = max((entry.version for entry in model.opset_import if entry.domain in _DOMAINS[:2]), default=1)
    constants = {constant.name for constant in model.graph.initializer}
    inputs = {value.name: _input(value) for value in model.graph.input if value.name not in constants}
    results = _import_graph(model.graph, {name: _settled(x) for name, x in inputs.items()}, opset)
    return Graph(inputs, {value.name: _output(value, x) for value, x in zip(model.graph.output, results, strict=True)})


def _import_graph(graph: onnx.GraphProto, given: dict[str, Tensor], opset: int) -> list[Tensor]:
    """The outputs of the main graph, or of a branch."""
    tensors = given | {constant.name: Constant(numpy_helper.to_array(constant)) for constant in graph.initializer}
    for node in _needed_nodes(graph):
        try:
            call = Call(node, [tensors[name] if name else None for name in node.input], opset)
            if node.op_type == "If":  # exporters ask it about shapes, which are all known here
                branch = call.attribute("then_branch" if call.constant(0) else "else_branch")
                results = _import_graph(branch, tensors, opset)
            else:
                results = _lower(call)
        except UnsupportedError as error:
            raise UnsupportedError(f"unsupported operator {node.op_type}: {error}") from error
        except (ArithmeticError, LookupError, RuntimeError, TypeError, ValueError) as error:
            raise EngineError(f"the model's {node.op_type} node {node.name!r} is malformed: {error!r}") from error
        if any(node.output[len(results) :]):
            raise UnsupportedError(f"unsupported operator {node.op_type}: output {len(results) + 1} is not covered")
        tensors.update(zip(node.output, results, strict=False))
    if missing := [value.name for value in graph.output if value.name not in tensors]:
        raise EngineError(f"nothing in the model computes its output {missing[0]!r}")
    return [tensors[value.name] for value in graph.output]


def _input(value: onnx.ValueInfoProto) -> Input:
    declared = value.type.tensor_type
    if not declared.HasField("shape"):
        raise UnsupportedError(f"input {value.name!r} is not a tensor of known rank")
    if not all(size.HasField("dim_value") for size in declared.shape.dim[1:]):
        raise UnsupportedError(f"input {value.name!r} has a symbolic size other than its batch")
    shape = [size.dim_value if size.HasField("dim_value") and size.dim_value >= 0 else 1 for size in declared.shape.dim]
    return Input(shape, covered_type(helper.tensor_dtype_to_np_dtype(declared.elem_type), f"input {value.name!r}"))


def _output(value: onnx.ValueInfoProto, tensor: Tensor) -> Tensor:
    declared = value.type.tensor_type.elem_type
    dtype = helper.tensor_dtype_to_np_dtype(declared) if declared else tensor.dtype
    return Reshape(tensor, tensor.shape, covered_type(dtype, f"output {value.name!r}"))


def _needed_nodes(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """Producers first, whatever the file's order: float16 converters append their casts at the end."""
    producer = {name: number for number, node in enumerate(graph.node) for name in node.output if name}
    sources: dict[int, list[int]] = {}
    wanted = [producer[value.name] for value in graph.output if value.name in producer]
    while wanted:
        if (number := wanted.pop()) not in sources:
            sources[number] = [producer[name] for name in _reads(graph.node[number]) if name in producer]
            wanted += sources[number]
    try:
        return [graph.node[number] for number in TopologicalSorter(sources).static_order()]
    except CycleError as error:
        raise EngineError("the model's nodes form a cycle") from error


def _reads(node: onnx.NodeProto) -> Iterator[str]:
    """A node's inputs, and whatever its branches name."""
    yield from node.input
    for branch in (attribute.g for attribute in node.attribute):
        yield from (value.name for value in branch.output)
        for inner in branch.node:
            yield from _reads(inner)


def _lower(call: Call) -> list[Tensor]:
    name = call.node.op_type
    if call.node.domain not in _DOMAINS:
        raise UnsupportedError(f"domain {call.node.domain} is not covered")
    known = [x.array if isinstance(x, Constant) else None for x in call.inputs]
    all_known = all(x is None or isinstance(x, Constant) for x in call.inputs)
    if all_known and onnx.defs.has(name) and not name.startswith(tuple(_NEVER_FOLDED)):
        return [Constant(array) for array in call.reference(known)]
    if name not in OPERATORS:
        raise UnsupportedError("it is not covered")
    result = OPERATORS[name](call)
    results = result if isinstance(result, list) else [result]
    if call.unread:  # perhaps a later opset's, which changes the meaning
        raise UnsupportedError(f"attribute {min(call.unread)} is not covered")
    if any(x.size > MAX_ELEMENTS for x in results):
        raise UnsupportedError(f"its result has over {MAX_ELEMENTS} elements")
    return [_settled(x) for x in results]


def _settled(x: Tensor) -> Tensor:
    """A constant if it can be one, and otherwise not too deeply nested."""
    if not x.size:
        return Constant(np.empty(x.shape, x.dtype))
    if isinstance(x, Reshape) and isinstance(source := x.sources[0], Constant):
        return Constant(source.array.reshape(x.shape))
    return stored(x) if x.nesting > MAX_NESTING and x.dtype != object else x
