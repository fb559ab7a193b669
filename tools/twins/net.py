"""A small builder of ONNX graphs with seeded random weights."""

import base64
import pickle
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

IMAGE = (1, 12, 128, 256)


@dataclass(frozen=True)
class Scale:
    """Factors on a network's inner widths and block counts. Its inputs and outputs stay as they are."""

    width: float = 1.0
    depth: float = 1.0

    def wide(self, channels: int) -> int:
        return max(8, round(channels * self.width / 8) * 8)

    def deep(self, blocks: int) -> int:
        return max(1, round(blocks * self.depth))


PUBLISHED = Scale()


def element(dtype: type) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class Net:
    """An ONNX graph under construction; `width` holds each tensor's channel or feature count."""

    def __init__(self, seed: int, dtype: type = np.float32, opset: int = 14, scale: Scale = PUBLISHED) -> None:
        self.scale = scale
        self.rng = np.random.default_rng(seed)
        self.dtype, self.opset = dtype, opset
        self.outputs: list[onnx.ValueInfoProto] = []
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.inputs: list[onnx.ValueInfoProto] = []
        self.width: dict[str, int] = {}

    def input(self, name: str, shape: Sequence[int], dtype: type | None = None) -> str:
        self.inputs.append(helper.make_tensor_value_info(name, element(dtype or self.dtype), shape))
        self.width[name] = shape[1] if len(shape) == 4 else shape[-1]
        return name

    def const(self, value: object, dtype: type | None = None) -> str:
        name = f"c{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value, dtype or self.dtype), name))
        return name

    def ints(self, *values: int) -> str:
        return self.const(values, np.int64)

    def op(self, kind: str, *args: str, width: int | None = None, **attributes: Any) -> str:
        name = f"{kind}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, args, [name], name, **attributes))
        self.width[name] = width or self.width.get(args[0], 0)
        return name

    def weights(self, shape: Sequence[int], gain: float) -> NDArray[np.float64]:
        return self.rng.normal(0, gain / np.sqrt(np.prod(shape[1:])), shape)

    def bias(self, count: int) -> NDArray[np.float64]:
        return self.rng.normal(0, 0.05, count)

    def conv(
        self, x: str, out: int, k: int = 1, stride: int = 1, group: int = 1, gain: float = 1.15, pixels: bool = False
    ) -> str:
        w, b = self.weights((out, self.width[x] // group, k, k), gain), self.bias(out)
        if pixels:  # the input is 0..255: fold its normalisation in, as the real stem does
            w /= 64
            b -= 128 * w.sum((1, 2, 3))
        return self.op(
            "Conv",
            x,
            self.const(w),
            self.const(b),
            width=out,
            group=group,
            kernel_shape=[k, k],
            strides=[stride] * 2,
            pads=[k // 2] * 4,
        )

    def dense(self, x: str, out: int, gain: float = 1.0) -> str:
        w = self.weights((out, self.width[x]), gain)
        return self.op("Gemm", x, self.const(w), self.const(self.bias(out)), width=out, transB=1)

    def dense_relu(self, x: str, out: int) -> str:
        return self.op("Relu", self.dense(x, out, 1.4))

    def residual(self, x: str, hidden: int) -> str:
        y = self.dense(self.dense_relu(x, hidden), self.width[x], 0.5)
        return self.op("Relu", self.op("Add", x, y))

    def head(self, x: str, hidden: int, out: int) -> str:
        hidden = self.scale.wide(hidden)
        return self.dense(self.residual(self.dense_relu(x, hidden), hidden), out)

    def trunk(self, x: str, blocks: int) -> str:
        x = self.dense_relu(x, self.scale.wide(512))
        for _ in range(self.scale.deep(blocks)):
            x = self.residual(x, self.scale.wide(1024))
        return x

    def concat(self, *xs: str, axis: int = 1) -> str:
        return self.op("Concat", *xs, axis=axis, width=sum(self.width[x] for x in xs))

    def reshape(self, x: str, *shape: int) -> str:
        return self.op("Reshape", x, self.ints(*shape), width=shape[-1])

    def split(self, x: str, parts: int) -> list[str]:
        names = [f"Split_{len(self.nodes)}_{i}" for i in range(parts)]
        self.nodes.append(helper.make_node("Split", [x], names, axis=-1))
        self.width.update(dict.fromkeys(names, self.width[x] // parts))
        return names

    def scalar(self, value: float) -> str:
        name = f"Constant_{len(self.nodes)}"
        tensor = numpy_helper.from_array(np.asarray(value, self.dtype))
        self.nodes.append(helper.make_node("Constant", [], [name], name, value=tensor))
        return name

    def zeros(self, count: int) -> str:
        name = self.const(np.zeros((1, count)))
        self.width[name] = count
        return name

    def cast(self, x: str, dtype: type | None = None) -> str:
        return self.op("Cast", x, to=element(dtype or self.dtype))

    def rows(self, x: str, start: int, stop: int, axis: int = 0, step: int = 1) -> str:
        return self.op("Slice", x, self.ints(start), self.ints(stop), self.ints(axis), self.ints(step))

    def mean(self, x: str, *axes: int) -> str:
        if self.opset >= 18:
            return self.op("ReduceMean", x, self.ints(*axes))
        return self.op("ReduceMean", x, axes=axes)

    def linear(self, x: str, out: int, gain: float = 1.0) -> str:
        w = self.const(self.weights((out, self.width[x]), gain).T)
        return self.op("Add", self.op("MatMul", x, w, width=out), self.const(self.bias(out)))

    def silu(self, x: str) -> str:
        return self.op("Mul", x, self.op("Sigmoid", x))

    def gelu(self, x: str) -> str:
        if self.opset >= 20:
            return self.op("Gelu", x, approximate="tanh")
        cube = self.op("Mul", x, self.op("Mul", x, x))  # older exports spell it out
        inner = self.op("Add", x, self.op("Mul", self.scalar(0.044715), cube))
        gate = self.op("Add", self.scalar(1), self.op("Tanh", self.op("Mul", self.scalar(0.79788456), inner)))
        return self.op("Mul", self.scalar(0.5), self.op("Mul", x, gate), width=self.width[x])

    def layer_norm(self, x: str) -> str:
        gain, bias = self.const(1 + self.bias(self.width[x])), self.const(self.bias(self.width[x]))
        if self.opset >= 17:
            return self.op("LayerNormalization", x, gain, bias, axis=-1)
        centred = self.op("Sub", x, self.mean(x, -1))
        variance = self.mean(self.op("Pow", centred, self.scalar(2)), -1)
        unit = self.op("Div", centred, self.op("Sqrt", self.op("Add", variance, self.scalar(1e-5))))
        return self.op("Add", self.op("Mul", unit, gain), bias)

    def output(self, name: str, x: str, shape: Sequence[int], dtype: type | None = None) -> None:
        self.nodes.append(helper.make_node("Identity", [x], [name]))
        self.outputs.append(helper.make_tensor_value_info(name, element(dtype or self.dtype), shape))

    def model(self, name: str, *parts: str, heads: Sequence[str] = (), dtype: type | None = None) -> onnx.ModelProto:
        """Concatenate `parts` into `outputs`; `heads` names them in the `output_slices` metadata."""
        ends = np.cumsum([0] + [self.width[part] for part in parts]).tolist()
        joined = self.concat(*parts)
        self.output("outputs", self.cast(joined, dtype) if dtype else joined, (1, ends[-1]), dtype)
        graph = helper.make_graph(self.nodes, name, self.inputs, self.outputs[-1:] + self.outputs[:-1], self.constants)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=9)
        model.doc_string = "Untrained twin: random weights, meaningless predictions."
        if heads:
            slices = {head: slice(*span) for head, span in zip(heads, pairwise(ends), strict=True)}
            slices[heads[-1]] = slice(ends[-2] - ends[-1], None)  # real files count the last one from the end
            helper.set_model_props(model, {"output_slices": base64.encodebytes(pickle.dumps(slices, 4)).decode()})
        onnx.checker.check_model(model, full_check=True)
        return model
