"""The shared-memory ring through which pixels reach readers on the same machine, uncopied and without locks."""

import ctypes
import mmap
import os
from pathlib import Path

import numpy as np

from messaging.errors import MessagingError
from messaging.frame import Pixels
from messaging.messages import RingSlot
from messaging.runtime import remove_ring, ring_file

SLOTS = 8
# One slot is being written and one is spare. Python has no memory fences, and on ARM a reader can see a frame's first
# pixels before the sequence number of the frame before it. The writer's system calls between two frames are fences.
READABLE_SLOTS = SLOTS - 2
HEADER_BYTES = 4096
# The header's little-endian 64-bit words.
RING_ID, SLOT_BYTES, NEWEST_SEQUENCE = range(3)


class Ring:
    """Frame n lies in slot n % SLOTS, and the header says which frame is the newest complete one."""

    def __init__(self, memory: mmap.mmap | memoryview) -> None:
        self._slots = np.frombuffer(memory, np.uint8, offset=HEADER_BYTES).reshape(SLOTS, -1)
        self._header = memoryview(memory)[:HEADER_BYTES].cast("Q")
        self._size = (0, 0)
        self._views: list[Pixels] = []

    @classmethod
    def open(cls, path: Path) -> "Ring":
        """Map a ring for reading. The mapping lasts as long as any view of it, even if its writer dies."""
        with path.open("r+b") as file:  # a GPU's driver can page-lock only a writable mapping
            return cls(memoryview(mmap.mmap(file.fileno(), 0)).toreadonly())

    @property
    def id(self) -> int:
        return self._header[RING_ID]

    @property
    def slot_bytes(self) -> int:
        return self._header[SLOT_BYTES]

    @property
    def newest(self) -> int:
        return self._header[NEWEST_SEQUENCE]

    def holds(self, sequence: int) -> bool:
        """Whether that frame is complete, and the writer has not come near its slot again."""
        return 0 <= self.newest - sequence < READABLE_SLOTS

    def view(self, sequence: int, width: int, height: int) -> Pixels:
        if self._size != (width, height):
            self._views = list(self._slots[:, : width * height * 3 // 2].reshape(SLOTS, height * 3 // 2, width))
            self._size = width, height
        return self._views[sequence % SLOTS]


class RingWriter(Ring):
    def __init__(self, path: Path, slot_bytes: int) -> None:
        slot_bytes += -slot_bytes % mmap.PAGESIZE
        self._path = path
        try:
            self._descriptor = _create_shared_file(path)
            os.ftruncate(self._descriptor, HEADER_BYTES + SLOTS * slot_bytes)
            super().__init__(mmap.mmap(self._descriptor, 0))
        except OSError as error:
            raise MessagingError(f"cannot create the frame ring {path}: {error.strerror}") from error
        self._header[RING_ID] = int.from_bytes(os.urandom(6), "little")  # exact in a JSON number
        self._header[SLOT_BYTES] = slot_bytes

    def write(self, pixels: Pixels) -> RingSlot:
        sequence = self.newest + 1
        self._slots[sequence % SLOTS, : pixels.size] = pixels.reshape(-1)
        self._header[NEWEST_SEQUENCE] = sequence
        return RingSlot(self.id, sequence)

    def close(self) -> None:
        remove_ring(self._path)
        os.close(self._descriptor)


def _create_shared_file(path: Path) -> int:
    """Make `path` lead to anonymous memory, which needs no /dev/shm, wears no flash and dies with its users."""
    remove_ring(path)
    # Through libc, since Android's Python is built without os.memfd_create.
    memfd_create = getattr(ctypes.CDLL(None), "memfd_create", None)
    descriptor: int = memfd_create(b"flowpilot-ring", 1) if memfd_create else -1  # 1 is MFD_CLOEXEC
    if descriptor >= 0:
        link = Path(f"/proc/{os.getpid()}/fd/{descriptor}")
        try:
            link.open("r+b").close()
            path.symlink_to(link)
            return descriptor
        except OSError:
            os.close(descriptor)
    path.symlink_to(ring_file(path).name)
    return os.open(ring_file(path), os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
