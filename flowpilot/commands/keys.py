"""`flowpilot keys`: CurveZMQ keys, for services that leave this machine."""

from pathlib import Path
from typing import Annotated

import typer


def keys(
    folder: Annotated[Path | None, typer.Argument(help="Where to put them, if not beside the user's settings.")] = None,
) -> None:
    """Make the keys that serving beyond loopback needs."""
    from messaging.remote import create_keys, keys_folder

    target = keys_folder(folder)
    create_keys(target)
    print(f"Keys are in {target}. Copy them to the same folder on the other machine:")
    print("  the machine that serves needs server.key_secret and client.key")
    print("  the machine that reads needs client.key_secret and server.key")
