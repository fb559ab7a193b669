"""Joins the two halves of an inverted residual: a pointwise layer that widens a picture, and the window that follows.

The wide picture is the largest tensor of such a network. Within one task it never leaves local memory.
"""

import math
from collections import Counter

from kernels.compiler.codegen.nvidia.layer import DEPTH
from kernels.compiler.codegen.nvidia.staging import BANK_BYTES
from kernels.compiler.codegen.weights import packed_by
from kernels.compiler.depthwise import CHANNEL_STEP, FINEST_CUT, Window, as_window
from kernels.compiler.fusion import Access, Task, traced
from kernels.compiler.graph import Constant, Reduce, Tensor, is_constant
from kernels.compiler.index import counters
from kernels.target import Target, ceil_div

DEEPEST = 512  # input channels; a group holds them for all of its pixels
WIDEST = 16384  # output channels; beyond that, even the smallest patch's sums may be too many for a warp


def join_expansions(phases: list[list[Task]], target: Target) -> list[list[Task]]:
    tasks = [task for tasks in phases for task in tasks]
    producers = {x: task for task in tasks for x in task.computes}
    readers = Counter(x for task in tasks for x in task.reads)
    for task in tasks:
        window = as_window(task.root)
        if not (window and window.multiplier == 1 and task.takes_halves):
            continue
        layer = producers.get(wide := window.padded.sources[0])
        is_private = layer and readers[wide] == sum(readers[x] for x in layer.computes) == 1
        if layer and is_private and _is_expansion(layer, wide, _deepest(window, task.root, target)):
            task.expansion, task.reads = layer, [x for x in task.reads if x is not wide] + layer.reads
    joined = {task.expansion for task in tasks}
    return _in_phases([task for task in tasks if task not in joined], producers)


def _deepest(window: Window, result: Tensor, target: Target) -> int:
    """The most input channels at which the smallest patch fits local memory, and its inputs take at most half."""
    lines, width = (window.span(axis, ceil_div(size, FINEST_CUT) + 1) for axis, size in enumerate(result.shape[2:]))
    pixels, channels = lines * width, ceil_div(result.shape[1], FINEST_CUT * CHANNEL_STEP) * CHANNEL_STEP
    # The float16 patch and two sets of the window's float32 weights. Each line, and each of four parts, is padded.
    fixed = channels * (2 * pixels + 8 * math.prod(window.size)) + (lines + 4) * BANK_BYTES
    fitting = (target.local_bytes - fixed) // (2 * (pixels + channels))
    return min(DEEPEST, target.local_bytes // (4 * pixels), fitting // DEPTH * DEPTH)


def _is_expansion(layer: Task, wide: Tensor, deepest: int) -> bool:
    """A 1x1 convolution that at least doubles the channels, in float16, and then needs only constants."""
    root = layer.root
    if not (isinstance(root, Reduce) and layer.takes_halves and root.shape == wide.shape and len(root.sources) == 2):
        return False
    inputs, weights = root.sources
    at = _, _, y, x, channel, *_ = counters(inputs.shape)
    source, origin = traced(inputs, at)
    return (
        origin == (at[0], channel, y, x)
        and root.extent == (source.shape[1], 1, 1)
        and source.shape[1] <= min(deepest, wide.shape[1] // 2)
        and wide.shape[1] <= WIDEST
        and [x for x in layer.reads if not isinstance(x, Constant)] == [source]
        and not (layer.exports or layer.positions)
        and is_constant(weights)
        and packed_by(Access(weights, at), [*at[1].variables, *channel.variables]).fits_float16(channel.variables)
    )


def _in_phases(tasks: list[Task], producers: dict[Tensor, Task]) -> list[list[Task]]:
    """Each task in the earliest phase possible. They come in an order in which they could run."""
    phases: list[list[Task]] = []
    for task in tasks:
        task.phase = max((producers[x].phase + 1 for x in task.reads if x in producers), default=0)
        if task.phase == len(phases):
            phases.append([])
        phases[task.phase].append(task)
    return phases
