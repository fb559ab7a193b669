"""`flowpilot echo`: a service's messages as JSON lines."""

import logging
import sys
from pathlib import Path
from typing import Annotated

import msgspec
import typer

logger = logging.getLogger(__name__)

PATIENCE_SECONDS = 1.0


def echo(
    service: Annotated[str, typer.Argument(help="modelV2, controlsState, roadCameraState, ...")],
    count: Annotated[int | None, typer.Option(min=1, metavar="N", help="Stop after N messages.")] = None,
    address: Annotated[
        str | None, typer.Option("--from", metavar="ADDRESS", help="A machine that serves at tcp://HOST:PORT.")
    ] = None,
    keys: Annotated[Path | None, typer.Option(metavar="FOLDER", help="Its keys, if not in the usual folder.")] = None,
) -> None:
    """Print a running pipeline's messages, one JSON object a line."""
    from messaging import Remote, Subscriber, runtime_dir

    printed, waiting = 0, False
    with Subscriber(service, conflate=False, remote=Remote(address, keys) if address else None) as subscriber:
        while printed != count:
            news = subscriber.poll(PATIENCE_SECONDS)
            if not news and not waiting:
                logger.warning("waiting for %s from %s; is `flowpilot run` running?", service, address or runtime_dir())
            waiting = not news
            for _, message in news[: count and count - printed]:
                fields = msgspec.structs.asdict(message)
                fields.pop("image", None)
                sys.stdout.buffer.write(msgspec.json.encode({"service": service, **fields}) + b"\n")
                printed += 1
            sys.stdout.buffer.flush()
