import math

import cv2
import pytest

from flowpilot.compare.differences import compare_logs
from flowpilot.errors import FlowpilotError
from flowpilot.recording.log_writer import JsonLinesWriter
from messaging import MODEL_V2, XYZT, Lead, ModelV2


def write(path, ids=range(50), lane=0.0, plan=0.0, lead=40.0, speed=25.0, sure=0.9, seconds=0.004, valid=True):
    def curve(x=0.0, y=0.0):
        return XYZT([x] * 33, [y] * 33, [0.0] * 33)

    with path.open("wb") as file:
        for frame_id in ids:
            model = ModelV2(
                valid=valid,
                frameId=frame_id,
                model="starter",
                modelSha256="0123abcd" * 8,
                laneLines=[curve(y=y + lane + math.sin(frame_id)) for y in (-5, -2, 2, 5)],
                laneLineProbs=[sure] * 4,
                position=curve(y=plan),
                velocity=curve(x=speed),
                leadsV3=[Lead(prob=0.9, x=[lead])],
                modelExecutionTime=seconds,
            )
            JsonLinesWriter(file).write(MODEL_V2, model)
    return path


@pytest.mark.parametrize(
    ("change", "failed"),
    [
        ({"lane": 0.05, "plan": 0.1, "lead": 41.0, "speed": 25.2, "seconds": 0.04}, []),
        ({"lane": 0.15}, ["lanes"]),
        ({"lane": math.nan}, ["lanes"]),
        ({"plan": -0.3}, ["plan"]),
        ({"lead": 45.0}, ["leads"]),
        ({"speed": 24.0}, ["speed"]),
        ({"sure": 0.6}, ["probabilities"]),
        ({"ids": range(10, 50)}, ["frames"]),
        ({"valid": False}, ["frames"]),
    ],
)
def test_each_quantity_has_its_own_gate(tmp_path, change, failed):
    assert compare_logs(write(tmp_path / "a.jsonl"), write(tmp_path / "b.jsonl", **change), {}).failed == failed


def test_the_report_says_when_nothing_was_valid(cli, tmp_path):
    log = write(tmp_path / "a.jsonl", valid=False)
    assert "50 of 50 frames are in both, 0 of them valid in both" in cli("compare", log, log).stdout


def test_restarted_ids_match_in_order_and_unrelated_logs_are_refused(tmp_path):
    twice = write(tmp_path / "a.jsonl", [*range(5), *range(5)])
    assert compare_logs(twice, twice, {}).frames.common == 10
    late = write(tmp_path / "late.jsonl", [*range(2, 5), *range(5)])  # as when modeld starts after the camera
    assert compare_logs(twice, late, {}).frame_ids.tolist() == [2, 3, 4, 0, 1, 2, 3, 4]
    with pytest.raises(FlowpilotError, match="no frame ids in common"):
        compare_logs(twice, write(tmp_path / "b.jsonl", range(7, 9)), {})
    with pytest.raises(FlowpilotError, match="holds no modelV2"):
        compare_logs(twice, write(tmp_path / "empty.jsonl", []), {})


def test_the_command_gates_and_plots(cli, tmp_path):
    a, b = write(tmp_path / "[red]$a_$.jsonl"), write(tmp_path / "\udcdf.jsonl", lane=0.15, seconds=0.01)
    assert cli("compare", a, b, "--tolerance", "lanes=0.2").returncode == 0

    result = cli("compare", a, b, "--tolerance", "latency=2", "--plot", tmp_path / "plot.png")
    assert result.returncode == 1 and "past the tolerance: lanes, latency" in result.stderr
    assert f"{a.name} (starter 0123abcd on" in result.stdout and "0.150" in result.stdout
    assert cv2.imread(str(tmp_path / "plot.png")).std() > 10
