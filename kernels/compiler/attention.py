"""Recognises softmax(f(queries times keys)) times values, which becomes one task whose scores stay in registers."""

import numpy as np

from kernels.compiler.graph import (
    Attention,
    Constant,
    Elementwise,
    Graph,
    MatrixProduct,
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
    if product.dtype != np.float16 and abs(scale) > 1:  # it would magnify what underflow loses
        return None
    matrices = [broadcast(x, product.shape[:-2] + x.shape[-2:]) for x in (queries, flipped(keys), values)]
    others = [term for term in terms if term is not scores]
    return Attention(product, matrices + others, scores, scale, logits)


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
