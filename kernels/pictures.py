"""Gets a camera's pictures to a device with the fewest copies that its driver allows."""

import mmap
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from kernels.drivers import Device
from kernels.drivers.commands import Buffer, Bytes, Upload

MAX_SLOTS = 32  # of one ring; any more are copied like ordinary memory


class PictureFeed:
    """One camera's pictures, of `nbytes` each, of which the device reads only `spans`.

    A picture in shared memory is a slot of a ring and will come round again, so it is page-locked, or wrapped for a
    device that reads it in place. Slots are let go when another ring takes over.
    """

    def __init__(self, device: Device, nbytes: int) -> None:
        self._device, self._nbytes = device, nbytes
        self._buffer = device.allocate(nbytes)
        self._in_place = device.host_view(self._buffer) is not None
        self._ring: memoryview | None = None  # keeps it mapped, so that no other memory takes its addresses
        self._locks: dict[int, object | None] = {}  # by address
        # By `id`: the address, and the array, which is held so that the id stays its own.
        self._slots: dict[int, tuple[int, Bytes]] = {}
        self.spans: Sequence[range] = ()

    def is_replaced_by(self, picture: Bytes) -> bool:
        """Whether the picture is from another ring or of another size, and so needs a feed of its own."""
        if picture.nbytes != self._nbytes:
            return True
        if self._ring is None or self._address(picture) in self._locks:
            return False
        return _mapping(picture) not in (None, self._ring.obj)

    def stage(self, picture: Bytes) -> int | None:
        """Readies the picture. Returns a key: pictures with equal keys have the same route, unless the key is None."""
        address = self._address(picture)
        if address not in self._locks and len(self._locks) < MAX_SLOTS and (ring := _mapping(picture)):
            self._ring, self._slots[id(picture)] = memoryview(ring), (address, picture)
            self._locks[address] = None if address % mmap.PAGESIZE else self._device.lock(picture)
        if self._in_place:
            return address if address in self._locks else None
        if self._locks.get(address) is not None:
            return address
        pixels = picture.reshape(-1)
        for span in self.spans:
            self._staging[span.start : span.stop] = pixels[span.start : span.stop]
        return 0

    def route(self, picture: Bytes) -> tuple[Buffer, list[Upload]]:
        """The buffer in which kernels find a staged picture, and the uploads that fill it."""
        if self._in_place:
            return self._device.wrap(picture), []
        is_locked = self._locks.get(self._address(picture)) is not None
        source = picture.reshape(-1) if is_locked else self._staging
        return self._buffer, [Upload(self._buffer, span.start, source[span.start : span.stop]) for span in self.spans]

    @cached_property
    def _staging(self) -> Bytes:
        return self._device.pinned(self._nbytes)

    def _address(self, picture: Bytes) -> int:
        """Asking numpy takes 40 us on cold caches, and a ring's reader passes the same arrays again and again."""
        known = self._slots.get(id(picture))
        address: int = known[0] if known else picture.__array_interface__["data"][0]
        return address


def _mapping(array: Bytes) -> mmap.mmap | None:
    owner: object = array
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    return owner if isinstance(owner, mmap.mmap) else None
