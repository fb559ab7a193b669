"""What every driver provides."""

import importlib
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import ClassVar, Literal

from kernels import cache
from kernels.drivers.commands import Buffer, Bytes, Command, Commands, Dispatch, Module
from kernels.errors import EngineError, NoDeviceError, NotInstalledError
from kernels.target import Precision, Target

logger = logging.getLogger(__name__)

DeviceKind = Literal["gpu", "cpu"]
Priority = Literal["high", "normal", "low"]

DRIVERS = ("cuda", "opencl", "vulkan")
"""Each is a module of this package, with a function `open_device(kind, priority)`."""


class Device(ABC):
    """One device with one in-order queue. Every failure is an EngineError."""

    driver: ClassVar[str]
    kind: DeviceKind
    name: str
    identity: str
    """The device and its driver's version. Binaries and tuning are kept under it."""
    memory_bytes: int

    def __init__(self) -> None:
        self._deferred: list[Commands] = []
        self._rehearsal: Callable[[], object] | None = None
        self.meanwhile: Callable[[], object] | None = None
        """The host's own work, for the last moments of a wait. Without any, the commands' rehearsal is called."""

    @staticmethod
    def open(kind: DeviceKind, priority: Priority = "normal", driver: str = "opencl") -> "Device":
        """The driver's largest device of this kind."""
        if driver not in DRIVERS:
            raise EngineError(f"there is no driver {driver!r}; use one of {', '.join(DRIVERS)}")
        try:
            module = importlib.import_module(f"kernels.drivers.{driver}")
        except ImportError as error:
            raise NotInstalledError(f"the {driver} driver's Python package is not installed ({error})") from error
        except OSError as error:  # bindings that load the system's library as they are imported
            raise NoDeviceError(f"the system has no {driver} library") from error
        device: Device = module.open_device(kind, priority)
        return device

    @abstractmethod
    def target(self, precision: Precision = "float16", portable: bool = False) -> Target:
        """The device as the compiler sees it. A `portable` target uses no vendor's extensions."""

    @abstractmethod
    def compile(self, source: str) -> bytes:
        """A binary of source in the target's dialect."""

    @abstractmethod
    def load(self, binary: bytes) -> Module: ...

    @abstractmethod
    def allocate(self, nbytes: int) -> Buffer:
        """A zeroed buffer."""

    @abstractmethod
    def pinned(self, nbytes: int) -> Bytes:
        """Zeroed host memory that the device copies to and from at full speed."""

    @abstractmethod
    def copy_in(self, buffer: Buffer, offset: int, source: Bytes) -> None:
        """Copies from any host memory, after all that was submitted, and waits."""

    @abstractmethod
    def copy_out(self, buffer: Buffer, offset: int, destination: Bytes) -> None:
        """Copies to any host memory, after all that was submitted, and waits."""

    @abstractmethod
    def record(self, commands: Sequence[Command]) -> Callable[[], None]:
        """A function that submits the commands and waits for their end."""

    @abstractmethod
    def time(self, dispatches: Sequence[Dispatch]) -> list[float]:
        """Runs the dispatches in order, and returns the seconds that each took by the device's own clock."""

    def max_group_sizes(self, module: Module) -> dict[str, int]:
        """The most work items that each of the module's kernels runs with, if that can be under the device's limit."""
        return {}

    def lock(self, array: Bytes) -> object | None:
        """Page-locks an array for as long as the result lives, so that it can be uploaded. None if it cannot."""
        return None

    def wrap(self, array: Bytes) -> Buffer | None:
        """A buffer over the array itself, from a device that works on the host's memory in place."""
        return None

    def host_view(self, buffer: Buffer) -> Bytes | None:
        """The buffer's own bytes, from a device that works on the host's memory in place."""
        return None

    def build(self, source: str) -> Module:
        """Compiles the source, or reuses the binary that this device and driver made of it before."""
        key = f"binary {self.identity}\n{source}"
        if binary := cache.load(key):
            try:
                return self.load(binary)
            except EngineError as error:
                logger.warning("Rebuilding a cached binary that the driver refused: %s", error)
        cache.store(key, binary := self.compile(source))
        return self.load(binary)

    def defer(self, commands: Commands) -> None:
        """Puts commands ahead of whatever the device does next, so that a frame is one submission."""
        self._deferred.append(commands)

    def run(self, *commands: Commands) -> None:
        """Runs what was deferred and then these, and waits. Each combination is recorded at its first use."""
        batch, self._deferred = (*self._deferred, *commands), []
        if batch:
            first, rest = batch[0], batch[1:]
            if rest not in first.recordings:
                first.recordings[rest] = self.record([command for part in batch for command in part.commands])
            self._rehearsal = batch[-1].rehearsal
            first.recordings[rest]()

    def use_wait(self) -> None:
        """For a driver to call where it would otherwise spin until its submission ends."""
        if work := self.meanwhile or self._rehearsal:
            work()

    def write(self, buffer: Buffer, offset: int, source: Bytes) -> None:
        self.run()
        self.copy_in(buffer, offset, source)

    def read(self, buffer: Buffer, offset: int, destination: Bytes) -> None:
        self.run()
        self.copy_out(buffer, offset, destination)
