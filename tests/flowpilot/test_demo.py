"""`flowpilot demo`, as a newcomer runs it."""

import os
import subprocess
import sys

import numpy as np
import platformdirs
import pytest

from messaging import FRAME_RATE, MODEL_V2, Subscriber
from tools.simulator.drives import LEVEL
from tools.simulator.scenarios import frame_times
from tools.simulator.truth import Truth
from tools.starter.demo_clip import SECONDS, demo_drive


def test_demo_finds_the_lanes_without_opencl_whatever_the_settings(free_port, tmp_path, wait_until):
    settings = platformdirs.user_config_path("flowpilot", ensure_exists=True) / "settings.toml"
    settings.write_text(f'[camera]\nsource = "0"\nfov = 120\n[record]\ndirectory = "{tmp_path}/recordings"\n')
    command = [sys.executable, "-m", "flowpilot", "demo", "--viewer-port", str(free_port)]
    no_driver = os.environ | {"OCL_ICD_VENDORS": str(tmp_path)}
    models = []
    with Subscriber(MODEL_V2) as subscriber, subprocess.Popen(command, stdout=subprocess.PIPE, env=no_driver) as demo:
        try:
            wait_until(lambda: models.extend(m for _, m in subscriber.poll(0.1) if m.valid) or len(models) > FRAME_RATE)
        finally:
            demo.terminate()
        assert f":{free_port}" in demo.stdout.read().decode()
    assert demo.returncode == 0
    assert not (tmp_path / "recordings").exists()

    lines = Truth(demo_drive(), frame_times(SECONDS), LEVEL).lines(np.zeros(1))[0, :, 1:3, 0, 0]
    errors = [[line.y[0] for line in m.laneLines[1:3]] - lines[m.frameId % len(lines)] for m in models]
    assert np.abs(errors).mean() == pytest.approx(0, abs=0.2)


def test_demo_stops_by_itself(cli, free_port):
    result = cli("demo", "--seconds", 0.5, "--viewer-port", free_port)
    assert result.returncode == 0
    assert "not supercombo" in result.stdout + result.stderr
