"""Joins a model's files and their histories into one ONNX graph, so that a frame goes up and a vector comes down.

Each history is an input X with an output next_X, which the engine keeps on the device.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import compose, helper, numpy_helper, version_converter

from modeld.models.generations import ZEROS
from modeld.models.interface import Feed, Interface, Stage
from modeld.models.onnx_file import Tensor

OUTPUT = "outputs"
# The opset from which these operators take their parameters as inputs, and no longer as attributes.
PARAMETERS_AS_INPUTS = {"Slice": 10, "ReduceMax": 18}


def stateful_graph(files: Sequence[onnx.ModelProto], interface: Interface) -> onnx.ModelProto:
    """Its inputs are the interface's inputs and queues and the files' own state, and its output is OUTPUT."""
    builder = _Builder(interface, opset=max(_opset(file) for file in files))
    vectors = [
        builder.add_file(file, stage, f"file{index}/")
        for index, (file, stage) in enumerate(zip(files, interface.stages, strict=True))
    ]
    builder.output(OUTPUT, builder.concat(vectors), Tensor((interface.output_size,), "float32"))
    for source, queue in interface.queues.items():
        depth = queue.tensor.shape[0]
        kept = [builder.rows(queue.name, slice(1, depth))] if depth > 1 else []
        builder.output(f"next_{queue.name}", builder.concat([*kept, builder.newest_row(source)]), queue.tensor)
    return builder.model


def _opset(model: onnx.ModelProto) -> int:
    return max(int(entry.version) for entry in model.opset_import if entry.domain in ("", "ai.onnx"))


def _element_type(dtype: str) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _declare(name: str, tensor: Tensor) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, _element_type(tensor.dtype), tensor.shape)


class _Builder:
    def __init__(self, interface: Interface, opset: int) -> None:
        self._interface, self._opset = interface, opset
        inputs = interface.inputs | {queue.name: queue.tensor for queue in interface.queues.values()}
        graph = helper.make_graph([], "stateful", [_declare(*item) for item in inputs.items()], [])
        self.model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])
        self._graph = self.model.graph
        self._shapes = {source: tensor.shape for source, tensor in interface.inputs.items()}  # of each source so far

    def add_file(self, file: onnx.ModelProto, stage: Stage, prefix: str) -> str:
        """Returns the name of its output, flattened, in float32."""
        if _opset(file) != self._opset:
            file = version_converter.convert_version(file, self._opset)
        for name, feed in stage.feeds.items():
            self._name(self._feed(feed), prefix + name)
        for name, tensor in stage.state.items():
            self._graph.input.append(_declare(name, tensor))
            self._name(name, prefix + name)
        compose.add_prefix_graph(file.graph, prefix, inplace=True)
        self._graph.node.extend(file.graph.node)
        self._graph.initializer.extend(file.graph.initializer)
        self.model.functions.extend(file.functions)
        self.model.ir_version = max(file.ir_version, 4)  # from 4, initializers need not be listed as inputs
        domains = {"ai.onnx", *(entry.domain for entry in self.model.opset_import)}
        self.model.opset_import.extend(entry for entry in file.opset_import if entry.domain not in domains)
        for name, tensor in stage.state.items():
            self.output(f"next_{name}", f"{prefix}next_{name}", tensor)

        vector = self._reshape(self._op("Cast", prefix + stage.output, to=onnx.TensorProto.FLOAT), [-1])
        for source, span in stage.fed_back.items():
            self._name(self.rows(vector, span), source)
            self._shapes[source] = (span.stop - span.start,)
        return vector

    def output(self, name: str, value: str, tensor: Tensor) -> None:
        self._name(value, name)
        self._graph.output.append(_declare(name, tensor))

    def concat(self, parts: list[str]) -> str:
        return self._op("Concat", *parts, axis=0) if len(parts) > 1 else parts[0]

    def rows(self, value: str, span: slice) -> str:
        return self._parametrised("Slice", value, {"starts": [span.start], "ends": [span.stop], "axes": [0]})

    def newest_row(self, source: str) -> str:
        return self._reshape(source, [1, *self._shapes[source]])

    def _feed(self, feed: Feed) -> str:
        if feed.source == ZEROS:
            return self._constant(np.zeros(feed.tensor.shape, feed.tensor.dtype))
        parts = []
        if any(feed.ages):
            queue = self._interface.queues[feed.source]
            parts.append(self._op("Gather", queue.name, self._constant(feed.past_rows(queue.tensor.shape[0])), axis=0))
        if 0 in feed.ages:
            parts.append(self.newest_row(feed.source))
        if feed.camera is not None:
            parts = [self._op("Gather", part, self._constant(feed.camera), axis=1) for part in parts]
        rows = self.concat(parts)
        if feed.pool > 1:
            runs = self._reshape(rows, [len(feed.ages) // feed.pool, feed.pool, -1])
            rows = self._parametrised("ReduceMax", runs, {"axes": [1]})
        return self._op("Cast", self._reshape(rows, feed.tensor.shape), to=_element_type(feed.tensor.dtype))

    def _op(self, kind: str, *inputs: str, **attributes: Any) -> str:
        name = f"history/{kind}_{len(self._graph.node)}"
        self._graph.node.append(helper.make_node(kind, inputs, [name], name, **attributes))
        return name

    def _parametrised(self, kind: str, value: str, parameters: dict[str, Any]) -> str:
        if self._opset < PARAMETERS_AS_INPUTS[kind]:
            return self._op(kind, value, **parameters)
        return self._op(kind, value, *map(self._constant, parameters.values()))

    def _reshape(self, value: str, shape: Sequence[int]) -> str:
        return self._op("Reshape", value, self._constant(shape))

    def _name(self, value: str, name: str) -> None:
        self._graph.node.append(helper.make_node("Identity", [value], [name]))

    def _constant(self, value: Any) -> str:
        name = f"history/constant_{len(self._graph.initializer)}"
        self._graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
        return name
