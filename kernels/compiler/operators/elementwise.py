"""Arithmetic, activations, comparisons and casts. Truth values are 0 and 1, and NaN passes through every activation."""

import math
from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from kernels.compiler.graph import Constant, Reshape, Tensor, apply
from kernels.compiler.operators.call import COMPUTED_TYPES, Call, covered_type, operator
from kernels.onnx.tensors import numpy_type

Value = Tensor | float


def if_less(a: Value, b: Value, then: Value, otherwise: Value) -> Tensor:
    return apply("if_less", a, b, then, otherwise)


def if_equal(a: Value, b: Value, then: Value, otherwise: Value) -> Tensor:
    return apply("if_equal", a, b, then, otherwise)


def where(condition: Tensor, then: Tensor, otherwise: Value) -> Tensor:
    return apply("if_equal", condition, 0, otherwise, then, dtype=then.dtype)


def clip(x: Tensor, low: Value | None, high: Value | None) -> Tensor:
    if low is not None:
        x = if_less(x, low, low, x)
    return x if high is None else apply("if_less", high, x, high, x, dtype=x.dtype)


def sigmoid(x: Tensor) -> Tensor:
    return apply("divide", 1, apply("exp", x * -1) + 1)


def elu(x: Tensor, alpha: float) -> Tensor:
    unit = apply("elu", x)
    return unit if alpha == 1 else if_less(x, 0, unit * alpha, x)


def softplus(x: Tensor) -> Tensor:
    return clip(x, 0, None) + apply("log1p", apply("exp", apply("fabs", x) * -1))


def gelu(x: Tensor, approximate: str) -> Tensor:
    if approximate != "none":
        return apply("gelu", x)
    half = x * 0.5
    return half * apply("erf", x * math.sqrt(0.5)) + half


def power(x: Tensor, exponent: Tensor) -> Tensor:
    times = exponent.array.item() if isinstance(exponent, Constant) and exponent.size == 1 else None
    if times in (1, 2, 3, 4) and exponent.rank <= x.rank:
        return reduce(Tensor.__mul__, [x] * int(times))
    return apply("pow", x, exponent)


_ARITHMETIC: dict[str, Callable[[Tensor, Call], Tensor]] = {
    "Add": lambda x, call: x + call[1],
    "Celu": lambda x, call: elu(x / call.attribute("alpha", 1), 1) * call.attribute("alpha", 1),
    "Div": lambda x, call: x / call[1],
    "Elu": lambda x, call: elu(x, call.attribute("alpha", 1)),
    "Gelu": lambda x, call: gelu(x, call.attribute("approximate", "none")),
    "HardSigmoid": lambda x, call: clip(x * call.attribute("alpha", 0.2) + call.attribute("beta", 0.5), 0, 1),
    "HardSwish": lambda x, call: x * clip(x * (1 / 6) + 0.5, 0, 1),
    "LeakyRelu": lambda x, call: if_less(x, 0, x * call.attribute("alpha", 0.01), x),
    "Mean": lambda x, call: reduce(Tensor.__add__, call.tensors) / len(call.tensors),
    "Mish": lambda x, call: x * apply("tanh", softplus(x)),
    "Mul": lambda x, call: x * call[1],
    "Neg": lambda x, call: x * -1,
    "Pow": lambda x, call: power(x, call[1]),
    "PRelu": lambda x, call: if_less(x, 0, x * call[1], x),
    "Reciprocal": lambda x, call: apply("divide", 1, x),
    "Relu": lambda x, call: clip(x, 0, None),
    "Selu": lambda x, call: elu(x, call.attribute("alpha", 1.67326319)) * call.attribute("gamma", 1.05070102),
    "Sigmoid": lambda x, call: sigmoid(x),
    "Sign": lambda x, call: if_less(x, 0, -1, if_less(0, x, 1, x)),
    "Softplus": lambda x, call: softplus(x),
    "Softsign": lambda x, call: x / (apply("fabs", x) + 1),
    "Sub": lambda x, call: x - call[1],
    "Sum": lambda x, call: reduce(Tensor.__add__, call.tensors),
    "Swish": lambda x, call: x * sigmoid(x * call.attribute("alpha", 1)),
    "ThresholdedRelu": lambda x, call: if_less(call.attribute("alpha", 1), x, x, 0),
}
_TRIGONOMETRIC = ["Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Cos", "Cosh", "Sin", "Sinh", "Tan", "Tanh"]
_BUILT_IN = {name: name.lower() for name in ["Ceil", "Erf", "Exp", "Floor", "Log", "Sqrt", *_TRIGONOMETRIC]}
_BUILT_IN |= {"Abs": "fabs", "Round": "rint"}

_PREDICATES: dict[str, Callable[..., Tensor]] = {
    "And": lambda a, b: a * b,
    "Equal": lambda a, b: if_equal(a, b, 1, 0),
    "Greater": lambda a, b: if_less(b, a, 1, 0),
    "GreaterOrEqual": lambda a, b: if_less(b, a, 1, if_equal(a, b, 1, 0)),
    "IsNaN": lambda a: if_equal(a, a, 0, 1),
    "Less": lambda a, b: if_less(a, b, 1, 0),
    "LessOrEqual": lambda a, b: if_less(a, b, 1, if_equal(a, b, 1, 0)),
    "Not": lambda a: if_equal(a, 0, 1, 0),
    "Or": lambda a, b: if_equal(a, 0, b, 1),
    "Xor": lambda a, b: if_equal(a, b, 0, 1),
}


@operator(*_ARITHMETIC, *_BUILT_IN)
def _arithmetic(call: Call) -> Tensor:
    call.require_floats()
    name = call.node.op_type
    return apply(_BUILT_IN[name], call[0]) if name in _BUILT_IN else _ARITHMETIC[name](call[0], call)


@operator(*_PREDICATES)
def _predicate(call: Call) -> Tensor:
    truth = _PREDICATES[call.node.op_type](*call.tensors)
    return Reshape(truth, truth.shape, np.dtype(bool))


@operator("IsInf")
def _is_infinite(call: Call) -> Tensor:
    x, positive, negative = call[0], call.attribute("detect_positive", 1), call.attribute("detect_negative", 1)
    return Reshape(if_equal(x, math.inf, positive, if_equal(x, -math.inf, negative, 0)), x.shape, np.dtype(bool))


@operator("Max", "Min")
def _extremum(call: Call) -> Tensor:
    return reduce(partial(apply, call.node.op_type.lower()), call.tensors)


@operator("Clip")
def _clip(call: Call) -> Tensor:
    return clip(call[0], call.optional(1) or call.attribute("min"), call.optional(2) or call.attribute("max"))


@operator("Where")
def _where(call: Call) -> Tensor:
    covered_type(call[1].dtype, "its result", COMPUTED_TYPES)
    return where(call[0], call[1], call[2])


@operator("Cast", "CastLike")
def _cast(call: Call) -> Tensor:
    x, like = call[0], call.optional(1)
    dtype = like.dtype if like else numpy_type(call.attribute("to"), "its result")
    if isinstance(x, Constant):
        return Constant(x.array.astype(dtype))
    covered_type(dtype, "its result", COMPUTED_TYPES)
    if dtype.kind == "b":
        x = if_equal(x, 0, 0, 1)
    elif dtype.kind != "f" and x.dtype.kind == "f":
        x = apply("trunc", x)
    elif dtype in (np.uint8, np.int8) and not np.can_cast(x.dtype, dtype):  # only the lowest byte is kept
        x = x - apply("floor", (x - np.iinfo(dtype).min) * (1 / 256)) * 256
    return Reshape(x, x.shape, dtype)
