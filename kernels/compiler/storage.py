"""How an intermediate tensor lies in memory: the order of its axes, and whether it is rounded to float16."""

from collections.abc import Iterable, Iterator

import numpy as np

from kernels.compiler.fusion import RECOMPUTED_ELEMENTS, Task
from kernels.compiler.graph import Attention, Elementwise, Movement, Reduce, Tensor, factors, is_constant, topological
from kernels.target import Target

FEW_ROWS = 16  # a layer with no more spends its time on weights, so its input may as well be float32


def axis_order(tensor: Tensor) -> tuple[int, ...]:
    """From the outermost to the innermost."""
    return (0, *range(2, tensor.rank), 1) if tensor.channels_last and tensor.rank > 2 else tuple(range(tensor.rank))


def stored_as_float16(phases: list[list[Task]], target: Target) -> set[Tensor]:
    """Large tensors that the graph declares float16, and what matrix units would round anyway.

    A float32 tensor of the second kind stays float32 if another reader might depend on its last digits.
    """
    if target.precision != "float16" or target.is_cpu:
        return set()
    tasks = [task for tasks in phases for task in tasks]
    computed = [x for task in tasks for x in task.computes]
    large = (x for x in computed if x.dtype == np.float16 and x.size > RECOMPUTED_ELEMENTS)
    halved = {x for x in large if x.channels_last or x.is_declared}
    tasks += [task.expansion for task in tasks if task.expansion]
    layers = (task.root for task in tasks if task.takes_halves and _is_large_layer(task.root))
    multiplied = _with_origins(x for layer in layers for x in factors(layer))
    exact = _with_origins(x for x in _read_exactly(tasks) if x.dtype != np.float16)
    if "matrices" in target.features:  # tuning may give these layers to the matrix units
        halved |= {x for x in multiplied if x.dtype == np.float16}
    return halved | {
        x for x in multiplied if target.multiplies_halves(x.dtype) and (x.dtype == np.float16 or x not in exact)
    }


def _read_exactly(tasks: list[Task]) -> Iterator[Tensor]:
    """All that is read other than as a factor of a product or as a term of a residual sum."""
    exported = [export.tensor for task in tasks for export in task.exports]
    yield from (x for x in exported if isinstance(x, Movement))  # any other goes out from registers
    for reader in topological(exported):
        is_sum = isinstance(reader, Elementwise) and reader.function == "add"
        is_residual = is_sum and not any(map(is_constant, reader.sources))
        if not (is_residual or isinstance(reader, Movement)):
            yield from reader.sources[len(factors(reader)) :]


def _with_origins(tensors: Iterable[Tensor]) -> set[Tensor]:
    """These, and all whose elements are only moved to make them."""
    found, waiting = set(), list(tensors)
    while waiting:
        found.add(x := waiting.pop())
        if isinstance(x, Movement):
            waiting += [source for source in x.sources if source not in found]
    return found


def _is_large_layer(root: Tensor) -> bool:
    if isinstance(root, Reduce) and len(root.sources) == 2 and any(map(is_constant, root.sources)):
        return root.size > FEW_ROWS * root.shape[axis_order(root)[-1]] if root.rank else False
    return isinstance(root, Attention)
