"""JPEG pictures over HTTP, as phones' camera apps serve them."""

import base64
import http.client
import re
from collections.abc import Iterable, Iterator
from contextlib import closing
from functools import partial
from urllib.parse import quote, unquote, urlsplit

import cv2
import numpy as np

from camerad.config import MAX_SIDE, MIN_SIDE
from camerad.errors import CameraError, CameraUnavailable
from camerad.pixels import from_bgr
from camerad.sources import SILENCE_SECONDS, Request, Shot, Shots, without_password
from messaging import Pixels

MAX_JPEG_BYTES = 1 << 24
START, END = b"\xff\xd8\xff", b"\xff\xd9"
START_OR_END = re.compile(b"\xff\xd8\xff|\xff\xd9")
START_OF_SCAN = 0xDA
START_OF_FRAME = (0xC0, 0xC1, 0xC2)
TIMESTAMP_HEADER = re.compile(rb"X-Timestamp: *(\d{1,12})\.(\d{1,9})", re.IGNORECASE)  # mjpg-streamer, ustreamer


def read(request: Request) -> Shots:
    try:
        url = urlsplit(request.source)
        kind = http.client.HTTPSConnection if url.scheme == "https" else http.client.HTTPConnection
        connection = kind(url.hostname or "", url.port, timeout=SILENCE_SECONDS)
    except (ValueError, http.client.InvalidURL) as error:
        raise CameraError(f"{without_password(request.source)} is not a valid address") from error
    login = base64.b64encode(unquote(f"{url.username}:{url.password or ''}").encode()).decode()
    target = quote(url._replace(scheme="", netloc="", fragment="").geturl() or "/", safe="/%?&=:;,+@")
    try:
        with closing(connection):
            connection.request("GET", target, headers={"Authorization": f"Basic {login}"} if url.username else {})
            with connection.getresponse() as response:
                if response.status != http.client.OK:
                    raise CameraUnavailable(f"the server answers {response.status} {response.reason}")
                if (content := response.headers.get("Content-Type", "")).startswith(("text/", "video/mp")):
                    raise CameraUnavailable(f"that is {content}, not an MJPEG stream (often at /video)")
                for headers, jpeg in split_jpegs(iter(partial(response.read1, 1 << 18), b"")):
                    match = TIMESTAMP_HEADER.search(headers)
                    timestamp = int(match[1] + match[2].ljust(9, b"0")) if match else None
                    yield Shot(partial(decode_jpeg, jpeg), timestamp or None)
    except (OSError, http.client.HTTPException) as error:
        raise CameraUnavailable(getattr(error, "strerror", None) or str(error).strip()) from error
    raise CameraUnavailable("the stream ended")


def split_jpegs(chunks: Iterable[bytes]) -> Iterator[tuple[bytes, bytes]]:
    """Each whole JPEG with the text before it, as soon as its last byte is in.

    This goes by the pictures' own markers. Apps get boundaries and lengths wrong or leave them out, and waiting for
    the next boundary would delay every picture by a frame.
    """
    buffer = bytearray()
    searched = 0
    for chunk in chunks:
        buffer += chunk
        while (start := buffer.find(START)) >= 0 and (scan := _find_segment(buffer, start, START_OF_SCAN)):
            marker = START_OR_END.search(buffer, max(scan, searched))
            if marker is None:
                searched = len(buffer) - 2
                break
            if marker[0] == END:
                yield bytes(buffer[:start]), bytes(buffer[start : marker.end()])
                del buffer[: marker.end()]
            else:  # cut short by the next picture
                del buffer[: marker.start()]
            searched = 0
        if len(buffer) > MAX_JPEG_BYTES:
            raise CameraUnavailable("the stream holds no JPEG pictures")


def decode_jpeg(jpeg: bytes) -> Pixels | None:
    header = _find_segment(jpeg, 0, *START_OF_FRAME) or 0
    sides = [int.from_bytes(jpeg[header + at : header + at + 2], "big") for at in (5, 7)]
    if not all(MIN_SIDE <= side <= MAX_SIDE for side in sides):
        return None
    image = cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR)
    return None if image is None else from_bgr(image)


def _find_segment(data: bytes | bytearray, start: int, *kinds: int) -> int | None:
    """Step over whole segments, which may hold a thumbnail with markers of its own; stop early at damage."""
    position = start + 2
    while position + 4 <= len(data):
        if data[position] != 0xFF or data[position + 1] in kinds:
            return position
        is_padding = data[position + 1] == 0xFF
        position += 1 if is_padding else 2 + int.from_bytes(data[position + 2 : position + 4], "big")
    return None
