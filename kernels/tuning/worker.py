"""A Bench in a process of its own, which is replaced when a driver crashes or hangs."""

import os
import subprocess
import sys
import threading
import time
import warnings
from collections.abc import Callable, Sequence
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from kernels.drivers import Device, DeviceKind
from kernels.errors import EngineError
from kernels.loading import ModelSource
from kernels.onnx.schema import ModelProto
from kernels.target import Target
from kernels.tuning.store import Candidate

POLL_SECONDS = 0.2
START_SECONDS = 900  # it may have to compile the whole model


class Job(NamedTuple):
    model: bytes
    key: str
    driver: str
    kind: DeviceKind
    identity: str
    target: Target


class WorkerLostError(EngineError):
    """The process died, hung or lost its device. `suspects` are the candidates that it waited for, if known."""

    def __init__(self, message: str, suspects: Sequence[Candidate] = ()) -> None:
        super().__init__(message)
        self.suspects = suspects


class Worker:
    """`waiting` is called several times a second during a call."""

    def __init__(self, job: Job, waiting: Callable[[], None]) -> None:
        self._job, self._waiting = job, waiting
        self._process: subprocess.Popen[bytes] | None = None
        self.start_seconds = 0.0
        """How long the last start took."""

    def start(self) -> None:
        """A failure here is no candidate's fault, so it is a plain EngineError."""
        if self._process:
            return
        started = time.monotonic()
        self._pipe, theirs = Pipe()
        program = f"import sys; sys.path[:] = {sys.path!r}; from {__name__} import serve; serve({theirs.fileno()})"
        with theirs:  # in a session of its own, Ctrl-C does not look like a crash
            command = [sys.executable, "-c", program]
            self._process = subprocess.Popen(command, pass_fds=[theirs.fileno()], start_new_session=True)
        try:
            self._exchange(self._job, START_SECONDS)
        except WorkerLostError as error:
            raise EngineError(f"cannot start tuning: {error}") from None
        self.start_seconds = time.monotonic() - started

    def call(self, method: str, *arguments: object, seconds: float) -> Any:
        """One of Bench's methods, which may take this long."""
        self.start()
        return self._exchange((method, arguments), seconds)

    def stop(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()
            self._pipe.close()
            self._process = None

    def _exchange(self, request: object, seconds: float) -> Any:
        deadline = time.monotonic() + seconds
        try:
            self._pipe.send(request)
            while not (answered := self._pipe.poll(POLL_SECONDS)) and time.monotonic() < deadline:
                self._waiting()
            reply = self._pipe.recv() if answered else EngineError(f"the driver hung for {seconds:.0f} s")
        except (EOFError, ConnectionError):
            reply = EngineError("the driver crashed")
        if isinstance(reply, EngineError):
            self.stop()
            raise reply if isinstance(reply, WorkerLostError) else WorkerLostError(str(reply))
        return reply


def _end_with(parent: int) -> None:
    """If the tuner is killed, no candidate may go on loading the GPU."""
    while os.getppid() == parent:
        time.sleep(POLL_SECONDS)
    os._exit(1)


def serve(descriptor: int) -> None:
    from kernels.tuning.bench import Bench

    warnings.simplefilter("ignore")  # such as a driver's remarks on each candidate
    threading.Thread(target=_end_with, args=[os.getppid()], daemon=True).start()
    pipe = Connection(descriptor)
    try:
        job: Job = pipe.recv()
        device = Device.open(job.kind, driver=job.driver)
        if device.identity != job.identity:
            raise EngineError(f"only the driver's first choice of device, {device.name}, can be tuned")
        bench = Bench(ModelSource(job.key, lambda: ModelProto.FromString(job.model)), device, job.target)
        pipe.send(None)
        while True:
            method, arguments = pipe.recv()
            pipe.send(getattr(bench, method)(*arguments))
    except EngineError as error:
        pipe.send(error)
    except (EOFError, ConnectionError):  # the tuner is gone
        pass
