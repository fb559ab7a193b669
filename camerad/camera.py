"""A live camera that stays open: a thread reads it, dates each picture and opens it again when it goes away."""

import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass

from camerad.errors import CameraUnavailable
from camerad.sources import Request, Shots, reader_for, without_password
from camerad.timing import RateMeter, Timeline
from messaging import Pixels

REOPEN_SECONDS = 0.25
QUEUE_PICTURES = 8
MIN_RATE = 18.0  # below this too many ticks have no picture of their own


@dataclass(frozen=True, slots=True)
class Capture:
    pixels: Callable[[], Pixels | None]
    source_time: int
    time: int  # of capture, in monotonic ns
    run: int  # source times compare only within one run


class Camera(AbstractContextManager["Camera"]):
    def __init__(self, request: Request, transport_delay: float = 0.0) -> None:
        self.name = without_password(request.source)
        self.faults = 0  # repeated or backward timestamps, and damaged pictures
        self.problem = ""  # why it is not open
        self._request = request
        self._read = reader_for(request.source)
        self._delay = round(transport_delay * 1e9)
        self._run = 0
        self._begin_run()
        self._captures: deque[Capture] = deque(maxlen=QUEUE_PICTURES)
        self._ending: Exception | None = None
        self._changed = threading.Condition()
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._keep_reading, name="camera", daemon=True)
        self._thread.start()

    def take(self, timeout: float) -> Capture | None:
        """The oldest waiting picture. Raises EOFError when standard input is over, or the source's own error."""
        with self._changed:
            self._changed.wait_for(lambda: self._captures or self._ending, max(timeout, 0))
            if self._captures:
                return self._captures.popleft()
            if self._ending:
                raise self._ending
        return None

    def put_back(self, capture: Capture) -> None:
        with self._changed:
            self._captures.appendleft(capture)

    @property
    def meter(self) -> RateMeter:
        return self._timeline.meter

    @property
    def too_slow(self) -> bool:
        return 0 < self.meter.rate < MIN_RATE

    def _keep_reading(self) -> None:
        while not self._stop.is_set():
            try:
                with closing(self._read(self._request)) as shots:
                    self._read_until_lost(shots)
                raise EOFError
            except CameraUnavailable as error:
                self.problem = str(error)
                self._stop.wait(REOPEN_SECONDS)
            except Exception as error:  # handed to the daemon's thread
                with self._changed:
                    self._ending = error
                    self._changed.notify()
                return

    def _read_until_lost(self, shots: Shots) -> None:
        self._begin_run()
        for shot in shots:
            arrival = time.monotonic_ns()
            if self._stop.is_set():
                return
            self.problem = ""
            source_time = arrival if shot.timestamp is None else shot.timestamp
            if (last_time := self._timeline.last_time) is not None and source_time <= last_time:
                self.faults += 1
                if source_time == last_time:
                    continue
                self._begin_run()
            if (captured := self._timeline.date(shot, arrival)) is not None:
                with self._changed:
                    self._captures.append(Capture(shot.pixels, self._timeline.source_time, captured, self._run))
                    self._changed.notify()

    def _begin_run(self) -> None:
        self._run += 1
        self._timeline = Timeline(self._delay)

    def __exit__(self, *exception: object) -> None:
        self._stop.set()
        self._thread.join(REOPEN_SECONDS)  # one blocked in a read goes with the process
