import json
import math
import random

import jsonschema
import numpy as np
import pytest
from mcap.reader import make_reader

from flowpilot.errors import FlowpilotError
from flowpilot.recording import log_writer
from flowpilot.recording.log_writer import JsonLinesWriter, McapWriter
from flowpilot.recording.reader import read_service
from messaging import CONTROLS_STATE, MODEL_V2, SERVICES, XYZT, ControlsState, ModelV2


def write_log(path, messages):
    with path.open("wb") as file:
        writer = McapWriter(file) if path.suffix == ".mcap" else JsonLinesWriter(file)
        for service, message in messages:
            writer.write(service, message)
            if path.suffix == ".mcap":
                writer.flush()
        writer.finish()
    return path


def test_the_mcap_library_reads_every_service_and_its_schema_fits(tmp_path):
    path = write_log(tmp_path / "a.mcap", [(service, service.type(logMonoTime=7)) for service in SERVICES.values()])
    with path.open("rb") as file:
        records = list(make_reader(file, validate_crcs=True).iter_messages())

    assert {channel.topic for _, channel, _ in records} == SERVICES.keys()
    for schema, channel, message in records:
        assert (schema.encoding, channel.message_encoding, message.log_time) == ("jsonschema", "json", 7)
        assert b"$ref" not in schema.data and b"anyOf" not in schema.data
        jsonschema.validate(json.loads(message.data), json.loads(schema.data))


@pytest.mark.parametrize("name", ["a.jsonl", "a.mcap"])
def test_fields_come_back_as_arrays(tmp_path, name):
    path = write_log(
        tmp_path / name,
        [
            (MODEL_V2, ModelV2(frameId=3, invalidReason="läte")),
            (CONTROLS_STATE, ControlsState()),
            (CONTROLS_STATE, ControlsState(alerts=["a", "b"])),
            (MODEL_V2, ModelV2(frameId=4, valid=True, laneLines=[XYZT(y=[1.5, math.nan, 2.5])], latency=math.inf)),
        ],
    )
    model = read_service(path, "modelV2")

    assert model["frameId"].tolist() == [3, 4] and model["valid"].tolist() == [False, True]
    assert model["invalidReason"].tolist() == ["läte", ""]
    np.testing.assert_array_equal(model["laneLines[0].y"], [[np.nan] * 3, [1.5, np.nan, 2.5]])
    np.testing.assert_array_equal(model["latency"], [0, np.nan])
    assert read_service(path, "controlsState")["alerts"].tolist() == [["", ""], ["a", "b"]]
    assert read_service(path, "modelV2", ["frameId"]).keys() == {"frameId"}
    assert read_service(path, "carState") == {}

    picked = read_service(path, "modelV2", ["laneLines[0].y", "laneLines[3].y"])
    np.testing.assert_equal(picked, {"laneLines[0].y": model["laneLines[0].y"]})
    with pytest.raises(FlowpilotError, match="modelV2 has no field 'lanelines'"):
        read_service(path, "modelV2", ["lanelines"])


@pytest.mark.parametrize("name", ["a.jsonl", "a.mcap"])
def test_a_file_cut_anywhere_gives_what_came_before(tmp_path, name):
    path = write_log(tmp_path / name, [(MODEL_V2, ModelV2(frameId=number)) for number in range(20)])
    whole = path.read_bytes()
    counts = []
    for length in sorted(random.Random(2).sample(range(len(whole) // 10, len(whole)), 40)):
        path.write_bytes(whole[:length] + bytes(length % 2 * 4096))  # a power cut can leave zeros
        ids = list(read_service(path, "modelV2", ["frameId"]).get("frameId", []))
        assert ids == list(range(len(ids)))
        counts.append(len(ids))
    assert counts[0] < 5 and counts[-1] > 17


def test_other_files_and_later_formats_are_refused(tmp_path, monkeypatch):
    for name in ("a.mcap", "a.jsonl"):
        (tmp_path / name).write_text("time,speed\n")
        with pytest.raises(FlowpilotError, match="is not"):
            read_service(tmp_path / name, "modelV2")
    monkeypatch.setattr(log_writer, "FORMAT_VERSION", 2)
    with pytest.raises(FlowpilotError, match="needs a newer flowpilot"):
        read_service(write_log(tmp_path / "later.mcap", []), "modelV2")
