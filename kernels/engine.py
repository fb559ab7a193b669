"""Runs a compiled model. Everything is allocated and bound once; a run is one copy up, the launches, one copy down."""

from __future__ import annotations

import os
import statistics
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import numpy.typing as npt
import pyopencl as cl

from kernels.arena import CopiedArena, SharedArena
from kernels.commands import BoundKernel, Commands
from kernels.device import Device, DeviceKind, driver_errors
from kernels.errors import EngineError
from kernels.loading import ModelSource, as_source, load_program
from kernels.program import STATE_PREFIX, Launch, Port
from kernels.target import Precision, Target, target_for

if TYPE_CHECKING:
    import onnx

Array = npt.NDArray[Any]

LAUNCHES_PER_FLUSH = 8  # a phone's driver can let the screen in between these slices


class PhaseTime(NamedTuple):
    name: str
    seconds: float
    flops: int
    bytes: int


class _Turn(NamedTuple):
    """Two state buffers take turns as the present and the next. This is one way round."""

    state: cl.Buffer
    next_state: cl.Buffer
    launches: list[BoundKernel]
    recorded: dict[frozenset[str], Commands]  # by the inputs to upload


class Engine:
    """An ONNX model on an OpenCL device.

    An input `X` with an output `next_X` of the same shape and type is state: it stays on the device, starting as zeros.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | onnx.ModelProto | ModelSource,
        device: DeviceKind | Device = "gpu",
        precision: Precision = "float16",
        *,
        portable: bool = False,
        target: Target | None = None,
    ) -> None:
        """`portable` keeps to plain OpenCL 1.2, and `target` replaces all that is known about the device."""
        self.device = Device.open(device) if isinstance(device, str) else device
        target = target or target_for(self.device, precision, portable)
        with driver_errors(f"{self.device.name} cannot load the model"):
            program, self._kernels = load_program(as_source(model), self.device, target)
            self._constants = self.device.allocate(len(program.constants))
            if program.constants:
                cl.enqueue_copy(self.device.queue, self._constants, program.constants)
            self._arena = (SharedArena if target.resident == "pocl" else CopiedArena)(self.device, program)
            self._group_size, self._phases = program.group_size, program.phases
            states = [self.device.allocate(program.state_bytes) for _ in range(2)]
            self._turn, self._next_turn = (
                _Turn(now, after, self._bind(program.launches, now, after), {}) for now, after in (states, states[::-1])
            )
        self._counters = program.counters.view(self._arena.host).data
        self._zeros = np.zeros_like(self._counters).data
        self._expected_count = program.launches[-1].end_tile if target.resident and program.launches else 0
        self._results = {name: port.view(self._arena.host) for name, port in program.outputs.items()}
        self._unsent = self._all_staged = frozenset(program.inputs)
        self.states = program.states
        self.inputs = program.inputs | program.states
        self.outputs = program.outputs | {STATE_PREFIX + name: port for name, port in program.states.items()}
        self.staging = {name: port.view(self._arena.host) for name, port in program.inputs.items()}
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
                self._write_state(port, np.ascontiguousarray(array, port.dtype))
                return
            self.staging[name][...] = array
        self._unsent |= {name}

    def read(self, name: str) -> Array:
        """The present value of an input or a state."""
        if name in self._unsent:
            return self.staging[name].copy()
        port, buffer = self.inputs[name], self._turn.state if name in self.states else self._arena.buffer
        array = np.empty(port.shape, port.dtype)
        with driver_errors(f"{self.device.name} failed"):
            cl.enqueue_copy(self.device.queue, array, buffer, src_offset=port.offset)
        return array

    def input_buffer(self, name: str) -> tuple[cl.Buffer, int]:
        """Where a kernel on `device.queue` can fill an input in place of `write`: a buffer and a byte offset."""
        self._unsent -= {name}
        return self._arena.buffer, self.inputs[name].offset

    def execute(self) -> dict[str, Array]:
        """Runs on the present inputs and state, which stay as they are, and returns the outputs that are not state."""
        self._counters[:] = self._zeros
        (self._turn.recorded.get(self._unsent) or self._record()).run()
        self._unsent = frozenset()
        if self._counters[0] != self._expected_count:
            raise EngineError(f"{self.device.name} did not keep all of its work groups running")
        return {name: result.copy() for name, result in self._results.items()}

    def advance(self) -> None:
        """Makes the last run's `next_X` the present `X`."""
        self._turn, self._next_turn = self._next_turn, self._turn

    def reset(self) -> None:
        for name, port in self.states.items():
            self.write(name, np.zeros(port.shape, port.dtype))

    def profile(self, runs: int = 20) -> list[PhaseTime]:
        """Each phase's median time by the device's own clock, when launched alone on the present inputs."""
        with driver_errors(f"{self.device.name} failed"):
            queue = cl.CommandQueue(self.device.context, properties=cl.command_queue_properties.PROFILING_ENABLE)
            launches = self._bind((phase.launch for phase in self._phases), self._turn.state, self._turn.next_state)
            preparation, times = Commands(self.device), []
            self._arena.send(preparation, self._unsent)
            preparation.finish()
            for _ in range(runs):
                self._counters[:] = self._zeros
                preparation.run()
                events = [cl.enqueue_nd_range_kernel(queue, *launch) for launch in launches]
                queue.finish()
                times.append([(event.profile.end - event.profile.start) * 1e-9 for event in events])
        medians = map(statistics.median, zip(*times, strict=True))
        return [PhaseTime(p.name, seconds, p.flops, p.bytes) for p, seconds in zip(self._phases, medians, strict=True)]

    def _record(self) -> Commands:
        commands = self._turn.recorded[self._unsent] = Commands(self.device)
        self._arena.send(commands, self._unsent)
        for launched, launch in enumerate(self._turn.launches, 1):
            commands.launch(launch)
            if launched % LAUNCHES_PER_FLUSH == 0 and self.device.handle.host_unified_memory:
                commands.flush()
        self._arena.fetch(commands)
        return commands

    def _write_state(self, port: Port, array: Array) -> None:
        with driver_errors(f"{self.device.name} failed"):
            cl.enqueue_copy(self.device.queue, self._turn.state, array, dst_offset=port.offset)

    def _bind(self, launches: Iterable[Launch], state: cl.Buffer, next_state: cl.Buffer) -> list[BoundKernel]:
        bound = []
        for launch in launches:
            kernel = cl.Kernel(self._kernels, launch.kernel)
            tiles = np.int32(launch.first_tile), np.int32(launch.end_tile)
            arguments: list[cl.Buffer | np.int32] = [self._constants, self._arena.buffer, state, next_state, *tiles]
            for position, argument in enumerate(arguments):
                kernel.set_arg(position, argument)
            bound.append(BoundKernel(kernel, (launch.groups * self._group_size,), (self._group_size,)))
        return bound
