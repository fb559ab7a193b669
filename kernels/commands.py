"""Queue commands with their arguments bound once, issued straight to the driver.

pyopencl asks for an event with every command, which on NVIDIA's driver nearly doubles the cost of a launch. And after
50 ms of sleep the processor's caches are cold, so each layer of Python on the way costs tens of microseconds.
"""

from ctypes import c_size_t, c_void_p
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import pyopencl as cl

from kernels.device import Device, driver_function
from kernels.errors import EngineError


class BoundKernel(NamedTuple):
    kernel: cl.Kernel
    global_size: tuple[int, ...]
    local_size: tuple[int, ...] | None = None


class Commands:
    """A list of commands to run again and again. Its owner keeps the buffers, arrays and kernels alive."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._calls: list[tuple[Any, tuple[object, ...]]] = []

    def upload(self, buffer: cl.Buffer, offset: int, source: npt.NDArray[np.uint8]) -> c_void_p:
        """Returns the source's address, whose `value` may be changed between runs."""
        return self._copy("clEnqueueWriteBuffer", buffer, offset, source, waits=False)

    def download(self, buffer: cl.Buffer, offset: int, destination: npt.NDArray[np.uint8]) -> None:
        """Also waits for all the commands before it."""
        self._copy("clEnqueueReadBuffer", buffer, offset, destination, waits=True)

    def launch(self, bound: BoundKernel) -> None:
        rank = len(bound.global_size)
        sizes = (size and (c_size_t * rank)(*size) for size in (bound.global_size, bound.local_size))
        self._add("clEnqueueNDRangeKernel", c_void_p(bound.kernel.int_ptr), rank, None, *sizes, 0, None, None)

    def flush(self) -> None:
        self._add("clFlush", waits=True)

    def finish(self) -> None:
        self._add("clFinish", waits=True)

    def run(self) -> None:
        for function, arguments in self._calls:
            if status := function(*arguments):
                reason = cl.status_code.to_string(status, "error %d")  # type: ignore[operator]
                raise EngineError(f"{self._device.name} failed in {function.__name__}: {reason}")

    def _copy(self, name: str, buffer: cl.Buffer, offset: int, host: npt.NDArray[np.uint8], waits: bool) -> c_void_p:
        address, span = c_void_p(host.ctypes.data), (c_size_t(offset), c_size_t(host.nbytes))
        self._add(name, c_void_p(buffer.int_ptr), waits, *span, address, 0, None, None, waits=waits)
        return address

    def _add(self, name: str, *arguments: object, waits: bool = False) -> None:
        self._calls.append((driver_function(name, waits=waits), (c_void_p(self._device.queue.int_ptr), *arguments)))
