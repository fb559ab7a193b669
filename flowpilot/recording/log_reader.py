"""Reading messages back from JSON lines or MCAP, up to where a cut file ends."""

import struct
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import msgspec

from flowpilot.errors import FlowpilotError
from flowpilot.recording.log_writer import FORMAT_VERSION, METADATA_NAME
from flowpilot.warn import warn_once

MCAP_MAGIC = b"\x89MCAP0\r\n"


class _Line(msgspec.Struct):
    service: str


def read_log(path: Path, services: Collection[str]) -> Iterator[tuple[str, bytes]]:
    """Each message of those services as (service, JSON), in the order written."""
    messages = _read_mcap(path) if path.suffix.lower() == ".mcap" else _read_json_lines(path)
    return (message for message in messages if message[0] in services)


def _read_json_lines(path: Path) -> Iterator[tuple[str, bytes]]:
    decoder = msgspec.json.Decoder(_Line)
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        for number, line in enumerate(file, 1):
            if line.isspace():
                continue
            try:
                yield decoder.decode(line).service, line.encode()
            except msgspec.DecodeError as error:
                if number == 1 or line.endswith("\n"):
                    raise FlowpilotError(f"{path}, line {number}, is not a flowpilot message: {error}") from None
                warn_once(f"{path} is cut short; using what comes before the cut")


def _read_mcap(path: Path) -> Iterator[tuple[str, bytes]]:
    from mcap import records
    from mcap.exceptions import McapError
    from mcap.stream_reader import StreamReader
    from zstandard import ZstdError

    topics: dict[int, str] = {}
    with path.open("rb") as file:
        # A power cut may leave a file empty or full of zeros.
        if not MCAP_MAGIC.startswith(file.read(len(MCAP_MAGIC)).rstrip(b"\0")):
            raise FlowpilotError(f"{path} is not an MCAP file")
        file.seek(0)
        try:
            for record in StreamReader(file, validate_crcs=True).records:
                if isinstance(record, records.Message):
                    yield topics[record.channel_id], record.data
                elif isinstance(record, records.Channel):
                    topics[record.id] = record.topic
                elif isinstance(record, records.Metadata) and record.name == METADATA_NAME:
                    _check_version(path, record.metadata)
        except (McapError, ZstdError, ValueError, struct.error):
            warn_once(f"{path} is cut short; using what comes before the cut")


def _check_version(path: Path, metadata: dict[str, Any]) -> None:
    if int(metadata["formatVersion"]) > FORMAT_VERSION:
        raise FlowpilotError(f"{path} has format version {metadata['formatVersion']}; it needs a newer flowpilot")
