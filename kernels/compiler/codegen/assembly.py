"""Joins the tasks' functions into one OpenCL program, and says how to launch it."""

from collections.abc import Sequence
from importlib.resources import files
from textwrap import indent
from typing import NamedTuple

from kernels.compiler.codegen.loops import Loops
from kernels.compiler.codegen.nest import Nest
from kernels.compiler.codegen.tensor_cores import TensorCoreProduct
from kernels.compiler.codegen.tiling import ceil_div
from kernels.compiler.codegen.writer import C_TYPES, Writer
from kernels.compiler.fusion import Task
from kernels.compiler.memory import LINE_INTEGERS, Memory, Region
from kernels.program import Launch, Phase
from kernels.target import Target

CPU_TILES_PER_WORKER = 12  # enough that a worker which falls behind is soon helped out
CPU_TILE_WORK = 2000  # the least that is worth handing to another core


class _Call(NamedTuple):
    first_tile: int
    statement: str


def library(name: str) -> str:
    return files(__package__).joinpath(f"{name}.cl").read_text()


class Assembly:
    def __init__(self, phases: list[list[Task]], memory: Memory, target: Target) -> None:
        self._memory, self._target = memory, target
        self._functions: dict[str, str] = {}  # by text: layers of one shape share their code
        self._calls: list[list[_Call]] = []
        self._scratch: list[int] = []
        self._tiles = 0
        self.phases = [self._add_phase(tasks) for tasks in phases]

    @property
    def launches(self) -> list[Launch]:
        if self._target.resident and self.phases:
            return [Launch("run", self._target.groups, 0, self._tiles)]
        return [phase.launch for phase in self.phases]

    @property
    def source(self) -> str:
        target = self._target
        definitions = {
            "GROUPS": target.groups,
            "GROUP_SIZE": target.group_size,
            "EXACT": int(target.precision == "float32"),
            "FINISHED_OFFSET": self._memory.counters.start,
            "CLAIMS_OFFSET": self._memory.counters.start + LINE_INTEGERS * 4,
            "CLAIMS_ROW": self._memory.counter_row,
        }
        parts = ["".join(f"#define {name} {value}\n" for name, value in definitions.items())]
        parts += map(library, ["common", "math", target.resident or "portable"])
        if target.tensor_cores:
            parts.append(library("tensor_cores"))
        parts += [f"TASK {name}{text}" for text, name in self._functions.items()]
        if not target.resident:
            for phase, calls, floats in zip(self.phases, self._calls, self._scratch, strict=True):
                body = f"SCRATCH({floats});\nconst int tile = first_tile + get_group_id(0);\n{_dispatch(calls)}"
                parts.append(f"KERNEL({phase.launch.kernel}) {_braced(body)}")
        elif self.phases:
            starts = [phase.launch.first_tile for phase in self.phases] + [self._tiles]
            dispatch = _dispatch([call for calls in self._calls for call in calls])
            parts.append(f"constant int PHASE_STARTS[] = {{{', '.join(map(str, starts))}}};")
            parts.append(f"RUN_TILE {_braced(dispatch)}")
            parts.append(f"KERNEL(run) {{ SCRATCH({max(self._scratch)}); RUN_TILES(); }}")
        return "\n".join(parts)

    def _add_phase(self, tasks: list[Task]) -> Phase:
        target, first_tile = self._target, self._tiles
        nests = [Nest(task, self._memory) for task in tasks]
        calls, scratch, traffic = [], 0, 0
        for nest, groups in zip(nests, _shares(nests, target), strict=True):
            writer = Writer(nest.task, self._memory)
            form = TensorCoreProduct if target.tensor_cores and nest.is_linear_layer else Loops
            footprint = form(nest, writer, target, groups).write()
            calls.append(_Call(self._tiles, self._call(writer, footprint.rounds, groups, first_tile)))
            scratch = max(scratch, footprint.scratch_floats)
            traffic += sum(region.nbytes for region in writer.pointers)
        self._calls.append(calls)
        self._scratch.append(scratch)
        kernel = "run" if target.resident else f"phase{len(self._calls):04}"
        groups = target.groups if target.resident else self._tiles - first_tile
        name = max(nests, key=_work).name + (f" and {len(nests) - 1} more" if len(nests) > 1 else "")
        return Phase(name, sum(nest.flops for nest in nests), traffic, Launch(kernel, groups, first_tile, self._tiles))

    def _call(self, writer: Writer, rounds: int, groups: int, phase_start: int) -> str:
        """Cuts a task's rounds into tiles, and returns the statement that runs one of them."""
        per_tile = ceil_div(rounds, groups) if self._target.resident or self._target.is_cpu else 1
        pointers = "".join(
            f", ({_pointer_type(region)})({region.space} + {region.start})" for region in writer.pointers
        )
        call = f"{self._define(writer)}(TASK_ARGUMENTS({phase_start}){pointers});"
        statement = f"FOR_ROUNDS(tile - {self._tiles}, {per_tile}, {rounds}) {call}"
        self._tiles += ceil_div(rounds, per_tile)
        return statement

    def _define(self, writer: Writer) -> str:
        parameters = "".join(f", {_pointer_type(region)}UNALIASED {name}" for region, name in writer.pointers.items())
        text = f"(TASK_PARAMETERS{parameters}) {{\n" + "\n".join(writer.lines) + "\n}\n"
        return self._functions.setdefault(text, f"task{len(self._functions)}")


def _pointer_type(region: Region) -> str:
    return f"{'const ' * (region.space in ('constants', 'state'))}global {C_TYPES[region.dtype.name]} *"


def _work(nest: Nest) -> float:
    """A rough cost, in units of one result's store and activation."""
    results = nest.task.root.size
    if nest.shares_input:
        return results * (1 + nest.depth / 64) + nest.depth * nest.columns / 8
    return results * (1 + nest.depth / 8)


def _shares(nests: list[Nest], target: Target) -> list[int]:
    """Into how many tiles each of a phase's tasks may be cut."""
    work = [_work(nest) for nest in nests]
    tiles = target.groups
    if target.is_cpu:
        tiles = min(tiles * CPU_TILES_PER_WORKER, int(sum(work) / CPU_TILE_WORK))
    spare = max(tiles - len(nests), 0)
    return [1 + int(spare * (each / sum(work))) for each in work]


def _dispatch(calls: Sequence[_Call]) -> str:
    """A binary search for the task that a tile belongs to."""
    if len(calls) == 1:
        return calls[0].statement
    middle = len(calls) // 2
    before, after = _braced(_dispatch(calls[:middle])), _braced(_dispatch(calls[middle:]))
    return f"if (tile < {calls[middle].first_tile}) {before} else {after}"


def _braced(body: str) -> str:
    return f"{{\n{indent(body, '    ')}\n}}"
