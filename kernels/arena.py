"""The buffer that holds a program's outputs, inputs and intermediates, and the host's way to the first two."""

from collections.abc import Collection

import numpy as np
import numpy.typing as npt
import pyopencl as cl

from kernels.device import Device
from kernels.program import Program

Bytes = npt.NDArray[np.uint8]


class SharedArena:
    """For a CPU driver that works on the host's memory in place, so that nothing is copied."""

    def __init__(self, device: Device, program: Program) -> None:
        self._queue = device.queue
        self.buffer = device.allocate(program.arena_bytes)
        self.host: Bytes = self.buffer.hostbuf  # type: ignore[assignment]
        self._counters = program.counters.view(self.host)

    def send(self, written: Collection[str]) -> None:
        self._counters.fill(0)

    def fetch(self) -> None:
        self._queue.finish()


class CopiedArena:
    """Mirrors the start of the buffer in page-locked memory."""

    def __init__(self, device: Device, program: Program) -> None:
        self._queue, self._counters, self._inputs = device.queue, program.counters, program.inputs
        self.buffer = device.allocate(program.arena_bytes)
        self.host = device.pinned(max(port.end for port in [program.counters, *program.inputs.values()]))
        self._count = program.counters.view(self.host)[:1]
        self._results = self.host[: program.counters.offset + self._count.nbytes]
        self._copies: dict[frozenset[str], list[tuple[int, Bytes]]] = {}
        self._uploads: list[cl.Event] = []

    def send(self, written: Collection[str]) -> None:
        """Queues the zeroed counters and these inputs."""
        if (key := frozenset(written)) not in self._copies:
            self._copies[key] = self._plan_copies(key)
        self._count[0] = 0
        self._uploads = [  # kept, since dropping an upload's event waits for it
            cl.enqueue_copy(self._queue, self.buffer, part, dst_offset=offset, is_blocking=False)
            for offset, part in self._copies[key]
        ]

    def fetch(self) -> None:
        cl.enqueue_copy(self._queue, self._results, self.buffer)

    def _plan_copies(self, written: frozenset[str]) -> list[tuple[int, Bytes]]:
        """Neighbours go in one copy."""
        spans, adjoining = [[self._counters.offset, self._counters.end]], True
        for name, port in sorted(self._inputs.items(), key=lambda item: item[1].offset):
            if name in written and adjoining:
                spans[-1][1] = port.end
            elif name in written:
                spans.append([port.offset, port.end])
            adjoining = name in written
        return [(start, self.host[start:end]) for start, end in spans if end > start]
