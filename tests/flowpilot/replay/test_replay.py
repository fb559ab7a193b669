import json
import re
import signal
import subprocess
import sys

import av
import pytest

from flowpilot.recording.reader import read_service
from flowpilot.replay.job import Replay
from flowpilot.settings import default_path
from messaging import CAR_STATE, MODEL_V2, Subscriber
from modeld.reasons import SPEED_MISMATCH
from tests.flowpilot.made_up_drives import FIRST_ID, KNOWN, RPY, job_for, seen_speed, write_segment, write_video

TIMINGS = ("queueTime", "networkTime", "modelExecutionTime", "latency")


def without_timings(path):
    return [{**json.loads(line), **dict.fromkeys(TIMINGS)} for line in path.read_text().splitlines()]


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("clip") / "Fahrt über [red] 100%.mp4", range(20))


def test_the_command_writes_messages_an_overlay_and_a_summary(cli, clip, tmp_path):
    result = cli("replay", clip, *KNOWN, "--out", tmp_path / "a.jsonl", "--overlay", tmp_path / "a.mp4")

    assert result.returncode == 0, result.stderr
    assert "20 frames" in result.stdout and "Mount angles given: --rpy 0,0.02,0" in result.stdout
    lines = without_timings(tmp_path / "a.jsonl")
    models = [line for line in lines if line["service"] == "modelV2"]
    assert [model["frameId"] for model in models] == list(range(20))
    assert not models[0]["valid"] and models[-1]["valid"] and len(models[-1]["laneLines"][1]["y"]) == 33
    assert {line["service"] for line in lines} >= {"cameraOdometry", "controlsState", "liveCalibration"}
    with av.open(str(tmp_path / "a.mp4")) as overlay:
        pictures = list(overlay.decode())
    assert [round(picture.time * 20) for picture in pictures] == list(range(20))
    assert pictures[0].to_ndarray(format="rgb24")[-1, 0].mean() == pytest.approx(28, abs=4)  # the clip's dark grey
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.jsonl", "a.mp4"]

    Replay(job_for(clip, tmp_path / "again.jsonl")).run()
    assert without_timings(tmp_path / "again.jsonl") == lines


def test_the_cars_saved_camera_is_not_applied_to_another_video(cli, clip):
    default_path().parent.mkdir(parents=True)
    default_path().write_text("[camera]\nfov = 50\n[calibration]\nrpy = [0, 0.1, 0]\n[model]\nbackend = 'cpu'\n")

    result = cli("replay", clip, "--out", "-", "--start", "0.5", "--duration", "0.4")

    models = [line for line in map(json.loads, result.stdout.splitlines()) if line["service"] == "modelV2"]
    assert [model["frameId"] for model in models] == list(range(10, 18))
    assert not any(model["valid"] or model["rpyCalib"][1] == 0.1 for model in models)
    assert "give --fov" in result.stderr


def test_a_gap_in_time_is_not_bridged(tmp_path):
    video = write_video(tmp_path / "gap.mkv", [*range(10), *range(50, 60)])
    valid = {step.model.frameId: step.model.valid for step in Replay(job_for(video))}
    assert valid[9] and valid[59] and not valid[50]
    assert not valid.keys() & set(range(12, 49))


def test_a_route_uses_its_log_and_keeps_its_history_across_segments(tmp_path):
    def status(number):
        return 1 if number < 18 else 3  # the camera is knocked

    write_segment(f"{tmp_path}/r--0/", range(10), status=status, speed=seen_speed)
    write_segment(f"{tmp_path}/r--1/", range(10, 20), status=status, speed=seen_speed)
    summary = Replay(job_for(tmp_path, tmp_path / "out.mcap", rpy=None)).run()

    model = read_service(tmp_path / "out.mcap", "modelV2")
    assert summary.mount.origin == "logged" and (model["rpyCalib"] == RPY).all()
    assert model["frameId"].tolist() == list(range(FIRST_ID, FIRST_ID + 20))
    assert model["valid"][5:].tolist() == [True] * 13 + [False] * 2
    assert read_service(tmp_path / "out.mcap", "carState")["vEgo"].tolist() == [*map(seen_speed, range(20))]


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["missing.mp4"], "no such file"),
        (["CLIP", "--out", "a.txt"], "must end in .jsonl or"),
        (["CLIP", "--out", "a.csv", "--out", "./a.csv"], "twice"),
        (["CLIP", "--start", "nan"], "take seconds"),
        (["CLIP", "--realtime", "--out", "a.jsonl"], "cannot be combined"),
        (["CLIP", "--viewer-host", "127.0.0.1"], "--viewer-host needs --realtime"),
        (["CLIP", "other.mp4"], "give --out-dir"),
    ],
)
def test_bad_input_gets_one_line(cli, clip, tmp_path, arguments, complaint):
    result = cli("replay", *(clip if word == "CLIP" else word for word in arguments), cwd=tmp_path)
    assert result.returncode == 1 and result.stderr.count("\n") == 1 and complaint in result.stderr


def test_realtime_feeds_the_real_daemons(tmp_path, wait_until, free_port, capfd):
    write_segment(f"{tmp_path}/r--0/", range(20), "qcamera.ts", speed=seen_speed)
    options = ["--realtime", "--loop", "--backend", "cpu", "--viewer-port", str(free_port)]
    options += ["--viewer-host", "127.0.0.1"]
    with (
        Subscriber(MODEL_V2, CAR_STATE) as inputs,
        subprocess.Popen([sys.executable, "-m", "flowpilot", "replay", tmp_path / "r", *options]) as process,
    ):
        try:
            wait_until(lambda: inputs.poll(0.1) and inputs[MODEL_V2].valid and inputs[CAR_STATE].valid)
        finally:
            process.send_signal(signal.SIGTERM)

    model = inputs[MODEL_V2].message
    assert process.returncode == 0
    assert re.search(rf"http://127.0.0.1:{free_port}/[0-9a-f]{{32}}/", capfd.readouterr().out)  # behind its token
    assert FIRST_ID <= model.frameId < FIRST_ID + 20 and model.rpyCalib == RPY
    assert inputs[CAR_STATE].message.vEgo in map(seen_speed, range(20))


def test_the_summary_names_each_reason_with_its_remedy_and_counts_the_moments(cli, tmp_path):
    write_segment(f"{tmp_path}/r--0/", range(40), "qcamera.ts", speed=lambda number: 30 - number / 4)
    result = cli("replay", tmp_path / "r", "--backend", "cpu", "--report", tmp_path / "report")
    assert result.returncode == 0, result.stderr
    assert "Lens logged: --fov 40.0" in result.stdout and f"Not valid: 36 ({SPEED_MISMATCH})" in result.stdout
    assert "Moments: not valid 1, hard braking 1" in result.stdout and "(deceleration 5.0 m/s²)" in result.stdout
    assert "hard braking" in (tmp_path / "report/index.html").read_text()
