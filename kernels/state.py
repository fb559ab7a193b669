"""A model's state on the device. Each state is a ring with a spare slot, to which a run writes the new entry."""

from typing import Any

import numpy as np
import numpy.typing as npt

from kernels.drivers import Device
from kernels.drivers.commands import as_bytes
from kernels.program import Program, StatePort

Array = npt.NDArray[Any]


class State:
    def __init__(self, device: Device, program: Program) -> None:
        self._device, self._ports = device, program.states
        self.buffer = device.allocate(program.state_bytes)
        self.counters = np.zeros(program.counters.shape, np.int32).data
        """What a run's counters start as: zeros, and the number of each spare slot."""
        self._next: dict[str, Array | None] = {}
        """The states that `advance` will change. One that was written since the run has its next value here."""

    def read(self, name: str) -> Array:
        port = self._ports[name]
        return self._read(port, self.counters[port.counter])

    def write(self, name: str, array: npt.ArrayLike) -> None:
        port = self._ports[name]
        entries = port.entries(np.asarray(array, port.dtype))
        if name in self._next and self._next[name] is None:
            self._next[name] = self._read(port, self._next_spare(port))
        self._device.write(self.buffer, port.slot_offset(1), as_bytes(entries))
        self.counters[port.counter] = 0

    def begin_run(self) -> None:
        """From here on the spare slots may hold part of a result, which must never enter the state."""
        self._next = {}

    def end_run(self) -> None:
        self._next = dict.fromkeys(self._ports)

    def advance(self) -> None:
        values, self._next = self._next, {}
        for name, value in values.items():
            if value is None:
                self.counters[self._ports[name].counter] = self._next_spare(self._ports[name])
            else:
                self.write(name, value)

    def _next_spare(self, port: StatePort) -> int:
        return (self.counters[port.counter] + port.queue.direction) % port.queue.slots

    def _read(self, port: StatePort, spare: int) -> Array:
        """The entries follow the spare slot, round the end of the ring."""
        entries = np.empty(port.entries_shape, port.dtype)
        for slot, part in zip((spare + 1, 0), np.split(entries, [len(entries) - spare]), strict=True):
            if part.size:
                self._device.read(self.buffer, port.slot_offset(slot), as_bytes(part))
        return entries.swapaxes(0, 1).reshape(port.shape)
