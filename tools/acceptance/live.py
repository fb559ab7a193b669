"""A real `flowpilot run`, watched as a user's own service would watch it. The tests use this too."""

import subprocess
import sys
import tempfile
import time
from bisect import bisect
from collections import defaultdict
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import psutil

from messaging import CAMERA_ODOMETRY, CONTROLS_STATE, LIVE_CALIBRATION, MANAGER_STATE, MODEL_V2, Service, Subscriber
from messaging.services import M

SERVICES = (MODEL_V2, CAMERA_ODOMETRY, LIVE_CALIBRATION, CONTROLS_STATE, MANAGER_STATE)
RECONNECT_NS = 200_000_000


def has_ended(process: psutil.Process) -> bool:
    try:
        return bool(process.status() == psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return True


class Live(AbstractContextManager["Live"]):
    def __init__(self, *arguments: object, **options: Any) -> None:
        self.heard: dict[Service[Any], list[Any]] = defaultdict(list)
        self._subscriber = Subscriber(*SERVICES, conflate=False)
        self._output = tempfile.TemporaryFile("a+")  # noqa: SIM115 (closed on exit)
        command = [sys.executable, "-m", "flowpilot", "run", *map(str, arguments)]
        self.started = time.monotonic_ns()
        self.process = subprocess.Popen(command, stdout=self._output, stderr=subprocess.STDOUT, **options)

    def __exit__(self, *exception: object) -> None:
        self.process.terminate()
        self.process.wait(30)
        self._subscriber.close()
        self._output.close()

    @property
    def output(self) -> str:
        self._output.seek(0)
        return self._output.read()

    def listen(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            for service, message in self._subscriber.poll(left):
                self.heard[service].append(message)

    def wait_for(
        self,
        service: Service[M],
        condition: Callable[[M], object] = lambda message: message.valid,
        timeout: float = 120,
    ) -> M:
        """The first message sent from now on that meets the condition."""
        start = time.monotonic_ns()
        heard: list[M] = self.heard[service]
        while time.monotonic_ns() - start < timeout * 1e9 and self.process.poll() is None:
            seen = len(heard)
            self.listen(0.02)
            for message in heard[seen:]:
                if message.logMonoTime > start and condition(message):
                    return message
        raise TimeoutError(f"no such {service.name} came; the last was {heard[-1:]!s:.400}\n{self.output[-2000:]}")

    def daemons(self) -> dict[str, psutil.Process]:
        return {process.name: psutil.Process(process.pid) for process in self.wait_for(MANAGER_STATE).processes}

    def longest_trust(self) -> float:
        """The longest time, in seconds, that `engageable` has stayed true after a valid prediction."""
        predictions = [message.logMonoTime for message in self.heard[MODEL_V2] if message.valid]
        longest = 0
        for state in self.heard[CONTROLS_STATE]:
            index = bisect(predictions, state.logMonoTime)
            # controlsd may reconnect to a restarted modeld, and so hear it, a moment before we do.
            resuming = index < len(predictions) and predictions[index] - state.logMonoTime < RECONNECT_NS
            if state.engageable and index > 0 and not resuming:
                longest = max(longest, state.logMonoTime - predictions[index - 1])
        return longest / 1e9
