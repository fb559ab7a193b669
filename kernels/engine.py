"""Runs a compiled model. Everything is allocated and bound once; a run is one copy up, the launches, one copy down."""

from __future__ import annotations

import dataclasses
import os
import statistics
from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import numpy.typing as npt

from kernels.drivers import Device, DeviceKind
from kernels.drivers.commands import Buffer, Commands, Dispatch, Download, Upload, as_bytes
from kernels.errors import EngineError
from kernels.loading import ModelSource, as_source, load_program
from kernels.program import STATE_PREFIX, Launch
from kernels.state import State
from kernels.target import Precision, Target
from kernels.tuning.store import Store

if TYPE_CHECKING:
    from kernels.onnx.schema import ModelProto
    from kernels.tuning.tuner import Progress, Tuning

Array = npt.NDArray[Any]


class PhaseTime(NamedTuple):
    name: str
    seconds: float
    flops: int
    bytes: int


class Engine:
    """An ONNX model on a device.

    An input `X` with an output `next_X` of the same shape and type is state: it stays on the device, starting as zeros.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | ModelProto | ModelSource,
        device: DeviceKind | Device = "gpu",
        precision: Precision = "float16",
        *,
        driver: str = "opencl",
        portable: bool = False,
        target: Target | None = None,
    ) -> None:
        """`portable` uses no vendor's extensions, and `target` replaces all that is known about the device."""
        self.device = device = Device.open(device, driver=driver) if isinstance(device, str) else device
        self.target, source = target or device.target(precision, portable), as_source(model)
        self._tunable = source if self.target.is_tunable and not self.target.choices else None
        stored = (
            Store(device.identity, self.target, source.key).load_choices() if self._tunable and source.key else None
        )
        self.untuned = self._tunable is not None and stored is None
        """Whether `tune` could make it faster, and has not been run."""
        self.target = dataclasses.replace(self.target, choices=stored) if stored else self.target
        self._program, self._module, self._constants = load_program(source, device, self.target)
        program = self._program
        self._state = State(device, program)
        self._commands: dict[frozenset[str], Commands] = {}  # by the inputs to upload
        self._widenable = source if self.target.narrows else None
        self._arena = device.allocate(program.arena_bytes)
        host = device.host_view(self._arena)
        self._copies = host is None
        mirrored = max(port.end for port in [program.counters, *program.inputs.values()])
        self._host = device.pinned(mirrored) if host is None else host
        self._counters = program.counters.view(self._host).data
        self._results = {name: port.view(self._host) for name, port in program.outputs.items()}
        self._unsent = self._all_staged = frozenset(program.inputs)
        self.states = program.states
        self.inputs = program.inputs | program.states
        self.outputs = program.outputs | {STATE_PREFIX + name: port for name, port in program.states.items()}
        self.staging = {name: port.view(self._host) for name, port in program.inputs.items()}
        """Each input's array, where the device reads it fastest. Feeding this dictionary saves a copy."""
        self.launch_count = len(program.launches)

    def run(self, feeds: Mapping[str, npt.ArrayLike]) -> dict[str, Array]:
        """All outputs, except that `next_X` stays on the device unless `X` is fed."""
        if feeds is self.staging:
            self._unsent = self._all_staged
        elif missing := self._all_staged - feeds.keys():
            raise EngineError(f"missing input: {', '.join(sorted(missing))}")
        else:
            for name, array in feeds.items():
                self.write(name, array)
        results = self.execute()
        self.advance()
        for name in self.states:
            if name in feeds:
                results[STATE_PREFIX + name] = self.read(name)
        return results

    def write(self, name: str, array: npt.ArrayLike) -> None:
        """Sets an input or a state, until it is next written."""
        if (port := self.inputs.get(name)) is None:
            raise EngineError(f"the model has no input {name!r}; it takes {', '.join(self.inputs)}")
        if array is not self.staging.get(name):
            if np.shape(array) != port.shape:
                raise EngineError(f"input {name!r} has shape {np.shape(array)}, but the model takes {port.shape}")
            if name in self.states:
                self._state.write(name, array)
                return
            self.staging[name][...] = array
        self._unsent |= {name}

    def read(self, name: str) -> Array:
        """The present value of an input or a state."""
        if name in self._unsent:
            return self.staging[name].copy()
        if name in self.states:
            return self._state.read(name)
        port = self.inputs[name]
        array = np.empty(port.shape, port.dtype)
        self.device.read(self._arena, port.offset, as_bytes(array))
        return array

    def input_buffer(self, name: str) -> tuple[Buffer, int]:
        """Where a kernel on the device's queue can fill an input in place of `write`: a buffer and a byte offset."""
        self._unsent -= {name}
        self._widenable = None  # widening would replace the buffer
        return self._arena, self.inputs[name].offset

    def execute(self) -> dict[str, Array]:
        """Runs on the present inputs and state, which stay as they are, and returns the outputs that are not state."""
        self._state.begin_run()
        self._counters[:] = self._state.counters
        self.device.run(self._commands.get(self._unsent) or self._frame_commands())
        self._unsent = frozenset()
        launches = self._program.launches
        if self.target.schedule != "launches" and launches and self._counters[0] != launches[-1].end_tile:
            raise EngineError(f"{self.device.name} did not keep all of its work groups running")
        if self._counters[1] and not self._has_faulty_inputs():
            self._widen()
            return self.execute()
        self._state.end_run()
        return _copies(self._results)

    def advance(self) -> None:
        """Makes the last run's `next_X` the present `X`, unless that run failed."""
        self._state.advance()

    def reset(self) -> None:
        for name, port in self.states.items():
            self.write(name, np.zeros(port.shape, port.dtype))

    def profile(self, runs: int = 20) -> list[PhaseTime]:
        """Each phase's median time by the device's own clock, when launched alone on the present inputs."""
        phases, uploads, times = self._program.phases, Commands(self._uploads()), []
        dispatches = [self._dispatch(phase.launch) for phase in phases]
        for _ in range(runs):
            self._counters[:] = self._state.counters
            self.device.run(uploads)
            times.append(self.device.time(dispatches))
        medians = map(statistics.median, zip(*times, strict=True))
        return [PhaseTime(p.name, seconds, p.flops, p.bytes) for p, seconds in zip(phases, medians, strict=True)]

    def tune(self, seconds: float = 180, progress: Callable[[Progress], None] = lambda progress: None) -> Tuning:
        """Times other forms of the kernels for so long, then builds and checks the fastest and goes on with those.

        Inputs and state stay as they are. Later engines for this model and device start tuned, and tuning again goes on
        where this ends or is interrupted. `progress` is called several times a second.
        """
        from kernels.tuning.tuner import Tuner

        if self._tunable is None:
            raise EngineError(f"the kernels for {self.device.name} have no forms to choose between")
        untuned = dataclasses.replace(self.target, choices=())
        tuning = Tuner(self._tunable, self.device, untuned, progress).run(seconds)
        if (target := dataclasses.replace(untuned, choices=tuning.choices)) != self.target:
            self._reload(self._tunable, target)
        self.untuned = False
        return tuning

    def _has_faulty_inputs(self) -> bool:
        """NaN and infinity would spoil the sums of any kernel. Minus infinity is how attention masks are written."""
        return not all((self.read(name) < np.inf).all() for name in self.inputs)

    def _widen(self) -> None:
        """Values left float16's range where the graph declares float32, so goes on with kernels that keep it."""
        if self._widenable is None:
            raise EngineError("a layer's values are beyond the range of float16: use precision float32")
        self._reload(self._widenable, dataclasses.replace(self.target, narrows=False))
        self._arena, self._unsent = self.device.allocate(self._program.arena_bytes), self._all_staged

    def _reload(self, source: ModelSource, target: Target) -> None:
        """Goes on with other kernels. Inputs, outputs and state lie where they did."""
        self._program, self._module, self._constants = load_program(source, self.device, target)
        self._commands, self.target = {}, target
        self.launch_count = len(self._program.launches)

    def _frame_commands(self) -> Commands:
        download = [Download(self._arena, 0, self._host[: self._program.counters.end])] * self._copies
        launches = map(self._dispatch, self._program.launches)
        commands = Commands([*self._uploads(), *launches, *download], partial(_copies, self._results))
        self._commands[self._unsent] = commands
        return commands

    def _uploads(self) -> list[Upload]:
        """The counters and the inputs that were written; neighbours go in one copy."""
        counters = self._program.counters
        spans, adjoining = [[counters.offset, counters.end]], True
        for name, port in sorted(self._program.inputs.items(), key=lambda item: (item[1].offset, item[1].end)):
            if name in self._unsent and adjoining:
                spans[-1][1] = port.end
            elif name in self._unsent:
                spans.append([port.offset, port.end])
            adjoining = name in self._unsent
        return [Upload(self._arena, start, self._host[start:end]) for start, end in spans if end > start] * self._copies

    def _dispatch(self, launch: Launch) -> Dispatch:
        state = self._state.buffer
        buffers = {"constants": self._constants, "arena": self._arena, "state": state, "next_state": state}
        return Dispatch.of(launch, self._module, buffers, cooperative=self.target.schedule == "resident")


def _copies(arrays: Mapping[str, Array]) -> dict[str, Array]:
    return {name: array.copy() for name, array in arrays.items()}
