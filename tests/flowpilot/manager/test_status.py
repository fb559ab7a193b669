"""The status line, the summary, and the machine's heat."""

import pytest

from flowpilot.controlsd.alerts import NO_PREDICTIONS_ALERT, NOT_VALID_ALERT, UNLISTED_MODEL_ALERT
from flowpilot.manager.console import Console
from flowpilot.manager.status import Status
from flowpilot.manager.thermal import Thermal, read_thermal
from messaging import CONTROLS_STATE, MODEL_V2, ControlsState, ManagerState, ModelV2, ProcessState, Publisher
from modeld.reasons import LATE, SPEED_MISMATCH, UNKNOWN_LENS, explain

MODELD_ALONE = ManagerState(processes=[ProcessState("modeld", running=True)])


def test_each_reason_reaches_the_status_line_and_the_summary_with_its_remedy(wait_until):
    reasons = [LATE, UNKNOWN_LENS, SPEED_MISMATCH, "a reason of camerad's"]
    with Status() as status, Publisher(MODEL_V2) as publisher:
        for reason in reasons:

            def shows(reason=reason):
                publisher.send(ModelV2(invalidReason=reason))
                status.update()
                return status.describe(MODELD_ALONE, "")[0] == explain(reason)

            wait_until(shows)
        total, *lines = status.summary().splitlines()
    counts, texts = zip(*(line.split(" not valid: ") for line in lines), strict=True)
    assert total == f"{sum(map(int, counts))} predictions, 0 of them valid"
    assert set(texts) == set(map(explain, reasons))


@pytest.mark.parametrize(
    ("reason", "alerts", "line"),
    [
        ("", [f"{NOT_VALID_ALERT}: late"], f"not valid | {NOT_VALID_ALERT}: late"),
        ("", [NO_PREDICTIONS_ALERT], f"not valid | {NO_PREDICTIONS_ALERT}"),
        (LATE, [], f"not valid | {explain(LATE)}"),
        ("", [UNLISTED_MODEL_ALERT], f"valid | {UNLISTED_MODEL_ALERT}"),
        ("", [], "valid | engageable"),
    ],
)
def test_the_line_agrees_with_itself_while_controlsd_is_behind_modeld(reason, alerts, line, wait_until):
    with Status() as status, Publisher(MODEL_V2) as model, Publisher(CONTROLS_STATE) as controls:

        def heard_both():
            model.send(ModelV2(valid=not reason, invalidReason=reason))
            controls.send(ControlsState(alerts=alerts))
            status.update()
            return status._inputs[MODEL_V2].alive and status._inputs[CONTROLS_STATE].alive

        wait_until(heard_both)
        condition, figures = status.describe(MODELD_ALONE, "")
    assert f"{figures} | {condition}".endswith(f" ms, {line}")


def test_a_slow_start_shows_its_progress_and_heat_is_named():
    hot = ManagerState(processes=MODELD_ALONE.processes, throttled=True)
    with Status() as status:
        assert status.describe(hot, "compiling for cuda")[0] == "compiling for cuda; slowed down by heat"


def test_a_narrow_terminal_gets_a_long_remedy_whole_and_once(monkeypatch, capsys):
    monkeypatch.setenv("COLUMNS", "60")
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    with Console() as console:
        for condition in (SPEED_MISMATCH, "engageable", SPEED_MISMATCH):
            console.show_status(condition, "20 Hz")
    assert capsys.readouterr().out.count(SPEED_MISMATCH) == 1


@pytest.mark.parametrize(
    ("zones", "coolers", "thermal"),
    [
        ({}, {}, Thermal(None, None)),
        (  # a Jetson with its fan on, its GPU asleep and one sensor off
            {"cpu-thermal": "61500", "gpu-thermal": "", "soc0-thermal": "-256000"},
            {"pwm-fan": "3", "cpufreq-cpu0": "0"},
            Thermal(61.5, False),
        ),
        (  # a hot phone
            {"cpu-1-0-usr": "83000", "battery": "90000", "cpu-trip": "115000"},
            {"thermal-cpufreq-4": "2", "panel0-backlight": "0"},
            Thermal(83.0, True),
        ),
    ],
)
def test_heat_is_that_of_the_processors(tmp_path, zones, coolers, thermal):
    for prefix, name, devices in ("thermal_zone", "temp", zones), ("cooling_device", "cur_state", coolers):
        for index, (kind, value) in enumerate(devices.items()):
            folder = tmp_path / f"{prefix}{index}"
            folder.mkdir()
            (folder / "type").write_text(f"{kind}\n")
            (folder / name).write_text(f"{value}\n")
    assert read_thermal(tmp_path) == thermal
