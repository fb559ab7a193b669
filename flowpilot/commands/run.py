"""`flowpilot run`: the live pipeline."""

from typing import Annotated

import msgspec
import typer

from camerad.config import CameradConfig
from camerad.sources import is_live
from flowpilot.commands import options
from flowpilot.errors import FlowpilotError
from flowpilot.settings import Settings, load_settings
from modeld.config import STARTER

Alone = Annotated[str | None, typer.Argument(metavar="[DAEMON]", help="Run this daemon alone, with no manager.")]
Only = Annotated[list[str] | None, typer.Option(metavar="DAEMON", help="Manage only this daemon; may be repeated.")]
ExternalCamera = Annotated[
    bool, typer.Option("--external-camera", help="Start no camerad: a simulator publishes the frames.")
]
Car = Annotated[
    str | None, typer.Option(metavar="SOURCE", help="The car's speed: an ELM327's device or tcp://HOST:PORT, or gpsd.")
]
Record = Annotated[str | None, typer.Option(metavar="DIR", help="Record video and messages in this folder.")]
Quota = Annotated[float | None, typer.Option(metavar="GB", help="The most that the recordings may take up.")]
DropOldest = Annotated[bool | None, typer.Option("--drop-oldest", help="At the quota, delete the oldest, not stop.")]
Serve = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Serve over TCP, such as tcp://0.0.0.0:5600.")]
Cereal = Annotated[bool | None, typer.Option("--cereal/--no-cereal", help="Publish openpilot's events on loopback.")]


def run(
    daemon: Alone = None,
    source: options.Source = None,
    wide_source: options.WideSource = None,
    external_camera: ExternalCamera = False,
    loop: options.Loop = None,
    focal: options.Focal = None,
    fov: options.Fov = None,
    preset: options.Preset = None,
    wide_focal: options.WideFocal = None,
    wide_fov: options.WideFov = None,
    track: options.Track = None,
    rotation: options.Rotation = None,
    pixel_aspect: options.PixelAspect = None,
    size: options.Size = None,
    fps: options.Fps = None,
    rpy: options.Rpy = None,
    model: options.Model = None,
    backend: options.Backend = None,
    precision: options.Precision = None,
    car: Car = None,
    record: Record = None,
    quota: Quota = None,
    drop_oldest: DropOldest = None,
    serve: Serve = None,
    cereal: Cereal = None,
    viewer: options.Viewer = None,
    viewer_port: options.ViewerPort = None,
    viewer_host: options.ViewerHost = None,
    seconds: options.Seconds = None,
    only: Only = None,
    config: options.Config = None,
) -> None:
    """Run the pipeline on a camera or a video file, until Ctrl-C."""
    from flowpilot.manager.daemons import find_daemon, wanted_names
    from flowpilot.manager.launch import run_alone
    from flowpilot.manager.pipeline import run_pipeline

    settings = load_settings(
        config,
        camera={
            "source": source,
            "wide_source": wide_source,
            "loop": loop,
            "focal": focal,
            "fov": fov,
            "preset": preset,
            "wide": {"focal": wide_focal, "fov": wide_fov},
            "track": track,
            "rotation": rotation,
            "pixel_aspect": pixel_aspect,
            "size": size,
            "fps": fps,
        },
        calibration={"rpy": options.parse_rpy(rpy)},
        model={"model": model, "backend": backend, "precision": precision},
        car={"source": car},
        record={"directory": record, "quota_gb": quota, "drop_oldest": drop_oldest},
        serve={"address": serve},
        cereal={"enabled": cereal},
        viewer={"enabled": viewer, "port": viewer_port, "host": viewer_host},
    )
    names = [daemon] if daemon else only or wanted_names(settings)
    if external_camera:
        if source or wide_source or focal or fov or preset or "camerad" in [daemon, *(only or ())]:
            raise FlowpilotError("with --external-camera, your program gives the pictures and their lens")
        # The file's camera is another one, whose stored calibration must be neither used nor changed.
        settings = msgspec.structs.replace(settings, camera=CameradConfig())
        names = [name for name in names if name != "camerad"]
    if "camerad" in names and not settings.camera.source:
        raise FlowpilotError("no camera: give --source, or try `flowpilot demo`")
    if (quota or drop_oldest) and settings.record.directory is None:
        raise FlowpilotError("--quota and --drop-oldest need --record DIR")
    if "modeld" in names:
        refuse_unasked_starter(settings)
    if daemon:
        run_alone(find_daemon(daemon, settings), settings)
    run_pipeline(settings, seconds, names)


def refuse_unasked_starter(settings: Settings) -> None:
    """Nobody should take the starter model for supercombo on a real road."""
    if settings.model.model is not None or not (settings.camera.source and is_live(settings.camera.source)):
        return
    from modeld.models.catalog import default_model

    if default_model() == STARTER:
        raise FlowpilotError(
            "a live camera needs a model: fetch comma's with `flowpilot models pull`, or ask for `--model starter`"
        )
