"""Builds, checks and times candidates. This is what may crash or hang, so it runs in the worker's process."""

import dataclasses
import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cached_property
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from kernels.compiler.codegen.assembly import Assembly
from kernels.compiler.codegen.matrices import USES_MATRICES
from kernels.compiler.fusion import fuse
from kernels.compiler.graph import Array
from kernels.compiler.importer import import_model
from kernels.compiler.memory import Memory, Region
from kernels.drivers import Device
from kernels.drivers.commands import Bytes, Dispatch, Module, as_bytes
from kernels.engine import Engine
from kernels.errors import EngineError
from kernels.loading import Loaded, ModelSource, load_program, upload_constants
from kernels.program import STATE_PREFIX, Launch, Phase, Port
from kernels.target import UNTUNED, Target
from kernels.tuning.store import Candidate, Choices, Measurement
from kernels.tuning.worker import WorkerLostError

# Relative L2 against the untuned kernels. For the model it is half of what is allowed against ONNX Runtime.
PHASE_LIMITS, MODEL_LIMITS = {"float16": 1e-3, "float32": 3e-6}, {"float16": 1.5e-3, "float32": 5e-6}
SAMPLE_SECONDS, MOST_REPEATS = 0.001, 48  # a short phase is repeated, to outweigh the cost of submitting it
FIRST_SAMPLES, MORE_SAMPLES = 2, 5  # the more are for a candidate that may be the best
CONTENDER = 1.1
MOST_AT_ONCE = 16
VERIFY_SECONDS, IN_A_ROW = 1.0, 3


class Verdict(NamedTuple):
    """On a whole model."""

    untuned_seconds: float
    tuned_seconds: float
    is_accurate: bool


class _Generated(NamedTuple):
    source: str
    launch: Launch
    memory: Memory


class Bench:
    """A model on seeded random inputs. Each candidate is given what the phases before it compute from those."""

    def __init__(self, model: ModelSource, device: Device, target: Target) -> None:
        self._model, self._device, self._target = model, device, target
        self._untuned = load_program(model, device, target)
        self._graph = import_model(model.load())
        self._phases, program = fuse(self._graph, target), self._untuned.program
        self._memory = Memory(self._graph, self._phases, target)
        sizes = {"arena": program.arena_bytes, "state": program.state_bytes, "next_state": program.state_bytes}
        self._buffers = {space: device.allocate(nbytes) for space, nbytes in sizes.items()}
        rng = np.random.default_rng(0)
        self._feeds: dict[str, Array] = {}
        for name, port in (program.inputs | program.states).items():
            self._feeds[name] = (content := _random_bytes(port, rng)).view(port.dtype).reshape(port.shape)
            if state := program.states.get(name):
                entries = as_bytes(state.entries(self._feeds[name]))
                device.write(self._buffers["state"], state.slot_offset(1), entries)
            else:
                device.write(self._buffers["arena"], port.offset, content)
        self._dispatches = self._all_dispatches(self._untuned)
        self._builders = ThreadPoolExecutor(MOST_AT_ONCE)
        self._inputs: dict[int, dict[Region, Bytes]] = {}  # by phase
        self._ratios: dict[tuple[int, str], Measurement] = {}  # by phase and source

    def survey(self) -> tuple[list[Phase], list[float]]:
        """The untuned phases, and the seconds of each."""
        runs = [self._device.time(self._dispatches) for _ in range(MORE_SAMPLES)]
        return self._untuned.program.phases, [min(times) for times in zip(*runs, strict=True)]

    def measure(self, candidates: Sequence[Candidate], build_seconds: float) -> list[Measurement]:
        """They are built side by side, and then timed on an idle machine."""
        for phase in {candidate.phase for candidate in candidates} - {phase for phase, _ in self._ratios}:
            untuned = Candidate(phase, UNTUNED)
            self._ratios[phase, self._generate(untuned).source] = Measurement(untuned, 1.0)
        codes = {candidate: self._generate(candidate) for candidate in candidates}
        codes = {c: code for c, code in codes.items() if not c.choice.matrices or USES_MATRICES in code.source}
        fresh = {(c.phase, code.source): c for c, code in codes.items() if (c.phase, code.source) not in self._ratios}
        builds = {key: self._builders.submit(self._build, key[1]) for key in fresh}
        if unfinished := wait(builds.values(), build_seconds).not_done:
            stuck = [fresh[key] for key, build in builds.items() if build in unfinished]
            raise WorkerLostError(f"the driver hung for {build_seconds:.0f} s while building it", stuck)
        for key, candidate in fresh.items():
            try:
                self._ratios[key] = self._measure(candidate, codes[candidate], builds[key].result())
            except EngineError as error:
                self._ratios[key] = Measurement(candidate, failure=str(error))
                self._device.record(self._dispatches[:1])()  # raises again if the device is lost
        found = {candidate: self._ratios[candidate.phase, code.source] for candidate, code in codes.items()}
        unsuited = [Measurement(c, math.inf, is_repeat=True) for c in candidates if c not in codes]
        return unsuited + [replace(first, candidate=c, is_repeat=first.candidate != c) for c, first in found.items()]

    def verify(self, choices: Choices) -> Verdict:
        """Building the tuned model also leaves it in the cache."""
        tuned = load_program(self._model, self._device, dataclasses.replace(self._target, choices=choices))
        runs = [self._device.record(dispatches) for dispatches in (self._dispatches, self._all_dispatches(tuned))]
        outputs = [self._results(run, list(self._memory.outputs.values())) for run in runs]
        # Each runs a few times in a row, as in a drive, and for long enough that an idle GPU raises its clock.
        samples = max(MORE_SAMPLES, math.ceil(VERIFY_SECONDS / IN_A_ROW / sum(_least_seconds(runs, 1))))
        seconds = _least_seconds([run for run in runs for _ in range(IN_A_ROW)], samples)
        untuned_seconds, tuned_seconds = min(seconds[:IN_A_ROW]), min(seconds[IN_A_ROW:])
        return Verdict(untuned_seconds, tuned_seconds, self._is_accurate(*outputs))

    def _is_accurate(self, untuned: list[Array], tuned: list[Array]) -> bool:
        """In a deep float16 model, two sums that are equally good round their way apart. Float32 then decides."""
        limit = MODEL_LIMITS[self._target.precision]
        if (drift := _error(untuned, tuned)) <= limit or drift == math.inf or self._target.precision == "float32":
            return drift <= limit
        return _error(self._exact, tuned) <= max(limit, _error(self._exact, untuned))

    @cached_property
    def _exact(self) -> list[Array]:
        target = dataclasses.replace(self._target, precision="float32")
        results = Engine(self._model, self._device, target=target).run(self._feeds)
        for name, port in self._untuned.program.states.items():  # kernels write only a state's new entry
            results[STATE_PREFIX + name] = port.newest(results[STATE_PREFIX + name])
        return [results[name].flatten() for name, region in self._memory.outputs.items() if region.nbytes]

    def _generate(self, candidate: Candidate) -> _Generated:
        """A program of the one phase, with constants of its own and the whole model's arena."""
        memory = Memory(self._graph, self._phases, self._target)
        target = dataclasses.replace(self._target, choices=((0, candidate.choice),))
        assembly = Assembly([self._phases[candidate.phase]], memory, target)
        return _Generated(assembly.source, assembly.launches[0], memory)

    def _build(self, source: str) -> Module:
        return self._device.load(self._device.compile(source))

    def _measure(self, candidate: Candidate, code: _Generated, module: Module) -> Measurement:
        device, phase = self._device, candidate.phase
        constants = upload_constants(device, code.memory.sizes["constants"], code.memory.constant_chunks())
        pair = self._dispatches[phase], Dispatch.of(code.launch, module, {"constants": constants, **self._buffers})
        self._restore_inputs(phase)
        once, written = [device.record([dispatch]) for dispatch in pair], list(self._written(phase))
        if (error := _error(*(self._results(run, written) for run in once))) > PHASE_LIMITS[self._target.precision]:
            return Measurement(candidate, failure=f"its results are off by {error:.1e}")
        seconds = _least_seconds(once, 1)
        repeats = min(math.ceil(SAMPLE_SECONDS / seconds[0]), MOST_REPEATS)
        if seconds[0] < SAMPLE_SECONDS / 4:
            repeats = MOST_REPEATS  # most of that time was the submission's
        runs = [device.record([dispatch] * repeats) for dispatch in pair]
        seconds = _least_seconds(runs, FIRST_SAMPLES)
        best = min(m.ratio for (each, _), m in self._ratios.items() if each == phase and not m.failure)
        if seconds[1] / seconds[0] < best * CONTENDER:
            seconds = list(map(min, seconds, _least_seconds(runs, MORE_SAMPLES)))
        return Measurement(candidate, seconds[1] / seconds[0], error=error)

    def _all_dispatches(self, loaded: Loaded) -> list[Dispatch]:
        buffers = {"constants": loaded.constants, **self._buffers}
        return [Dispatch.of(launch, loaded.module, buffers) for launch in loaded.program.launches]

    def _written(self, phase: int) -> Iterator[Region]:
        for task in self._phases[phase]:
            yield from (self._memory.regions[x] for x in task.computes if x in self._memory.regions)
            yield from (self._memory.outputs[export.output] for export in task.exports)

    def _restore_inputs(self, phase: int) -> None:
        """Later phases reuse their memory."""
        if phase in self._inputs:
            self._write(self._inputs[phase])
        elif phase:
            self._device.record(self._dispatches[:phase])()
            reads = (x for task in self._phases[phase] for x in task.reads if x in self._memory.regions)
            self._inputs[phase] = self._read(self._memory.regions[x] for x in reads)

    def _results(self, run: Callable[[], None], regions: Sequence[Region]) -> list[Array]:
        """The regions are first filled with NaN, so that a result which is never stored shows."""
        self._write({region: np.full(region.nbytes, 0xFF, np.uint8) for region in regions})
        run()
        return [content.view(region.dtype) for region, content in self._read(regions).items()]

    def _read(self, regions: Iterable[Region]) -> dict[Region, Bytes]:
        contents = {region: np.empty(region.nbytes, np.uint8) for region in regions if region.nbytes}
        for region, content in contents.items():
            self._device.read(self._buffers[region.space], region.start, content)
        return contents

    def _write(self, contents: dict[Region, Bytes]) -> None:
        for region, content in contents.items():
            if content.size:
                self._device.write(self._buffers[region.space], region.start, content)


def _random_bytes(port: Port, rng: np.random.Generator) -> Bytes:
    if np.dtype(port.dtype).kind == "f":
        return rng.normal(0, 0.5, math.prod(port.shape)).astype(port.dtype).view(np.uint8)
    return rng.integers(0, 2 if port.dtype == "bool" else 256, math.prod(port.shape), np.uint8)


def _least_seconds(runs: Sequence[Callable[[], None]], samples: int) -> list[float]:
    """They take turns, so that a change of clock or load befalls all alike."""
    least = [math.inf] * len(runs)
    for _ in range(samples):
        for index, run in enumerate(runs):
            started = time.perf_counter()
            run()
            least[index] = min(least[index], time.perf_counter() - started)
    return least


def _error(wanted: Sequence[Array], found: Sequence[Array]) -> float:
    """The worst relative L2 error, or infinity unless the same elements are finite."""
    worst = 0.0
    for want, got in zip(wanted, found, strict=True):
        if not np.array_equal(finite := np.isfinite(want), np.isfinite(got)):
            return math.inf
        want, got = want[finite].astype(np.float64), got[finite].astype(np.float64)
        worst = max(worst, math.sqrt(np.square(got - want).sum() / (np.square(want).sum() or 1e-30)))
    return worst
