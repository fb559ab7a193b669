"""Telling a back end's exceptions from those of the code that calls it."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from messaging import Pixels
from modeld.backends.base import Array, Backend, View
from modeld.backends.failures import as_backend_error

T = TypeVar("T")


class GuardedBackend(Backend):
    """Passes each call on, and turns whatever is raised into a BackendError."""

    def __init__(self, backend: Backend) -> None:
        super().__init__(backend.model)
        self._backend = backend
        self.name, self.candidate = backend.name, backend.candidate
        self.device, self.note, self.untuned = backend.device, backend.note, backend.untuned

    def close(self) -> None:
        """Let go of the real back end, whoever still holds this one."""
        del self._backend

    def warp(self, pictures: Sequence[Pixels], views: tuple[View, ...]) -> None:
        _call(self._backend.warp, pictures, views)

    def warm_up(self, pictures: Sequence[Pixels], views: tuple[View, ...]) -> None:
        _call(self._backend.warm_up, pictures, views)

    def write(self, name: str, value: Array) -> None:
        _call(self._backend.write, name, value)

    def read(self, name: str) -> Array:
        return _call(self._backend.read, name)

    def execute(self) -> NDArray[np.float32]:
        return _call(self._backend.execute)

    def execute_with(self, meanwhile: Callable[[], object]) -> NDArray[np.float32]:
        callers_errors: list[Exception] = []

        def callers_work() -> None:
            try:
                meanwhile()
            except Exception as error:
                callers_errors.append(error)

        vector = _call(self._backend.execute_with, callers_work)
        if callers_errors:
            raise callers_errors[0]
        return vector

    def advance(self) -> None:
        _call(self._backend.advance)

    def reset(self) -> None:
        _call(self._backend.reset)

    def skip(self, ticks: int = 1, warped: bool = False) -> None:
        _call(self._backend.skip, ticks, warped)


def _call(method: Callable[..., T], *arguments: object) -> T:
    try:
        return method(*arguments)
    except Exception as error:
        raise as_backend_error(error) from error
