"""Replaying one drive from its files to its outputs."""

import itertools
import time
from collections import Counter
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from flowpilot.analysis import Table, find_moments, read_table
from flowpilot.analysis.table import NoPredictions, TableBuilder
from flowpilot.analysis.table_files import TABLE_WRITERS
from flowpilot.drives.drive import Drive, Tick
from flowpilot.drives.sources import DriveSource
from flowpilot.drives.speed_csv import DriveWithSpeed, SpeedLog
from flowpilot.errors import FlowpilotError
from flowpilot.outputs import as_text, open_output
from flowpilot.replay.first_pass import estimate_mount
from flowpilot.replay.lockstep import Lockstep, Step, uses_wide
from flowpilot.replay.setup import set_up
from flowpilot.replay.sinks import Outputs
from flowpilot.replay.summary import Summary, describe_lens, describe_mount
from flowpilot.replay.threads import read_ahead, write_behind
from flowpilot.settings import Settings
from messaging import FRAME_RATE
from modeld.config import ModelOptions
from modeld.predictor import Predictor

# Small frames go between threads in batches, since waking a thread for each would disturb the network's own threads.
BATCH_FRAMES, BATCH_BYTES = 16, 5_000_000


@dataclass(frozen=True)
class Job:
    source: DriveSource
    settings: Settings
    start: float = 0.0
    duration: float | None = None
    outputs: Outputs = field(default_factory=Outputs)
    speeds: Path | None = None  # a CSV that stands in for carState
    one_of_many: bool = False  # so the lens and mount in `settings` are only for a drive that has none

    @property
    def inputs(self) -> list[Path]:
        return [*self.source.files, *filter(None, (self.source.sidecar, self.speeds))]

    def no_frames(self) -> FlowpilotError:
        part = f" from {self.start:g} s on" if self.start else ""
        return FlowpilotError(f"{self.source.path} has no frames{part}")


class Replay:
    """A job whose drive is open and whose mount angles are settled. Iterate over it, or `run` it to its outputs."""

    def __init__(self, job: Job, load_model: Callable[[ModelOptions], Predictor] = Predictor) -> None:
        self.job = job
        # The files first, as a bad one is quicker to find than a model is to load.
        self.setup = set_up(job.source, job.settings, job.start, job.one_of_many)
        self.drive: Drive = DriveWithSpeed(self.setup.drive, SpeedLog(job.speeds)) if job.speeds else self.setup.drive
        self.predictor = load_model(job.settings.model)
        self.mount = self.setup.mount or estimate_mount(self.drive, self.predictor, job.start)

    @property
    def expected_frames(self) -> int | None:
        left = self.drive.duration and self.drive.duration - self.job.start
        seconds = min((limit for limit in (left, self.job.duration) if limit), default=None)
        return None if seconds is None else round(seconds * FRAME_RATE)

    def __iter__(self) -> Iterator[Step]:
        empty = True
        for steps in self._batches():
            empty = False
            yield from steps
        if empty:
            raise self.job.no_frames()

    def _batches(self) -> Generator[list[Step], None, None]:
        job = self.job
        _keep_freed_pictures()
        lockstep = Lockstep(self.predictor, self.mount, job.settings.controls, from_sensor=self.drive.from_sensor)
        ticks = self.drive.ticks(job.start, job.duration, wide=uses_wide(self.predictor))
        for batch in read_ahead(_in_batches(ticks)):
            yield [lockstep.step(tick) for tick in batch]

    def run(self, on_progress: Callable[[int], None] = lambda frames: None) -> Summary:
        outputs, builder, began = self.job.outputs, TableBuilder(), time.perf_counter()
        outputs.check(self.job.inputs)
        camera = None
        with ExitStack() as stack:
            table_files = {path: stack.enter_context(open_output(path)) for path in outputs.tables}
            sinks = [stack.enter_context(sink) for sink in outputs.sinks()]
            # Entered last, so that every write has succeeded before any file takes its place.
            writers = [stack.enter_context(write_behind(sink)) for sink in sinks]
            for steps in stack.enter_context(closing(self._batches())):
                camera = camera or steps[0].frame.state
                for write in writers:
                    write(steps)
                for step in steps:
                    for _, message in step.messages:
                        builder.add(message)
                on_progress(builder.rows)
            if camera is None:
                raise self.job.no_frames()
            table = builder.table()
            for path, file in table_files.items():
                TABLE_WRITERS[path.suffix.lower()](table, file)
        summary = Summary(
            model=self.predictor.model.name,
            backend=self.predictor.backend_name,
            camera=camera,
            lens_origin=self.setup.lens_origin,
            mount=self.mount,
            frames=builder.rows,
            seconds=time.perf_counter() - began,
            invalid_reasons=Counter(filter(None, table["invalid_reason"])),
            moments=find_moments(table),
        )
        if outputs.report:
            self._write_report(outputs.report, table, summary)
        return summary

    def _write_report(self, folder: Path, table: Table, summary: Summary) -> None:
        from flowpilot.report import write_report

        facts = {
            "Model": f"{summary.model} on {summary.backend}",
            "Lens": describe_lens(summary.lens_origin, summary.camera),
            "Mount angles": describe_mount(summary.mount),
        }
        name = as_text(Path(self.job.source.name))
        write_report(folder, name=name, table=table, moments=summary.moments, logged=self._logged_table(), facts=facts)

    def _logged_table(self) -> Table | None:
        """What openpilot itself predicted, if the drive is a route whose logs kept that."""
        route = self.job.source.route
        if route is None or route.is_recording or not route.has_log:
            return None
        try:
            return read_table(route)
        except NoPredictions:
            return None


def _keep_freed_pictures() -> None:
    """glibc returns free memory to the system beyond twice the largest block that it has freed, up to 32 MiB.

    Without this, most pictures would be written to fresh pages, whose faults take longer than the copy.
    """
    np.empty(31 << 20, np.uint8)


def _in_batches(ticks: Iterator[Tick]) -> Iterator[list[Tick]]:
    for first in ticks:
        count = min(BATCH_BYTES // first.road.pixels.size, BATCH_FRAMES)
        yield [first, *itertools.islice(ticks, max(count - 1, 0))]
