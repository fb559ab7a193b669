"""Raw NV12 frames on standard input or a named pipe."""

import fcntl
import io
import mmap
import os
import select
import stat
from collections import deque
from contextlib import suppress
from functools import partial

import numpy as np

from camerad.errors import CameraError, CameraUnavailable
from camerad.pixels import from_nv12
from camerad.sources import Request, Shot, Shots

STANDARD_INPUT = ("-", "/dev/stdin")
PIPE_BYTES = 1 << 19
PAUSE_SECONDS = 0.004
PAUSES_TO_AGREE = 4


def read(request: Request) -> Shots:
    if request.size is None or request.size[0] % 2 or request.size[1] % 2:
        raise CameraError("raw NV12 frames need their size, in even numbers: add --size 1280x720 or the like")
    if request.source not in STANDARD_INPUT:
        try:
            with io.FileIO(request.source) as pipe:  # waits for a writer
                enlarge(pipe)
                yield from read_nv12(pipe, *request.size)
        except OSError as error:
            raise CameraUnavailable(error.strerror) from error
        raise CameraUnavailable("the writer closed the pipe")

    with io.FileIO(0, closefd=False) as pipe:
        mode = os.fstat(0).st_mode
        if not (stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)):
            raise CameraError("standard input is not a pipe; use it as in `camera-program | flowpilot run --source -`")
        # The pipe outlives us. If it is already enlarged, an earlier camerad may have died in the middle of a frame.
        if enlarge(pipe):
            _skip_to_frame_start(pipe, request.size[0] * request.size[1] * 3 // 2)
        yield from read_nv12(pipe, *request.size)


def read_nv12(pipe: io.FileIO, width: int, height: int, timeout: float | None = None) -> Shots:
    """Frames until the pipe is closed."""
    bursts = deque([0], maxlen=PAUSES_TO_AGREE)  # bytes between pauses
    while True:
        data = np.empty(width * height * 3 // 2, np.uint8)
        missing = data.data
        while missing:
            if not _is_readable(pipe, PAUSE_SECONDS):
                _check_size(bursts, width, height)
                bursts.append(0)
                if not _is_readable(pipe, timeout):
                    raise CameraUnavailable("it stopped delivering pictures")
            if not (count := pipe.readinto(missing)):
                return
            missing = missing[count:]
            bursts[-1] += count
        yield Shot(partial(from_nv12, data, width, height))


def enlarge(pipe: io.FileIO) -> bool:
    """Let a frame through in a few reads instead of dozens, where the system allows. True if that was already done."""
    with suppress(OSError, AttributeError):
        if fcntl.fcntl(pipe, fcntl.F_GETPIPE_SZ) == PIPE_BYTES:
            return True
        fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, PIPE_BYTES)
    return False


def _is_readable(pipe: io.FileIO, timeout: float | None) -> bool:
    return bool(select.select([pipe], [], [], timeout)[0])


def _check_size(bursts: deque[int], width: int, height: int) -> None:
    """A wrong size would shear every picture without any error, but a steady writer gives the true one away."""
    burst, frame_bytes = bursts[-1], width * height * 3 // 2
    is_telling = bursts.count(burst) == PAUSES_TO_AGREE and burst % mmap.PAGESIZE  # whole pages are a buffer's doing
    if is_telling and burst % frame_bytes and frame_bytes % burst:
        raise CameraError(f"frames of {burst} bytes are arriving, but {width}x{height} NV12 has {frame_bytes}")


def _skip_to_frame_start(pipe: io.FileIO, frame_bytes: int) -> None:
    """Raw frames have no marks, but a camera pauses between them: find pauses that are whole frames apart."""
    position = 0
    pauses: list[int] = []
    while chunk := pipe.read(PIPE_BYTES):
        position = (position + len(chunk)) % frame_bytes
        if not _is_readable(pipe, PAUSE_SECONDS):
            pauses = [*pauses[-2 * PAUSES_TO_AGREE :], position]
            if pauses.count(position) >= PAUSES_TO_AGREE:
                return
