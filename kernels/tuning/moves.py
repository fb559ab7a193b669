"""The changes that the search may make to a choice."""

import dataclasses
import functools
from typing import Any

from kernels.compiler.dialects import DIALECTS
from kernels.target import Choice, Target

Move = tuple[tuple[str, Any], ...]
"""New values for some of a choice's fields."""
Alternatives = list[dict[str, Any]]
"""Moves that change the same thing, the likeliest first."""

MATRICES = "matrices"  # the kind of a product while its best choice uses the matrix units


@functools.cache
def moves(kind: str, target: Target) -> list[Move]:
    """For a kind of task such as "product". Among untried moves, the earlier goes first."""
    changes = _matrix_changes(target) if kind == MATRICES else _leaps(kind, target) + _loop_changes(kind, target)
    ranked = sorted(((rank, move) for each in changes for rank, move in enumerate(each)), key=lambda pair: pair[0])
    return [tuple(move.items()) for _, move in ranked]


def moved(choice: Choice, move: Move) -> Choice:
    return dataclasses.replace(choice, **dict(move))


def _leaps(kind: str, target: Target) -> list[Alternatives]:
    """Whole choices, for forms that are too far away to be reached by one gain after another."""
    leaps = []
    if kind == "product" and "matrices" in target.features and target.precision == "float16":
        size = min(8 * target.subgroup_size, _largest_group(target))
        leaps.append([Choice(size, matrices=True), Choice(size // 2, vectors=4, interleave=True, matrices=True)])
    if (widest := DIALECTS[target.dialect].widest) > target.lanes:
        size = min(32, target.group_size)
        leaps.append([Choice(size, lanes, rows, splits=1) for lanes, rows in ((widest, 4), (widest // 2, 8))])
    return [[dataclasses.asdict(choice) for choice in each] for each in leaps]


def _loop_changes(kind: str, target: Target) -> list[Alternatives]:
    tiles = [(4, 2), (8, 2), (8, 1), (2, 1), (4, 1), (1, 1), (2, 2), (4, 4), (1, 2), (2, 4), (16, 1)]
    changes: list[Alternatives] = [
        [{"rows": rows, "vectors": vectors} for rows, vectors in tiles],
        [{"group_size": size} for size in (64, 256, 32, 128, 512) if size <= _largest_group(target)],
        [{"neighbours": count} for count in (8, 1, 32, 4, 16, 2)],
        [{"lanes": lanes} for lanes in (8, 4, 16, 2, 1) if lanes <= DIALECTS[target.dialect].widest],
    ]
    if kind != "map":
        changes.insert(0, [{"splits": splits, "shuffle": False} for splits in (1, 8, 4, 16, 2, 32, 128)])
        changes.insert(2, [{"unroll": steps} for steps in (4, 1, 16, 2, 8, 64)])
        if "shuffle" in target.features:
            changes.append([{"splits": n, "shuffle": True} for n in (8, 32, 4, 16, 2) if n <= target.subgroup_size])
    if kind == "product":
        changes.append([{"interleave": True}, {"interleave": False}])
    if kind in ("product", "depthwise") and "float16" in target.features and target.precision == "float16":
        changes.append([{"half": False}, {"half": True}])  # the way back gives the model's check something to fall to
    if "images" in target.features:
        changes.append([{"images": images} for images in (1, 2, 0)])
    return changes


def _matrix_changes(target: Target) -> list[Alternatives]:
    """A tile moves together with the size of its group, as the two share local memory."""
    height, width, _ = target.matrix_shape
    shapes: Alternatives = [
        {"rows": rows, "vectors": vectors, "group_size": subgroups * target.subgroup_size}
        for subgroups in (4, 8, 2, 16, 1)
        for rows, vectors in ((2, 4), (4, 2), (2, 2), (1, 2), (4, 4), (2, 1), (1, 4), (4, 1), (1, 1))
        if subgroups * target.subgroup_size <= _largest_group(target)
        and subgroups * rows * height * vectors * width * 4 <= max(target.local_bytes, target.max_local_bytes)
    ]
    return [
        shapes,
        [{"interleave": True}, {"interleave": False}],
        [{"unroll": steps} for steps in (4, 8, 1, 2, 16)],
        [{"splits": splits} for splits in (4, 1, 8, 2, 16)],
        [{"neighbours": count} for count in (4, 2, 1, 16)],
    ]


def _largest_group(target: Target) -> int:
    return max(target.group_size, target.max_group_size)
