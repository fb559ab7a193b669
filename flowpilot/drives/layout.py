"""Finding the segments of comma routes and of recordings, which are laid out alike."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

RECORDED_LOG = "log.mcap"
RECORDED_VIDEOS = {"roadCameraState": "road.ts", "wideRoadCameraState": "wide.ts"}

# Each in order of preference.
COMMA_LOGS = ("rlog", "rlog.zst", "rlog.bz2", "raw_log.bz2", "qlog", "qlog.zst", "qlog.bz2")
COMMA_VIDEOS = ("fcamera.hevc", "video.hevc", "qcamera.ts", "ecamera.hevc")
DRIVER_VIDEO = "dcamera.hevc"

_NAMES = (RECORDED_LOG, *RECORDED_VIDEOS.values(), *COMMA_LOGS, *COMMA_VIDEOS, DRIVER_VIDEO)
_FILES = "|".join(map(re.escape, _NAMES))
# ROUTE--N/FILE on the device and in recordings; downloads also use ROUTE--N--FILE and ROUTE/N/FILE.
_NUMBERED = re.compile(rf"(?P<route>.+)(?:--|/)(?P<number>\d+)(?:--|/)(?P<file>{_FILES})")
_RENAMED = re.compile(rf"(?P<route>.+)(?P<number>)/(?P<file>{_FILES})")

Segment = dict[str, Path]  # by the file's standard name


@dataclass(frozen=True)
class Route:
    path: Path  # its segments' common prefix, which need not exist
    segments: dict[int, Segment]  # by number, in order

    @property
    def files(self) -> list[Path]:
        return [file for segment in self.segments.values() for file in segment.values()]

    @property
    def is_recording(self) -> bool:
        return any(RECORDED_LOG in segment for segment in self.segments.values())

    @property
    def has_log(self) -> bool:
        return any(segment.keys() & {RECORDED_LOG, *COMMA_LOGS} for segment in self.segments.values())

    @property
    def comma_videos(self) -> int:
        return sum(name in COMMA_VIDEOS for segment in self.segments.values() for name in segment)


def find_routes(path: Path) -> list[Route]:
    """The routes under a folder, or the one that `path` names without `--N`, or the one segment holding a file."""
    path = absolute(path)
    if path.is_dir():
        files = list(files_under(path))
    elif path.is_file():
        route, number, _ = _place(path)
        files = [file for file in path.parent.iterdir() if _place(file)[:2] == (route, number)] if route else []
    else:
        entries = [entry for entry in path.parent.glob("*--*") if entry.name.startswith(f"{path.name}--")]
        files = [file for entry in entries for file in (files_under(entry) if entry.is_dir() else [entry])]
    found: dict[str, dict[int, Segment]] = defaultdict(lambda: defaultdict(dict))
    for file in files:
        route, number, name = _place(file)
        if route:
            found[route][number][name] = file
    return [Route(Path(route), dict(sorted(segments.items()))) for route, segments in sorted(found.items())]


def absolute(path: Path) -> Path:
    return Path(os.path.abspath(path.expanduser()))  # noqa: PTH100 (resolving a link would lose the name it has here)


def files_under(folder: Path) -> Iterator[Path]:
    """Every file in the tree, in order, but for hidden ones such as macOS leaves on memory cards."""
    for entry in sorted(folder.glob("[!.]*")):
        if entry.is_dir():
            yield from files_under(entry)
        else:
            yield entry


def _place(file: Path) -> tuple[str, int, str]:
    """A file's route, segment number and standard name. The route is empty if it has none."""
    match = _NUMBERED.fullmatch(str(file)) or _RENAMED.fullmatch(str(file))
    return (match["route"], int(match["number"] or 0), match["file"]) if match else ("", 0, "")
