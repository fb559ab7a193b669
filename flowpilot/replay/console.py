"""Replay as the user sees it: progress, notes and a closing summary."""

import logging
import os
from contextlib import closing
from pathlib import Path

from msgspec.structs import replace
from rich import progress
from rich.console import Console

from flowpilot.errors import FlowpilotError
from flowpilot.outputs import check_replaceable, remember
from flowpilot.replay.job import Job, Replay
from flowpilot.replay.lockstep import uses_wide
from flowpilot.replay.mount import Mount
from flowpilot.replay.plan import Batch, Task, plan_tasks
from flowpilot.replay.sinks import STANDARD_OUTPUT
from flowpilot.replay.summary import Summary, advice, describe_lens, describe_mount
from flowpilot.replay.threads import keep_opencv_to_one_thread
from messaging import CameraState
from modeld.models.model import load_model
from modeld.predictor import Predictor
from modeld.reasons import NO_PAIR, explain

log = logging.getLogger(__name__)

CORES_PER_WORKER = 4
MAX_WORKERS = 8
LISTED_MOMENTS = 10


def replay_one(job: Job) -> None:
    keep_opencv_to_one_thread()
    outputs = job.outputs
    outputs.check(job.inputs)  # before the model is loaded
    with _progress_bar() as bar:
        line = bar.add_task("Preparing", total=None)
        replay = Replay(job)
        bar.reset(line, description="Replaying", total=replay.expected_frames)
        summary = replay.run(lambda frames: bar.update(line, completed=frames))
    console = _console(stderr=STANDARD_OUTPUT in outputs.files)
    console.print(f"{summary.describe_run()}, with {summary.model} on {summary.backend}")
    console.print(f"Lens {describe_lens(summary.lens_origin, summary.camera)}")
    console.print(f"Mount angles {describe_mount(summary.mount)}")
    for text in _describe_invalid(summary):
        console.print(text)
    console.print(f"Moments: {summary.describe_moments()}")
    notable = [moment for moment in summary.moments if moment.kind != "not valid"]
    for moment in notable if len(notable) <= LISTED_MOMENTS else ():
        console.print(f"  {moment.start:.2f} to {moment.end:.2f} s: {moment.kind} ({moment.detail})")
    for path in (*outputs.files, outputs.overlay, outputs.report and outputs.report / "index.html"):
        if path and path != STANDARD_OUTPUT:
            console.print(f"Wrote {path}")
    if not (outputs.files or outputs.paths):
        console.print("Wrote nothing: --out FILE.csv keeps a table, and --report DIR a page to look through")
    _advise(job, summary.camera, summary.mount)


def replay_live(job: Job, paths: list[Path], loop: bool) -> None:
    from flowpilot.manager.pipeline import run_pipeline
    from flowpilot.replay.realtime import Feeder

    logging.getLogger("modeld").setLevel(logging.ERROR)  # the daemon will say the same
    replay = Replay(job)
    drive, camera, mount, wide = replay.drive, replay.setup.camera, replay.mount, uses_wide(replay.predictor)
    del replay  # modeld loads its own copy of the model
    first = next(drive.ticks(job.start, job.duration), None)
    if first is None:
        raise job.no_frames()
    _console().print(f"Mount angles {describe_mount(mount)}")
    _advise(job, first.road.state, mount)
    settings, source = job.settings, job.source
    settings = replace(
        settings,
        camera=replace(camera, source=str(source.path), wide_source=str(source.path) if wide else None, loop=loop),
        calibration=replace(settings.calibration, rpy=mount.rpy if mount.known else None),
        model=replace(settings.model, lateral_delay=first.lateral_delay or settings.model.lateral_delay),
    )
    feeder = Feeder(paths, source.video, bool(source.later_clips), job.speeds, job.start, job.duration)
    run_pipeline(settings, camerad=feeder)


def replay_many(jobs: list[Job], batch: Batch, workers: int | None, cluster: str | None) -> None:
    from flowpilot.replay.workers import run_locally, run_on_cluster

    # A bad model is reported once, and local workers find it compiled. A cluster has back ends of its own.
    options = jobs[0].settings.model
    model_hash = (load_model(options.model) if cluster else Predictor(options).model).sha256
    batch.folder.mkdir(parents=True, exist_ok=True)
    tasks = plan_tasks(jobs, batch, model_hash)
    to_do = [task for task in tasks if not task.done]
    _check_outputs(to_do, batch, [file for job in jobs for file in job.inputs])
    workers = workers or min(max((os.cpu_count() or 1) // CORES_PER_WORKER, 2), MAX_WORKERS)
    outcomes = run_on_cluster(to_do, cluster) if cluster else run_locally(to_do, workers)
    failures = []
    with _progress_bar() as bar, closing(outcomes):
        for task, outcome in bar.track(outcomes, total=len(to_do), description="Drives"):
            if isinstance(outcome, str):
                path = str(task.job.source.path)
                failures.append(outcome if path in outcome else f"{path}: {outcome}")
            else:
                _finish(task, outcome)
    print(f"{len(to_do) - len(failures)} replayed, {len(tasks) - len(to_do)} already done, {len(failures)} failed")
    for failure in sorted(failures):
        print(f"Failed: {failure}")
    if batch.reports:
        from flowpilot.report import INDEX_NAME, write_index

        write_index(
            batch.folder, [report for task in tasks if task.done and (report := task.job.outputs.report)], failures
        )
        print(f"Wrote {batch.folder / INDEX_NAME}")
    if failures:
        raise FlowpilotError(f"{len(failures)} of {len(tasks)} drives failed")


def _check_outputs(tasks: list[Task], batch: Batch, inputs: list[Path]) -> None:
    suffixes = {path.suffix.lower() for task in tasks for path in task.job.outputs.paths}
    inputs = [file for file in inputs if file.suffix.lower() in suffixes]
    for task in tasks:
        task.job.outputs.check(inputs)
    if batch.reports:
        from flowpilot.report import INDEX_NAME

        check_replaceable(batch.folder / INDEX_NAME, [], batch.overwrite)


def _finish(task: Task, summary: Summary) -> None:
    outputs = task.job.outputs
    for path in outputs.paths:
        remember(path)  # a cluster's worker has noted it only on its own machine
    camera = f"Lens {describe_lens(summary.lens_origin, summary.camera)}. Mount angles {describe_mount(summary.mount)}"
    lines = [camera, *_describe_invalid(summary), f"Moments: {summary.describe_moments()}"]
    print(f"{outputs.files[0]}: {summary.describe_run()}", *lines, sep="\n  ", flush=True)
    _advise(task.job, summary.camera, summary.mount)


def _describe_invalid(summary: Summary) -> list[str]:
    """The first frames of every drive have no pair, which needs no remedy."""
    usual = summary.invalid_reasons[NO_PAIR] < summary.frames / 2
    return [
        f"Not valid: {count} ({reason if reason == NO_PAIR and usual else explain(reason)})"
        for reason, count in summary.invalid_reasons.most_common()
    ]


def _advise(job: Job, camera: CameraState, mount: Mount) -> None:
    for line in advice(camera, mount):
        log.warning("%s: %s", job.source.path.name, line)


def _console(stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)


def _progress_bar() -> progress.Progress:
    console = _console(stderr=True)
    return progress.Progress(
        progress.TextColumn("{task.description}"),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
        console=console,
        transient=True,
        refresh_per_second=4,
        redirect_stdout=_console().is_terminal,
        disable=not console.is_terminal,
    )
