"""Joins the tasks' functions into one program, and says how to launch it."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby
from typing import NamedTuple

import msgspec

from kernels.compiler.codegen.gpu import gpu_form
from kernels.compiler.codegen.nest import Nest
from kernels.compiler.codegen.nvidia.narrowing import least_sum
from kernels.compiler.codegen.nvidia.planning import assign
from kernels.compiler.codegen.winograd import cpu_form
from kernels.compiler.codegen.writer import Footprint, Writer, literal
from kernels.compiler.dialects import AS_IMAGE, DIALECTS, Kernel, braced, library
from kernels.compiler.fusion import Task
from kernels.compiler.memory import LINE_INTEGERS, Memory, Region
from kernels.errors import UnsupportedError
from kernels.program import Launch, Phase
from kernels.target import UNTUNED, Choice, Target, ceil_div

CPU_TILES_PER_WORKER = 12  # enough that a worker which falls behind is soon helped out
CPU_TILE_WORK = 2000  # the least that is worth handing to another core
WAIT_LIMIT_NS = 250_000_000  # many frames, but well under the second after which the manager restarts modeld
WINDOW_ALIGNMENT = 256

BUFFERS = {"constants": False, "arena": True, "state": False, "next_state": True}  # whether each is written
SCHEDULE_LIBRARIES = {"launches": ["launches.c"], "workers": ["workers.cl"], "resident": ["ptx.c", "resident.c"]}


class _Call(NamedTuple):
    first_tile: int
    statement: str
    function: str
    has_second_stage: bool


class Assembly:
    def __init__(self, phases: list[list[Task]], memory: Memory, target: Target) -> None:
        self._memory, self._target, self._dialect = memory, target, DIALECTS[target.dialect]
        self._functions: dict[str, str] = {}  # by text: layers of one shape share their code
        self._calls: list[list[_Call]] = []
        self._tiles = self._kernel_count = 0
        self._in_kernel: set[str] = set()
        self.phases = [self._add_phase(tasks) for tasks in phases]

    @property
    def launches(self) -> list[Launch]:
        if self._target.schedule == "launches":
            return [phase.launch for phase in self.phases]
        return [_joined(list(run)) for _, run in groupby((p.launch for p in self.phases), key=lambda each: each.kernel)]

    @property
    def source(self) -> str:
        target, counters = self._target, self._memory.counters
        definitions = {
            "GROUPS": target.groups,
            "GROUP_SIZE": target.group_size,
            "EXACT": int(target.precision == "float32"),
            "UNFUSED": 0,
            "NVIDIA": int(target.schedule == "resident"),
            "FINISHED_OFFSET": counters.start,
            "CLAIMS_OFFSET": counters.start + LINE_INTEGERS * 4,
            "CLAIMS_ROW": self._memory.counter_row,
            "WAIT_LIMIT_NS": WAIT_LIMIT_NS,
            **{f"HAS_{feature.upper()}": 1 for feature in target.features},
        }
        functions = [library(name) for name in ["math.c", *SCHEDULE_LIBRARIES[target.schedule]]]
        all_calls = [call for calls in self._calls for call in calls]
        kernels = []
        for launch in self.launches:
            calls = [call for call in all_calls if launch.first_tile <= call.first_tile < launch.end_tile]
            tasks = list(dict.fromkeys(call.function for call in calls))
            if target.schedule == "launches":
                body = _stages(calls)
            elif target.schedule == "resident":
                body = f"FOR_MY_TILES {braced(_dispatch(calls))}"
            else:
                starts = [phase.launch.first_tile for phase in self.phases] + [self._tiles]
                tasks.append(f"DECLARE_PHASE_STARTS = {{{', '.join(map(str, starts))}}};")
                tasks.append(f"RUN_TILE {braced(_dispatch(calls))}")
                body = "RUN_TILES();"
            kernels.append(_kernel(launch, body)._replace(functions=tasks))
        return self._dialect.module(definitions, functions, kernels)

    def _add_phase(self, tasks: list[Task]) -> Phase:
        target, first_tile = self._target, self._tiles
        nests = [Nest(task, self._memory) for task in tasks]
        if target.window_bytes:
            self._memory.forget_constants(target.window_bytes // 4)
        choice, heaviest = dict(target.choices).get(len(self._calls), UNTUNED), max(nests, key=_work)
        written = list(self._write_tasks(nests, choice))
        _, writers, footprints, _ = zip(*written, strict=True)
        regions = [region for writer in writers for region in writer.parameters]
        local_bytes = max(each.local_bytes for each in footprints)
        traffic = sum(nest.traffic(self._memory) for nest in nests)
        traffic += sum(region.nbytes for region in regions if region.space.startswith("constants"))
        window = _window(regions, target)
        self._calls.append([self._call(*task, first_tile, window) for task in written])
        is_launched = target.schedule == "launches"
        kernel = self._kernel_name()
        groups = self._tiles - first_tile if is_launched else target.groups
        name = heaviest.name + (f" and {len(nests) - 1} more" if len(nests) > 1 else "")
        size = choice.group_size or target.group_size
        launch = Launch(kernel, groups, size, local_bytes, first_tile, self._tiles, window, _images(regions))
        return Phase(name, sum(nest.flops for nest in nests), traffic, launch)

    def _write_tasks(self, nests: list[Nest], choice: Choice) -> Iterator[tuple[Nest, Writer, Footprint, int]]:
        """Each task's function, and into how many tiles it may be cut."""
        target, heaviest = self._target, max(nests, key=_work)
        tasks = [(nest, Writer(nest.task, self._memory, self._dialect)) for nest in nests]
        if target.schedule == "resident":
            for writer, nest, plan, groups, _ in assign(tasks, target):
                yield nest, writer, plan.form(nest, writer, target, groups, plan.shape).write(), groups
            return
        for (nest, writer), groups in zip(tasks, _shares(nests, target), strict=True):
            form = cpu_form if target.is_cpu else partial(gpu_form, choice=_choice_for(nest, heaviest, choice))
            yield nest, writer, form(nest, writer, target, groups).write(), groups

    def _kernel_name(self) -> str:
        """For the newest phase. A resident kernel takes phases until its code is long enough."""
        new = {call.function for call in self._calls[-1]} - self._in_kernel
        is_full = (
            self._target.schedule == "resident"
            and new
            and sum(map(len, self._in_kernel)) > self._dialect.longest_kernel
        )
        if self._target.schedule == "launches" or is_full or not self._in_kernel:
            self._in_kernel, self._kernel_count = set(), self._kernel_count + 1
        self._in_kernel |= {call.function for call in self._calls[-1]}
        return f"phase{self._kernel_count:04}" if self._target.schedule == "launches" else f"run{self._kernel_count}"

    def _call(
        self, nest: Nest, writer: Writer, footprint: Footprint, groups: int, phase_start: int, window: int
    ) -> _Call:
        """Cuts a task's rounds into tiles, and writes the statement that runs one of them."""
        rounds, first_tile, (name, function) = footprint.rounds, self._tiles, self._define(writer)
        per_tile = ceil_div(rounds, groups) if self._target.schedule == "resident" or self._target.is_cpu else 1
        self._tiles += ceil_div(rounds, per_tile)
        regions = "".join(
            f", {self._dialect.argument(r.space, r.dtype.name, r.start - window * (r.space == 'constants'))}"
            for r in writer.parameters
        )
        if writer.task.is_narrowed:
            regions += f", {literal(least_sum(nest)).text}"
        call = f"{name}(TASK_ARGUMENTS({phase_start}){regions});"
        if self._target.schedule == "launches" and per_tile == 1:
            statement = f"const int round_number = tile - {first_tile};\n{call}"
        else:
            loop = f"for (int first_round = (tile - {first_tile}) * {per_tile}, round_number = first_round; "
            loop += f"round_number < min(first_round + {per_tile}, {rounds}); round_number++)"
            statement = f"{self._dialect.unroll(1)}\n{loop} {call}"
        return _Call(first_tile, statement, function, footprint.local_bytes > 0)

    def _define(self, writer: Writer) -> tuple[str, str]:
        """The function's name and text."""
        declare = self._dialect.parameter
        regions = "".join(f", {declare(name, r.space, r.dtype.name)}" for r, name in writer.parameters.items())
        lines = writer.lines
        if writer.task.is_narrowed:
            regions, lines = f"{regions}, const float least_sum", ["WATCH_SUMS();", *lines, "JUDGE_SUMS(least_sum);"]
        text = f"(TASK_PARAMETERS{regions}) {{\n" + "\n".join(lines) + "\n}\n"
        name = self._functions.setdefault(text, f"task{len(self._functions)}")
        return name, f"TASK {name}{text}"


def _joined(launches: list[Launch]) -> Launch:
    local_bytes = max(launch.local_bytes for launch in launches)
    return msgspec.structs.replace(launches[0], local_bytes=local_bytes, end_tile=launches[-1].end_tile)


def _choice_for(nest: Nest, heaviest: Nest, choice: Choice) -> Choice:
    """A phase's choice is for its heaviest task and those of the same kind. The others share only its groups."""
    same_kind = nest.name.partition(" ")[0] == heaviest.name.partition(" ")[0]
    return choice if same_kind else Choice(group_size=choice.group_size)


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


def _window(regions: list[Region], target: Target) -> int:
    """Where a launch's view of the constants must start to cover those among these regions."""
    constants = [region for region in regions if region.space == "constants"]
    end = max((region.end for region in constants), default=0)
    if not target.window_bytes or end <= target.window_bytes:
        return 0
    start = min(region.start for region in constants) // WINDOW_ALIGNMENT * WINDOW_ALIGNMENT
    if end - start > target.window_bytes:
        raise UnsupportedError(f"a layer has more weights than the device's limit of {target.window_bytes >> 20} MiB")
    return start


def _images(regions: list[Region]) -> tuple[tuple[str, str], ...]:
    return tuple(sorted({(r.space.removesuffix(AS_IMAGE), r.dtype.name) for r in regions if AS_IMAGE in r.space}))


def _kernel(launch: Launch, body: str) -> Kernel:
    integers = ["first_tile", "end_tile"]
    return Kernel(launch.kernel, BUFFERS, integers, launch.group_size, launch.local_bytes, body, images=launch.images)


def _stages(calls: Sequence[_Call]) -> str:
    """The body of a phase's own kernel. launches.c says why it has stages."""
    lines = ["const int tile = first_tile + GROUP_ID;", braced(f"const int stage = 0;\n{_dispatch(calls)}")]
    if any(call.has_second_stage for call in calls):
        second = [call if call.has_second_stage else call._replace(statement="") for call in calls]
        lines += ["BARRIER();", braced(f"const int stage = 1;\n{_dispatch(second)}")]
    return "\n".join(lines)


def _dispatch(calls: Sequence[_Call]) -> str:
    """A binary search for the task that a tile belongs to."""
    if len(calls) == 1:
        return calls[0].statement
    middle = len(calls) // 2
    before, after = braced(_dispatch(calls[:middle])), braced(_dispatch(calls[middle:]))
    return f"if (tile < {calls[middle].first_tile}) {before} else {after}"
