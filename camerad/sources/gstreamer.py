"""A Jetson's CSI camera, or any GStreamer pipeline, through a child process: OpenCV's wheels lack GStreamer."""

import io
import os
import select
import shlex
import subprocess
import tempfile

from camerad.errors import CameraError, CameraUnavailable
from camerad.sources import SILENCE_SECONDS, Request, Shots
from camerad.sources.pipe import enlarge, read_nv12

DEFAULT_SIZE = (1280, 720)
DEFAULT_FPS = 30
START_SECONDS = 20.0  # the first run builds GStreamer's plug-in registry


def pipeline(request: Request) -> list[str]:
    """gst-launch's arguments, up to the sink."""
    width, height = request.size or DEFAULT_SIZE
    if width % 4 or height % 2:
        raise CameraError("GStreamer pads other sizes: the width must be a multiple of 4 and the height even")
    kind, _, head = request.source.partition(":")
    if kind.lower() == "csi":
        head = (
            f"nvarguscamerasrc sensor-id={head or 0} ! video/x-raw(memory:NVMM),width={width},height={height},"
            f"framerate={round(request.fps or DEFAULT_FPS)}/1 ! nvvidconv"
        )
    caps = f"video/x-raw,format=NV12,width={width},height={height},colorimetry=bt601"
    try:
        return [*shlex.split(head), "!", "videoconvert", "!", caps]
    except ValueError as error:
        raise CameraError(f"the GStreamer pipeline is not valid: {error}") from error


def read(request: Request) -> Shots:
    arguments = pipeline(request)
    read_end, write_end = os.pipe()  # not standard output, on which Argus chats
    command = ["gst-launch-1.0", "-q", *arguments, "!", "fdsink", f"fd={write_end}", "sync=false"]
    with io.FileIO(read_end) as pipe, tempfile.TemporaryFile() as log:
        enlarge(pipe)
        try:
            child = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, pass_fds=[write_end])
        except FileNotFoundError:
            raise CameraError("gst-launch-1.0 is not installed; it is in gstreamer1.0-tools") from None
        finally:
            os.close(write_end)
        try:
            select.select([pipe], [], [], START_SECONDS)
            yield from read_nv12(pipe, *(request.size or DEFAULT_SIZE), timeout=SILENCE_SECONDS)
        finally:
            child.kill()
            child.wait()
        log.seek(0)
        lines = log.read(1 << 16).decode(errors="replace").splitlines()
    complaint = next((line for line in lines if line.startswith(("ERROR", "WARNING"))), "the pipeline ended")
    failure = CameraError if "erroneous pipeline" in complaint else CameraUnavailable
    raise failure(f"GStreamer: {complaint.split(': ', 1)[-1]}")
