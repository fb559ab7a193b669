"""An RTSP stream, with its own timestamps."""

from functools import partial

from camerad.decoding import Converter, av, decode
from camerad.errors import CameraUnavailable
from camerad.pixels import Orientation
from camerad.sources import SILENCE_SECONDS, Request, Shot, Shots

# TCP, since a lost UDP packet spoils every picture up to the next key frame; no probing or reordering delay.
OPTIONS = {"rtsp_transport": "tcp", "analyzeduration": "1", "probesize": "32", "max_delay": "0", "fpsprobesize": "0"}
OPEN_SECONDS = 10.0


def read(request: Request) -> Shots:
    convert = Converter(Orientation())
    try:
        with av.open(request.source, container_options=OPTIONS, timeout=(OPEN_SECONDS, SILENCE_SECONDS)) as container:
            if not container.streams.video:
                raise CameraUnavailable("the stream has no video")
            stream = container.streams.video[0]
            stream.codec_context.thread_type = "SLICE"  # frame threads would each hold a picture back
            for frame, damaged in decode(container, stream):
                if not damaged and frame.pts is not None:
                    yield Shot(partial(convert, frame), round(frame.time * 1e9))
    except av.ExitError as error:
        raise CameraUnavailable("timed out") from error
    except av.FFmpegError as error:
        raise CameraUnavailable(error.strerror) from error
    raise CameraUnavailable("the stream ended")
