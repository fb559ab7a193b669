import http.client
import itertools
import shutil
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import pytest

from messaging import (
    CONTROLS_STATE,
    LIVE_CALIBRATION,
    MODEL_V2,
    XYZT,
    ControlsState,
    FramePublisher,
    Lead,
    LiveCalibration,
    ModelV2,
    Publisher,
)
from tests.flowpilot.made_up_drives import KNOWN, frame, write_video

ALERT = "<b>Brake</b> & stop"


def get(port, path, **headers):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
    with suppress(ConnectionRefusedError):
        connection.request("GET", path, headers=headers)
        return connection.getresponse().status


@pytest.fixture
def start(free_port):
    processes = []

    def start(*arguments):
        command = [sys.executable, "-m", "flowpilot", "run", *arguments, "--viewer-port", str(free_port)]
        processes.append(subprocess.Popen(command))
        return processes[-1]

    yield start
    for process in processes:
        process.terminate()
        process.wait()


@pytest.fixture
def viewer(start, free_port, wait_until):
    process = start("viewer")
    wait_until(lambda: get(free_port, "/"))
    return process


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or pytest.skip("needs Chromium on the PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    with browser.new_page(viewport={"width": 667, "height": 375}) as page:
        page.set_default_timeout(60_000)
        yield page


def publish_scene(stop):
    with (
        FramePublisher() as camera,
        Publisher(MODEL_V2) as model,
        Publisher(CONTROLS_STATE) as controls,
        Publisher(LIVE_CALIBRATION) as calibration,
    ):
        for number in itertools.takewhile(lambda _: not stop.wait(0.05), itertools.count()):
            now = time.monotonic_ns()
            camera.send(frame(number, now))
            figures = {"velocity": XYZT(x=[25.0]), "leadsV3": [Lead(prob=1.0, x=[42.0], y=[0.0])], "latency": 0.0125}
            model.send(ModelV2(timestampEof=now, invalidReason="uncalibrated", backend="opencl", **figures))
            controls.send(ControlsState(alerts=[ALERT]))
            calibration.send(LiveCalibration(calPerc=37))


def test_the_page_shows_what_is_published_and_fits_a_phone(viewer, page, free_port):
    requests, errors = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    stop = threading.Event()
    scene = threading.Thread(target=publish_scene, args=[stop])
    scene.start()
    try:
        page.goto(f"http://127.0.0.1:{free_port}/")
        expected = {"speed": "90", "lead": "42", "latency": "12.5", "calibration": "37 %", "backend": "opencl"}
        for name, text in (expected | {"condition": "Not valid", "alerts li": ALERT}).items():
            page.wait_for_selector(f'#{name}:text-is("{text}")')
        page.click("#speedometer")
        page.wait_for_selector('#speed:text-is("56")')
        boxes = [element.bounding_box() for element in page.query_selector_all("main, section")]
        assert all(box["x"] + box["width"] <= 667 and box["y"] + box["height"] <= 375 for box in boxes)

        viewer.kill()
        page.wait_for_selector('#reason:text-is("No answer from flowpilot")')
        assert page.inner_text("#speed") != "56"
    finally:
        stop.set()
        scene.join()
    assert not errors and all(url.startswith((f"http://127.0.0.1:{free_port}/", "data:")) for url in requests)


def test_the_real_pipeline_is_seen_live_until_camerad_stops(start, viewer, page, free_port, tmp_path, wait_until):
    camerad = start("camerad", "--source", write_video(tmp_path / "clip.mp4", range(100)), "--loop", *KNOWN)
    start("modeld", *KNOWN)
    page.goto(f"http://127.0.0.1:{free_port}/")
    page.wait_for_selector('#condition:text-is("Live")')

    for read in (lambda: page.get_attribute("#picture", "src"), lambda: page.inner_text("aside")):
        seen = set()
        wait_until(lambda read=read, seen=seen: seen.add(read()) or len(seen) > 3)
    wait_until(lambda: page.get_attribute("#plot-line", "d"))

    camerad.kill()
    page.wait_for_selector('#veil :text-is("No frames from camerad")')


def test_it_costs_nothing_until_somebody_watches(viewer, free_port, wait_until):
    def subscribed():
        return "ZMQ" in "".join(path.read_text() for path in Path(f"/proc/{viewer.pid}/task").glob("*/comm"))

    def descriptors():
        return len(list(Path(f"/proc/{viewer.pid}/fd").iterdir()))

    assert not subscribed() and "cv2" not in Path(f"/proc/{viewer.pid}/maps").read_text()
    assert get(free_port, "/snapshot") == 200
    while_watched = descriptors()
    wait_until(lambda: descriptors() <= while_watched - 5)  # its five sockets


def test_it_answers_only_for_this_machine_and_its_own_files(viewer, free_port):
    assert get(free_port, "/", Host="localhost:9999") == 200  # as through an ssh tunnel
    assert get(free_port, "/snapshot", Host="example.com") == 403
    assert get(free_port, "/../server.py") == 404
    assert get(free_port, "/snapshot?width=wide") == 400


def test_a_taken_port_gets_one_line(cli, free_port):
    with socket.create_server(("127.0.0.1", free_port)):
        result = cli("run", "viewer", "--viewer-port", free_port)
    assert result.returncode != 0 and result.stderr.count("\n") == 1 and f"port {free_port} is in use" in result.stderr
