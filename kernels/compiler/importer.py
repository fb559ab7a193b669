"""ONNX in, a graph of primitive tensors out, with shapes and constants folded and needless work left out."""

import copy
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

import numpy as np

from kernels.compiler.graph import Constant, Graph, Input, Reshape, Tensor, stored
from kernels.compiler.merging import merge_layers
from kernels.compiler.operators import OPERATORS, Call
from kernels.compiler.operators.call import covered_type
from kernels.compiler.operators.folding import fold
from kernels.compiler.pruning import pruned
from kernels.compiler.queues import with_queues
from kernels.errors import EngineError, UnsupportedError
from kernels.onnx.graphs import STANDARD_DOMAINS, TINYGRAD_DOMAIN, branches, fed_inputs, standard_opset
from kernels.onnx.schema import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, ValueInfoProto
from kernels.onnx.tensors import numpy_type, to_array

MAX_ELEMENTS = 2**31 - 1  # addresses are 32-bit
MAX_NESTING = 100  # the code generator recurses through a fused expression


class _Scope(NamedTuple):
    """What the nodes of the main graph, or of one call of a function, are read with."""

    opset: int
    functions: dict[tuple[str, str, str], FunctionProto]  # by domain, name and overload
    arguments: dict[str, AttributeProto]  # the attributes that the function was called with


def import_model(model: ModelProto) -> Graph:
    """Takes the `onnx` package's ModelProto too. Weights keep their type, and those in a file stay mapped."""
    if not model.graph.output:
        raise EngineError("the model has no outputs")
    functions = {(function.domain, function.name, function.overload): function for function in model.functions}
    inputs = {value.name: _input(value) for value in fed_inputs(model.graph)}
    given: dict[str, Tensor | None] = {name: _settled(x) for name, x in inputs.items()}
    results = _import_graph(model.graph, given, _Scope(standard_opset(model), functions, {}))
    outputs = {value.name: _output(value, x) for value, x in zip(model.graph.output, results, strict=True)}
    graph = pruned(with_queues(inputs, outputs))
    merge_layers(graph)
    return graph


def _import_graph(graph: GraphProto, given: dict[str, Tensor | None], scope: _Scope) -> list[Tensor]:
    """The outputs of the main graph, or of a branch."""
    tensors = given | {constant.name: Constant(to_array(constant)) for constant in graph.initializer}
    return _import_nodes(graph.node, [value.name for value in graph.output], tensors, scope)


def _import_nodes(
    nodes: Sequence[NodeProto], outputs: Sequence[str], tensors: dict[str, Tensor | None], scope: _Scope
) -> list[Tensor]:
    for node in _needed_nodes(nodes, outputs):
        node = _with_arguments(node, scope.arguments)
        if missing := [name for name in node.input if name and name not in tensors]:
            raise EngineError(f"nothing in the model computes {missing[0]!r}, which a {node.op_type} node reads")
        inputs = [tensors[name] if name else None for name in node.input]
        if (node.domain, node.op_type, node.overload) in scope.functions:
            results = _inline(node, inputs, scope)
        elif node.op_type == "If":  # exporters ask it about shapes, which are all known here
            with _blaming(node):
                call = Call(node, inputs, scope.opset)
                branch = call.attribute("then_branch" if call.constant(0) else "else_branch")
                results = _import_graph(branch, tensors, scope)
        else:
            with _blaming(node):
                results = _lower(Call(node, inputs, scope.opset))
        if any(node.output[len(results) :]):
            raise UnsupportedError(f"unsupported operator {node.op_type}: output {len(results) + 1} is not covered")
        tensors.update(zip(node.output, results, strict=False))
    if missing := [name for name in outputs if tensors.get(name) is None]:
        raise EngineError(f"nothing in the model computes its output {missing[0]!r}")
    return [x for name in outputs if (x := tensors[name])]


@contextmanager
def _blaming(node: NodeProto) -> Iterator[None]:
    try:
        yield
    except UnsupportedError as error:
        raise UnsupportedError(f"unsupported operator {node.op_type}: {error}") from error
    except (ArithmeticError, AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
        raise EngineError(f"the model's {node.op_type} node {node.name!r} is malformed: {error!r}") from error


def _inline(node: NodeProto, inputs: list[Tensor | None], scope: _Scope) -> list[Tensor]:
    """The outputs of a call of one of the model's own functions, which has its own names and its own opset."""
    others = dict(scope.functions)
    function = others.pop((node.domain, node.op_type, node.overload))  # so that it cannot call itself
    arguments = {attribute.name: attribute for attribute in (*function.attribute_proto, *node.attribute)}
    tensors = dict.fromkeys(function.input) | dict(zip(function.input, inputs, strict=False))
    inner = _Scope(standard_opset(function, scope.opset), others, arguments)
    return _import_nodes(function.node, function.output[: len(node.output)], tensors, inner)


def _with_arguments(node: NodeProto, arguments: dict[str, AttributeProto]) -> NodeProto:
    """The node, with the values of any attributes that refer to those of the function round it."""
    if not any(attribute.ref_attr_name for attribute in node.attribute):
        return node
    bound = copy.deepcopy(node)
    del bound.attribute[:]
    for attribute in node.attribute:
        if (value := arguments.get(attribute.ref_attr_name) if attribute.ref_attr_name else attribute) is not None:
            bound.attribute.append(value)
            bound.attribute[-1].name = attribute.name
    return bound


def _input(value: ValueInfoProto) -> Input:
    declared, what = value.type.tensor_type, f"input {value.name!r}"
    if not declared.HasField("shape"):
        raise UnsupportedError(f"{what} is not a tensor of known rank")
    if not all(size.HasField("dim_value") for size in declared.shape.dim[1:]):
        raise UnsupportedError(f"{what} has a symbolic size other than its batch")
    shape = [size.dim_value if size.HasField("dim_value") and size.dim_value >= 0 else 1 for size in declared.shape.dim]
    if math.prod(shape) > MAX_ELEMENTS:
        raise UnsupportedError(f"{what} has over {MAX_ELEMENTS} elements")
    return Input(shape, covered_type(numpy_type(declared.elem_type, what), what))


def _output(value: ValueInfoProto, tensor: Tensor) -> Tensor:
    declared, what = value.type.tensor_type.elem_type, f"output {value.name!r}"
    return Reshape(tensor, tensor.shape, covered_type(numpy_type(declared, what) if declared else tensor.dtype, what))


def _needed_nodes(nodes: Sequence[NodeProto], outputs: Sequence[str]) -> list[NodeProto]:
    """Producers first, whatever the file's order: float16 converters append their casts at the end."""
    producer = {name: number for number, node in enumerate(nodes) for name in node.output if name}
    sources: dict[int, list[int]] = {}
    wanted = [producer[name] for name in outputs if name in producer]
    while wanted:
        if (number := wanted.pop()) not in sources:
            sources[number] = [producer[name] for name in _reads(nodes[number]) if name in producer]
            wanted += sources[number]
    try:
        return [nodes[number] for number in TopologicalSorter(sources).static_order()]
    except CycleError as error:
        raise EngineError("the model's nodes form a cycle") from error


def _reads(node: NodeProto) -> Iterator[str]:
    """A node's inputs, and whatever its branches name."""
    yield from node.input
    for branch in branches(node):
        yield from (value.name for value in branch.output)
        for inner in branch.node:
            yield from _reads(inner)


def _lower(call: Call) -> list[Tensor]:
    name = call.node.op_type
    if call.node.domain not in (*STANDARD_DOMAINS, TINYGRAD_DOMAIN):
        raise UnsupportedError(f"domain {call.node.domain} is not covered")
    result: Tensor | list[Tensor]
    if all(isinstance(x, Constant) for x in call.tensors) and (folded := fold(call)):
        result = [Constant(array) for array in folded]
    elif name in OPERATORS:
        result = OPERATORS[name](call)
    else:
        raise UnsupportedError("it is not covered")
    results = result if isinstance(result, list) else [result]
    if call.unread:  # perhaps a later opset's, which changes the meaning
        raise UnsupportedError(f"attribute {min(call.unread)} is not covered")
    if any(x.size > MAX_ELEMENTS for x in results):
        raise UnsupportedError(f"its result has over {MAX_ELEMENTS} elements")
    for x in results:
        x.is_declared = True
    return [_settled(x) for x in results]


def _settled(x: Tensor) -> Tensor:
    """A constant if it can be one, and otherwise not too deeply nested."""
    if not x.size:
        return Constant(np.empty(x.shape, x.dtype))
    if isinstance(x, Reshape) and isinstance(source := x.sources[0], Constant):
        return Constant(source.array.reshape(x.shape))
    return stored(x) if x.nesting > MAX_NESTING and x.dtype != object else x
