"""`flowpilot replay`: a video, a comma route or a recording through the model."""

import os
import signal
import sys
from enum import Enum
from pathlib import Path
from typing import Annotated

import typer
from msgspec.structs import replace

from flowpilot.commands import options
from flowpilot.errors import FlowpilotError
from flowpilot.settings import Settings, load_settings

LONGEST_SECONDS = 1e6


class Video(str, Enum):
    fcamera = "fcamera"
    ecamera = "ecamera"
    qcamera = "qcamera"


class Format(str, Enum):
    jsonl = "jsonl"
    mcap = "mcap"
    csv = "csv"
    parquet = "parquet"
    rlog = "rlog"


Drives = Annotated[
    list[Path],
    typer.Argument(
        metavar="DRIVE...", help="A video, a folder of images, a comma route, a recording, or a folder of those."
    ),
]
Out = Annotated[
    list[Path] | None,
    typer.Option(
        metavar="FILE",
        help="A table (.csv, .parquet) or the messages (.jsonl, .mcap, .zst, - for stdout); may be repeated.",
    ),
]
Report = Annotated[Path | None, typer.Option(metavar="DIR", help="Write a page to inspect the drive, DIR/index.html.")]
Join = Annotated[bool, typer.Option("--join", help="Take the videos as the consecutive clips of one drive.")]
Speed = Annotated[Path | None, typer.Option(metavar="FILE", help="A CSV of time and the car's speed, with its unit.")]
Overlay = Annotated[Path | None, typer.Option(metavar="FILE", help="Write an .mp4 with the predictions drawn on.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace files that flowpilot did not write.")]
Start = Annotated[float, typer.Option(metavar="SECONDS", help="Begin this far into the drive.", show_default=False)]
Duration = Annotated[float | None, typer.Option(metavar="SECONDS", help="Replay only this much.")]
RouteVideo = Annotated[Video | None, typer.Option(help="Which video of a comma route to use; by default the best.")]
Realtime = Annotated[bool, typer.Option("--realtime", help="Feed the drive to the real daemons and sockets, at 20 Hz.")]
Loop = Annotated[bool, typer.Option("--loop", help="With --realtime: repeat the drive for ever.")]
OutDir = Annotated[Path | None, typer.Option(metavar="DIR", help="Replay many drives in parallel, into this folder.")]
OutFormat = Annotated[
    list[Format] | None,
    typer.Option("--format", help="With --out-dir: the file type, jsonl by default; may be repeated."),
]
Reports = Annotated[bool, typer.Option("--reports", help="With --out-dir: write a report of each drive, and an index.")]
Overlays = Annotated[bool, typer.Option("--overlays", help="With --out-dir: write an overlay video of each drive too.")]
Jobs = Annotated[int | None, typer.Option(metavar="N", min=1, help="With --out-dir: how many drives at a time.")]
Cluster = Annotated[str | None, typer.Option(metavar="ADDRESS", help="With --out-dir: run on this Dask scheduler.")]


def replay(
    drives: Drives,
    out: Out = None,
    overlay: Overlay = None,
    report: Report = None,
    overwrite: Overwrite = False,
    join: Join = False,
    speed: Speed = None,
    start: Start = 0.0,
    duration: Duration = None,
    focal: options.Focal = None,
    fov: options.Fov = None,
    preset: options.Preset = None,
    rpy: options.Rpy = None,
    fps: options.Fps = None,
    track: options.Track = None,
    rotation: options.Rotation = None,
    pixel_aspect: options.PixelAspect = None,
    video: RouteVideo = None,
    model: options.Model = None,
    backend: options.Backend = None,
    precision: options.Precision = None,
    realtime: Realtime = False,
    loop: Loop = False,
    viewer: options.Viewer = None,
    viewer_port: options.ViewerPort = None,
    viewer_host: options.ViewerHost = None,
    out_dir: OutDir = None,
    out_format: OutFormat = None,
    overlays: Overlays = False,
    reports: Reports = False,
    jobs: Jobs = None,
    cluster: Cluster = None,
    config: options.Config = None,
) -> None:
    """Run every 20 Hz frame of a drive through the model, as fast as possible."""
    _check_mode(
        {"--out, --overlay or --report": out or overlay or report, "--out-dir": out_dir, "--realtime": realtime}
    )
    _check_needs(
        "--realtime",
        realtime,
        {"--loop": loop, "--viewer": viewer, "--viewer-port": viewer_port, "--viewer-host": viewer_host},
    )
    _check_needs(
        "--out-dir",
        out_dir,
        {"--format": out_format, "--overlays": overlays, "--reports": reports, "--jobs": jobs, "--cluster": cluster},
    )
    if not (0 <= start < LONGEST_SECONDS and (duration is None or 0 < duration < LONGEST_SECONDS)):
        raise FlowpilotError(
            f"--start and --duration take seconds, from 0 to {LONGEST_SECONDS:.0f}; a duration is not 0"
        )
    flags: dict[str, dict[str, object]] = {
        "camera": {
            "focal": focal,
            "fov": fov,
            "preset": preset,
            "fps": fps,
            "track": track,
            "rotation": rotation,
            "pixel_aspect": pixel_aspect,
        },
        "calibration": {"rpy": options.parse_rpy(rpy)},
        "model": {"model": _absolute_if_file(model), "backend": backend, "precision": precision},
        "viewer": {"enabled": viewer, "port": viewer_port, "host": viewer_host},
    }
    settings = load_settings(config, **flags)
    if config is None:
        settings = _without_saved_camera(settings, flags)

    from flowpilot.drives.sources import find_drives
    from flowpilot.replay import console
    from flowpilot.replay.job import Job
    from flowpilot.replay.plan import Batch
    from flowpilot.replay.sinks import Outputs

    signal.signal(signal.SIGTERM, lambda signum, _: sys.exit(128 + signum))  # so that unfinished files are removed
    sources = find_drives(drives, video and f"{video.value}.{'ts' if video is Video.qcamera else 'hevc'}", join=join)
    many = len(sources) > 1
    if many and speed:
        raise FlowpilotError(f"--speed is for one drive, but that is {len(sources)}; --join makes clips one")
    outputs = Outputs(tuple(out or ()), overlay, report, overwrite)
    work = [Job(source, settings, start, duration, outputs, speed and speed.absolute(), many) for source in sources]
    if out_dir:
        batch = Batch(out_dir.expanduser().absolute(), _suffixes(out_format), overlays, reports, overwrite)
        console.replay_many(work, batch, jobs, cluster)
    elif many:
        raise FlowpilotError(
            f"that is {len(work)} drives; give --out-dir DIR or --join, or name one, like {sources[-1].path}"
        )
    elif realtime:
        console.replay_live(work[0], drives, loop)
    else:
        console.replay_one(work[0])


def _suffixes(formats: list[Format] | None) -> tuple[str, ...]:
    chosen = dict.fromkeys(formats or [Format.jsonl])
    return tuple(".rlog.zst" if each is Format.rlog else f".{each.value}" for each in chosen)


def _check_mode(modes: dict[str, object]) -> None:
    chosen = [flag for flag, value in modes.items() if value]
    if len(chosen) > 1:
        raise FlowpilotError(f"{chosen[1]} cannot be combined with {chosen[0]}")


def _check_needs(needed: str, given: object, flags: dict[str, object]) -> None:
    for flag, value in flags.items():
        if value and not given:
            raise FlowpilotError(f"{flag} needs {needed}")


def _absolute_if_file(model: str | None) -> str | None:
    """A cluster's workers have working folders of their own."""
    return str(Path(model).absolute()) if model and Path(model).exists() else model


def _without_saved_camera(settings: Settings, flags: dict[str, dict[str, object]]) -> Settings:
    """The user's settings describe the camera in their car, which need not be the one that filmed this drive."""
    plain = load_settings(Path(os.devnull), **flags)
    return replace(settings, camera=plain.camera, calibration=plain.calibration, record=plain.record)
