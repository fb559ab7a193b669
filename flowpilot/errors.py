"""Errors meant for users: one line, no traceback."""

import sys

_BASE_ERRORS = {
    "camerad": "CameraError",
    "flowpilot": "FlowpilotError",
    "kernels": "EngineError",
    "messaging": "MessagingError",
    "modeld": "ModelError",
}


class FlowpilotError(Exception):
    """Something that the user can put right. The message is one line."""


def user_errors() -> tuple[type[Exception], ...]:
    """The exception types to report in one line. A package that was never imported has raised nothing."""
    found = (getattr(sys.modules.get(package), name, None) for package, name in _BASE_ERRORS.items())
    return (OSError, *(error for error in found if error is not None))


def one_line(error: BaseException) -> str:
    if isinstance(error, OSError) and error.filename and error.strerror:
        return f"{error.filename}: {error.strerror}"
    return " ".join(str(error).split())
