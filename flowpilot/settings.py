"""Settings: one TOML file, with command-line flags on top."""

from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import platformdirs

from flowpilot.errors import FlowpilotError

Angle = Annotated[float, msgspec.Meta(gt=-0.785, lt=0.785)]


class Section(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A table of the settings file."""


class CalibrationSettings(Section, frozen=True):
    rpy: tuple[Angle, Angle, Angle] | None = None  # fixed mount angles; None learns them while driving


class Settings(Section, frozen=True):
    version: Literal[1] = 1
    calibration: CalibrationSettings = CalibrationSettings()


def default_path() -> Path:
    return platformdirs.user_config_path("flowpilot") / "settings.toml"


def load_settings(path: Path | None = None, **flags: dict[str, Any]) -> Settings:
    """Read the settings file and lay `flags` over it, table by table. A flag that is None was not given."""
    tables = _read(path or default_path()) if path or default_path().exists() else {}
    for table, values in flags.items():
        given = {key: value for key, value in values.items() if value is not None}
        tables[table] = tables.get(table, {}) | given
    return _validate(tables, "options")


def _read(path: Path) -> dict[str, Any]:
    try:
        tables: dict[str, Any] = msgspec.toml.decode(path.read_text(encoding="utf-8-sig"))
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise FlowpilotError(f"{path} is not UTF-8 TOML: {error}") from None
    _validate(tables, str(path))
    return tables


def _validate(tables: dict[str, Any], origin: str) -> Settings:
    try:
        return msgspec.convert(tables, Settings)
    except msgspec.ValidationError as error:
        raise FlowpilotError(f"{origin}: {str(error).replace('$.', '')}") from None
