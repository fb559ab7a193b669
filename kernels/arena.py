"""The buffer that holds a program's outputs, inputs and intermediates, and the host's way to the first two."""

from collections.abc import Collection

import numpy as np
import numpy.typing as npt

from kernels.commands import Commands
from kernels.device import Device
from kernels.program import Program


class SharedArena:
    """For a CPU driver that works on the host's memory in place, so that nothing is copied."""

    def __init__(self, device: Device, program: Program) -> None:
        self.buffer = device.allocate(program.arena_bytes)
        self.host: npt.NDArray[np.uint8] = self.buffer.hostbuf  # type: ignore[assignment]

    def send(self, commands: Commands, written: Collection[str]) -> None:
        pass

    def fetch(self, commands: Commands) -> None:
        commands.finish()


class CopiedArena:
    """Mirrors the start of the buffer in page-locked memory."""

    def __init__(self, device: Device, program: Program) -> None:
        self._counters = program.counters
        self._inputs = sorted(program.inputs.items(), key=lambda item: item[1].offset)
        self.buffer = device.allocate(program.arena_bytes)
        self.host = device.pinned(max(port.end for port in [program.counters, *program.inputs.values()]))

    def send(self, commands: Commands, written: Collection[str]) -> None:
        """Uploads the counters and these inputs; neighbours go in one copy."""
        spans, adjoining = [[self._counters.offset, self._counters.end]], True
        for name, port in self._inputs:
            if name in written and adjoining:
                spans[-1][1] = port.end
            elif name in written:
                spans.append([port.offset, port.end])
            adjoining = name in written
        for start, end in spans:
            if end > start:
                commands.upload(self.buffer, start, self.host[start:end])

    def fetch(self, commands: Commands) -> None:
        commands.download(self.buffer, 0, self.host[: self._counters.end])
