"""Recognises softmax(f(queries times keys)) times values, which becomes one task whose scores stay in registers."""

import math

import numpy as np

from kernels.compiler.graph import (
    Attention,
    Constant,
    Elementwise,
    Graph,
    MatrixProduct,
    Movement,
    Reshape,
    Softmax,
    Tensor,
    View,
    broadcast,
    flipped,
    topological,
)
from kernels.target import Target

WIDEST_HEAD = 128  # features; a warp holds its queries and its sums in registers
NOT_MAGNIFYING = {"add", "subtract", "max", "min", "tanh", "if_less", "if_equal"}


def join_attention(graph: Graph, target: Target) -> None:
    """Changes the graph in place: whatever read the second product reads an `Attention` instead."""
    joined: dict[Tensor, Tensor] = {}
    for tensor in topological(graph.outputs.values()):
        tensor.sources = tuple(joined.get(source, source) for source in tensor.sources)
        if isinstance(tensor, MatrixProduct):
            left, right = (joined.get(factor, factor) for factor in tensor.factors)
            tensor.factors = left, right
            if target.multiplies_halves(tensor.dtype) and (attention := _as_attention(tensor)):
                joined[tensor] = attention


def _as_attention(product: MatrixProduct) -> Attention | None:
    weights, values = _uncast(product.factors[0]), product.factors[1]
    if not isinstance(weights, Softmax) or weights.shape[:-1] != product.shape[:-1]:
        return None
    terms = _terms(weights.logits)
    scores = next((term for term in terms if isinstance(term, MatrixProduct)), None)
    if not scores:
        return None
    (queries, query_scale), (keys, key_scale) = map(_unscaled, scores.factors)
    logits, scale = weights.logits, query_scale * key_scale
    if (unscaled := _unscaled(_uncast(logits)))[0] is scores:
        logits, scale = scores, scale * unscaled[1]
    if max(queries.shape[-1], values.shape[-1]) > WIDEST_HEAD:
        return None
    if not (_holds_halves(queries) and _holds_halves(keys)):
        is_watched = product.dtype != np.float16  # for overflow; what underflow loses must not be magnified
        if not is_watched or abs(scale) * _steepness(logits, scores) > 1:
            return None
    matrices = [broadcast(x, product.shape[:-2] + x.shape[-2:]) for x in (queries, flipped(keys), values)]
    others = [term for term in terms if term is not scores]
    return Attention(product, matrices + others, scores, scale, logits)


def _holds_halves(x: Tensor) -> bool:
    """Whether it is float16, or only a wider copy of what is."""
    return x.dtype == np.float16 or (isinstance(x, Movement) and all(map(_holds_halves, x.sources)))


def _steepness(logits: Tensor, scores: Tensor) -> float:
    """The most by which a logit can move for each unit that its score moves."""
    slopes: dict[Tensor, float] = {}
    for x in topological([logits]):
        (unscaled, factor), of_sources = _unscaled(x), [slopes[source] for source in x.sources]
        if x is scores or not any(of_sources):
            slopes[x] = float(x is scores)
        elif unscaled is not x:
            slopes[x] = slopes[unscaled] * abs(factor)
        elif isinstance(x, Movement) or (isinstance(x, Elementwise) and x.function in NOT_MAGNIFYING):
            slopes[x] = sum(of_sources)
        else:
            slopes[x] = math.inf
    return slopes[logits]


def _is_cast(x: Tensor) -> bool:
    return isinstance(x, Reshape) and x.shape == x.sources[0].shape


def _uncast(x: Tensor) -> Tensor:
    return _uncast(x.sources[0]) if _is_cast(x) else x


def _terms(x: Tensor) -> list[Tensor]:
    """The first tensors behind this one that are neither element-wise nor casts, such as the scores and a mask."""
    seen, waiting = {x: None}, [x]
    while waiting:
        if isinstance(tensor := waiting.pop(), Elementwise) or _is_cast(tensor):
            waiting += [source for source in tensor.sources if source not in seen]
            seen |= dict.fromkeys(tensor.sources)
    return [tensor for tensor in seen if not (isinstance(tensor, Elementwise) or _is_cast(tensor))]


def _unscaled(x: Tensor) -> tuple[Tensor, float]:
    """Splits off a constant factor. Exporters scale the queries and keys, which would take a pass over memory."""
    if isinstance(x, Elementwise) and x.function in ("multiply", "divide"):
        factor = x.sources[1]
        while isinstance(factor, View):
            factor = factor.sources[0]
        if isinstance(factor, Constant) and factor.size == 1 and (number := float(factor.array.item())):
            return x.sources[0], number if x.function == "multiply" else 1 / number
    return x, 1.0
