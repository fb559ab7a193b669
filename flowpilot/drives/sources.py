"""From the paths that a user gives to the drives that they stand for."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from camerad import CameradConfig
from flowpilot.drives.comma import CommaDrive
from flowpilot.drives.drive import Drive, VideoDrive
from flowpilot.drives.layout import (
    COMMA_VIDEOS,
    DRIVER_VIDEO,
    RECORDED_VIDEOS,
    Route,
    absolute,
    files_under,
    find_routes,
)
from flowpilot.drives.recorded import RecordedDrive
from flowpilot.errors import FlowpilotError

VIDEO_SUFFIXES = {
    ".3gp",
    ".avi",
    ".h264",
    ".h265",
    ".hevc",
    ".m2ts",
    ".m4v",
    ".mkv",
    ".mov",
    ".mp4",
    ".mts",
    ".ts",
    ".webm",
}
OVERLAY_SUFFIX = ".overlay.mp4"  # replay's own output is no drive


@dataclass(frozen=True)
class DriveSource:
    """A drive that has been found but not opened, and so can be sent to another process."""

    path: Path
    route: Route | None = None
    video: str | None = None  # the file to use from a comma route

    @property
    def name(self) -> str:
        return self.path.name if self.route else self.path.stem

    @property
    def files(self) -> list[Path]:
        return self.route.files if self.route else [self.path]

    def open(self, camera: CameradConfig) -> Drive:
        if self.route is None and self.path.is_dir():
            raise FlowpilotError(f"{self.path} holds no video, comma route or recording")
        if self.route is None:
            return VideoDrive(self.path, camera)
        if self.route.is_recording:
            return RecordedDrive(self.route, camera)
        return CommaDrive(self.route, camera, self.video)


def find_drives(paths: Iterable[Path], video: str | None = None) -> list[DriveSource]:
    """Each path is a video file, a segment or one of its files, a route, or a folder of any of those."""
    drives: dict[Path, DriveSource] = {}
    for path in paths:
        for drive in _drives_at(absolute(path), video):
            known = drives.get(drive.path, drive)
            if known.route and drive.route:  # segments named one by one, as by ROUTE--*, are still one drive
                segments = dict(sorted((known.route.segments | drive.route.segments).items()))
                known = replace(known, route=Route(drive.path, segments))
            drives[drive.path] = known
    return list(drives.values())


def _drives_at(path: Path, video: str | None) -> list[DriveSource]:
    # With no log, a lone video is just a video.
    routes = [route for route in find_routes(path) if route.has_log or route.comma_videos > 1]
    if path.name.endswith((DRIVER_VIDEO, RECORDED_VIDEOS["wideRoadCameraState"])):
        routes = []  # asked for by name, but never its route's road camera
    if path.is_file():
        video = video or next((name for name in COMMA_VIDEOS if path.name.endswith(name)), None)
    drives = [DriveSource(route.path, route, video) for route in routes]
    if path.is_dir():
        videos = [file for file in files_under(path) if file.suffix.lower() in VIDEO_SUFFIXES]
        routed = {file for route in routes for file in route.files}
        drives += [DriveSource(file) for file in videos if not (file in routed or file.name.endswith(OVERLAY_SUFFIX))]
    return drives or [DriveSource(path)]  # opening it will say what is wrong with it
