"""What tuning has found, for one model on one device and driver. It lies in the cache, and ages with the compiler."""

import msgspec

from kernels import cache
from kernels.loading import compiler_version
from kernels.program import Phase
from kernels.target import Choice, Target

Choices = tuple[tuple[int, Choice], ...]


class Candidate(msgspec.Struct, frozen=True):
    phase: int
    choice: Choice


class Measurement(msgspec.Struct, frozen=True):
    candidate: Candidate
    ratio: float = 0.0
    """Its time over that of the untuned phase. Infinite if the phase cannot take its form."""
    failure: str = ""
    is_repeat: bool = False
    """It came to the same code as an earlier one."""
    error: float = 0.0
    """Of its results against the untuned phase's, as relative L2."""


class Journal(msgspec.Struct):
    """All that is needed to go on after an interruption, even one that took the whole machine down."""

    phases: list[Phase] = []
    seconds: list[float] = []
    """Of each untuned phase."""
    measurements: list[Measurement] = []
    running: list[Candidate] = []
    """These were on the device, and have not come back."""


class Store:
    def __init__(self, identity: str, target: Target, model_key: str) -> None:
        self._key = f"{identity} {target} {model_key} {compiler_version()}"

    def load_choices(self) -> Choices | None:
        entry = cache.load(f"choices {self._key}")
        return None if entry is None else msgspec.msgpack.decode(entry, type=Choices)

    def save_choices(self, choices: Choices) -> None:
        cache.store(f"choices {self._key}", msgspec.msgpack.encode(choices))

    def load_journal(self) -> Journal:
        entry = cache.load(f"journal {self._key}")
        return msgspec.msgpack.decode(entry, type=Journal) if entry else Journal()

    def save_journal(self, journal: Journal) -> None:
        cache.store(f"journal {self._key}", msgspec.msgpack.encode(journal))
