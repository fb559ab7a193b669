"""Settings: one TOML file, with command-line flags on top."""

from pathlib import Path
from types import NoneType
from typing import Annotated, Any, Literal, get_args, get_type_hints

import msgspec
import platformdirs

from camerad.config import CameradConfig
from flowpilot.errors import FlowpilotError
from flowpilot.recording.config import RecordConfig
from flowpilot.viewer.config import ViewerConfig
from messaging import ServeConfig
from modeld.config import ModelOptions

Angle = Annotated[float, msgspec.Meta(gt=-0.785, lt=0.785)]
LENS_KEYS = {"preset", "focal", "fov"}  # three ways to say one thing


class Section(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A table of the settings file."""


class CalibrationSettings(Section, frozen=True):
    rpy: tuple[Angle, Angle, Angle] | None = None  # fixed mount angles; None learns them while driving


class ControlsSettings(Section, frozen=True):
    allow_unlisted_model: bool = False  # engageable with a model that is not in the catalogue


class OpenCLSettings(Section, frozen=True):
    library: str | None = None  # a driver that the system's loader does not find


class Settings(Section, frozen=True):
    version: Literal[1] = 1
    camera: CameradConfig = CameradConfig()
    model: ModelOptions = ModelOptions()
    opencl: OpenCLSettings = OpenCLSettings()
    calibration: CalibrationSettings = CalibrationSettings()
    controls: ControlsSettings = ControlsSettings()
    record: RecordConfig = RecordConfig()
    viewer: ViewerConfig = ViewerConfig()
    serve: ServeConfig = ServeConfig()


def default_path() -> Path:
    return platformdirs.user_config_path("flowpilot") / "settings.toml"


def load_settings(path: Path | None = None, **flags: dict[str, Any]) -> Settings:
    """Read the settings file and lay `flags` over it, table by table. A flag that is None was not given."""
    tables = _read(path or default_path()) if path or default_path().exists() else {}
    return _validate(_overlay(tables, flags), "options")


def _overlay(table: dict[str, Any], flags: dict[str, Any]) -> dict[str, Any]:
    given = {key: value for key, value in flags.items() if value is not None}
    replaced = LENS_KEYS if LENS_KEYS & given.keys() else set()
    merged = {key: value for key, value in table.items() if key not in replaced}
    for key, value in given.items():
        merged[key] = _overlay(table.get(key, {}), value) if isinstance(value, dict) else value
    return merged


def _read(path: Path) -> dict[str, Any]:
    try:
        tables: dict[str, Any] = msgspec.toml.decode(path.read_text(encoding="utf-8-sig"))
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise FlowpilotError(f"{path} is not UTF-8 TOML: {error}") from None
    if isinstance(camera := tables.get("camera"), dict):  # people write a camera's index as a number
        camera |= {key: str(camera[key]) for key in ("source", "wide_source") if type(camera.get(key)) is int}
    _validate(tables, str(path))
    return tables


def _validate(tables: dict[str, Any], origin: str) -> Settings:
    try:
        return msgspec.convert(tables, Settings)
    except msgspec.ValidationError as error:
        reason = str(error).replace("$.", "")
        if reason.startswith("Invalid enum value"):
            reason += f"; use one of {', '.join(_choices(reason.split('`')[-2]))}"
        raise FlowpilotError(f"{origin}: {reason}") from None


def _choices(key: str) -> list[str]:
    kind: Any = Settings
    for name in key.split("."):
        kind = get_type_hints(kind)[name]
    return [
        str(choice) for option in get_args(kind) if option is not NoneType for choice in get_args(option) or [option]
    ]
