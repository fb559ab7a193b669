"""Page-locks pictures that lie in shared memory, which lets NVIDIA's driver upload them five times as fast."""

import mmap
from contextlib import suppress
from ctypes import CFUNCTYPE, c_size_t, c_uint64, c_void_p

import numpy as np
import numpy.typing as npt
import pyopencl as cl

from kernels.device import Device, driver_function

MOST_LOCKS = 64  # the slots of several rings; later ones are uploaded the slow way
_NV_PINNED = 1 << 1
_CREATE_BUFFER_NV = CFUNCTYPE(c_void_p, c_void_p, c_uint64, c_uint64, c_size_t, c_void_p, c_void_p)


# By address, for the life of the process: were a locked mapping undone, the driver would go on reading its old pages,
# whatever came to lie there next.
_locked: dict[int, tuple[cl.Buffer | None, npt.NDArray[np.uint8]]] = {}


class PageLocks:
    def __init__(self, device: Device) -> None:
        self._device = device
        self._room = MOST_LOCKS if "cl_nv_create_buffer" in device.handle.extensions else 0

    def address(self, array: npt.NDArray[np.uint8]) -> int:
        """Where the array lies. A mapped one is locked on first sight, since a ring's slots come round again."""
        address: int = array.__array_interface__["data"][0]
        if address not in _locked and len(_locked) < self._room and not address % mmap.PAGESIZE and _is_mapped(array):
            _locked[address] = self._lock(address, array.nbytes + -array.nbytes % mmap.PAGESIZE), array
        return address

    def _lock(self, address: int, nbytes: int) -> cl.Buffer | None:
        device, find = self._device, driver_function("clGetExtensionFunctionAddressForPlatform")
        find.restype = c_void_p
        create = _CREATE_BUFFER_NV(find(c_void_p(device.handle.platform.int_ptr), b"clCreateBufferNV"))
        flags = cl.mem_flags.READ_ONLY | cl.mem_flags.USE_HOST_PTR
        if not (pointer := create(device.context.int_ptr, flags, _NV_PINNED, nbytes, address, None)):
            return None
        buffer: cl.Buffer = cl.Buffer.from_int_ptr(pointer, retain=False)  # type: ignore[assignment]
        with suppress(cl.Error):  # the driver sets a buffer up at its first use
            cl.enqueue_copy(device.queue, device.allocate(nbytes), buffer).wait()
        return buffer


def _is_mapped(array: npt.NDArray[np.uint8]) -> bool:
    owner: object = array
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    return isinstance(owner, mmap.mmap)
