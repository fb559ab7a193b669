import random
import re
import socket
import struct
import threading
import time
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest

from camerad import CameraError
from camerad.camera import Camera
from camerad.errors import CameraUnavailable
from camerad.pixels import from_bgr, from_nv12
from camerad.sources import Request, gstreamer, kind_of, mjpeg, without_password
from messaging import CameraState, Frame


@pytest.mark.parametrize(
    ("source", "kind"),
    [
        ("0", "device"),
        ("/dev/video2", "device"),
        ("HTTP://phone/video", "mjpeg"),
        ("rtsp://phone/live", "rtsp"),
        ("csi:1", "gstreamer"),
        ("-", "pipe"),
        ("tcp://jetson:5600", "camerad"),
        ("2024.mp4", "file"),
    ],
)
def test_sources_are_told_apart(source, kind):
    assert kind_of(source) == kind


def test_passwords_stay_out_of_messages():
    assert "secret" not in without_password("rtsp://me:secret@1@phone/live?user=me&password=secret")
    with pytest.raises(CameraError, match=r"cannot read ftp://phone/a:"):
        kind_of("ftp://me:secret@phone/a")


def test_nv12_becomes_i420():
    nv12 = np.array([*range(16), 50, 90, 51, 91, 52, 92, 53, 93], np.uint8)
    assert from_nv12(nv12, 4, 4).ravel().tolist() == [*range(16), 50, 51, 52, 53, 90, 91, 92, 93]


@pytest.mark.parametrize("seed", range(10))
def test_jpegs_are_found_however_the_stream_is_chopped(seed, numbers):
    first, second, third = (cv2.imencode(".jpg", numbers.draw(number))[1].tobytes() for number in (1, 2, 3))
    with_thumbnail = first[:2] + b"\xff\xe1" + struct.pack(">H", len(third) + 2) + third + first[2:]
    stream = b"--a\r\n\r\n".join([b"", with_thumbnail, third[:-40], second, third])
    cuts = sorted(random.Random(seed).sample(range(1, len(stream)), 5 + 300 * seed))
    chunks = (stream[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True))
    assert [jpeg for _, jpeg in mjpeg.split_jpegs(chunks)] == [with_thumbnail, second, third]


def test_an_endless_picture_or_a_giant_one_is_refused(numbers):
    with pytest.raises(CameraUnavailable, match="no JPEG"):
        next(mjpeg.split_jpegs(iter(lambda: bytes(1 << 20), None)))
    jpeg = cv2.imencode(".jpg", numbers.draw(1))[1].tobytes()
    assert mjpeg.decode_jpeg(jpeg.replace(struct.pack(">HH", 64, 128), struct.pack(">HH", 30000, 30000), 1)) is None


def test_a_login_in_the_address_is_used_and_wrong_addresses_are_explained(phone):
    app = phone()
    with pytest.raises(CameraUnavailable, match="not an MJPEG stream"):
        next(mjpeg.read(Request(app.url.removesuffix("video"))))
    app.login = "Basic bWU6cEBzcw=="
    with pytest.raises(CameraUnavailable, match="401"):
        next(mjpeg.read(Request(app.url)))
    assert next(mjpeg.read(Request(app.url.replace("//", "//me:p%40ss@")))).pixels().shape == (96, 128)


def test_the_csi_pipeline_asks_argus_for_the_size_and_rate():
    arguments = " ".join(gstreamer.pipeline(Request("csi:1", (1920, 1080), 20)))
    assert arguments.startswith("nvarguscamerasrc sensor-id=1 ! video/x-raw(memory:NVMM),width=1920,height=1080,")
    assert "framerate=20/1 ! nvvidconv" in arguments


def test_a_device_is_dated_by_its_driver_and_reopened_when_unplugged(monkeypatch, numbers, wait_until):
    class Webcam:
        def __init__(self, *arguments):
            self.remaining = 3
            self.set = self.release = self.isOpened = lambda *arguments: True

        def read(self):
            time.sleep(0.01)
            self.remaining -= 1
            return self.remaining >= 0, numbers.draw(5)

        def get(self, name):
            return time.monotonic() * 1e3 - 200

    monkeypatch.setattr(cv2, "VideoCapture", Webcam)
    with Camera(Request("0")) as camera:
        first = camera.take(30)
        assert first.time == first.source_time < time.monotonic_ns() - 200e6
        assert np.array_equal(first.pixels(), from_bgr(numbers.draw(5)))
        wait_until(lambda: camera.take(30).run != first.run)


def serve_rtsp(listener, numbers):
    """Just enough of a server to send H.264 over interleaved TCP, then hang up."""
    description = "v=0\r\ns=-\r\nt=0 0\r\nm=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\na=control:video\r\n"
    encoder = av.CodecContext.create("libx264", "w")
    encoder.width, encoder.height, encoder.pix_fmt, encoder.time_base = 128, 64, "yuv420p", Fraction(1, 30)
    encoder.options = {"tune": "zerolatency", "g": "5", "threads": "1"}
    with listener.accept()[0] as peer:
        request = ""
        while not request.startswith("PLAY"):
            request = peer.recv(4096).decode()
            body = description if request.startswith("DESCRIBE") else ""
            headers = [re.search(r"CSeq: \d+", request)[0], "Session: 1", "Transport: RTP/AVP/TCP;interleaved=0-1"]
            peer.sendall("\r\n".join(["RTSP/1.0 200 OK", *headers, f"Content-Length: {len(body)}", "", body]).encode())
        sequence = 0
        for number in range(30):
            time.sleep(1 / 30)
            frame = av.VideoFrame.from_ndarray(numbers.draw(number), format="bgr24")
            frame.pts = number
            units = re.split(b"\0?\0\0\1", bytes(encoder.encode(frame)[0]))[1:]
            for unit in units:
                sequence += 1
                packet = struct.pack(">BBHII", 0x80, 96 | (unit is units[-1]) << 7, sequence, number * 3000, 1) + unit
                peer.sendall(b"$\0" + struct.pack(">H", len(packet)) + packet)


def test_rtsp_pictures_carry_the_streams_own_time(numbers):
    from camerad.sources import rtsp

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve_rtsp, args=(listener, numbers), daemon=True).start()
        times = {}
        with pytest.raises(CameraUnavailable):
            for shot in rtsp.read(Request(f"rtsp://127.0.0.1:{listener.getsockname()[1]}/live")):
                times[numbers.read(Frame(CameraState(), shot.pixels()))] = shot.timestamp
    assert len(times) >= 20
    assert np.ptp([timestamp / 1e9 - number / 30 for number, timestamp in times.items()]) < 1e-3
