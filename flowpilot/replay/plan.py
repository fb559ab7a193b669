"""Naming the outputs of many drives in one folder, and knowing which are done."""

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from flowpilot.drives.sources import OVERLAY_SUFFIX
from flowpilot.outputs import as_text, open_output, partial_path
from flowpilot.replay.job import Job


class Receipt(msgspec.Struct):
    """Kept beside a drive's outputs: what they were made from."""

    drive: str
    recipe: str  # a hash of the options, and of the sizes of the inputs
    version: int = 1


@dataclass(frozen=True)
class Task:
    job: Job
    model_hash: str
    receipt: Receipt
    receipt_path: Path

    @property
    def outputs(self) -> list[Path]:
        return [path for path in (self.job.out, self.job.overlay) if path]

    @property
    def done(self) -> bool:
        """Outputs appear only when complete, so they are done unless their receipt says that they are out of date."""
        present = all(path.exists() for path in self.outputs)
        return present and _read_receipt(self.receipt_path) in (self.receipt, None)

    def clean_up_after_kill(self) -> None:
        for path in self.outputs:
            partial_path(path).unlink(missing_ok=True)

    def write_receipt(self) -> None:
        with open_output(self.receipt_path) as file:
            file.write(msgspec.json.encode(self.receipt))


def plan_tasks(jobs: list[Job], folder: Path, suffix: str, overlays: bool, model_hash: str) -> list[Task]:
    """Name each output after its drive. Where another drive has that name, now or from before, add a hash."""
    tasks = []
    taken: set[str] = set()  # in lower case, as memory cards ignore case
    for job in jobs:
        drive, name = as_text(job.source.files[0]), job.source.name
        owner = _read_receipt(_receipt_path(folder, name + suffix))
        if name.lower() in taken or (owner and owner.drive != drive):
            name += f"-{_hash(drive)[:8]}"
        taken.add(name.lower())
        settings = job.settings
        sizes = [file.stat().st_size for file in job.source.files if file.is_file()]
        options = (settings.camera, settings.calibration, settings.model, settings.controls, job.source.video)
        receipt = Receipt(drive, _hash((options, job.start, job.duration, overlays, sizes, model_hash)))
        named = replace(
            job, out=folder / (name + suffix), overlay=folder / (name + OVERLAY_SUFFIX) if overlays else None
        )
        tasks.append(Task(named, model_hash, receipt, _receipt_path(folder, name + suffix)))
    return tasks


def _receipt_path(folder: Path, output_name: str) -> Path:
    return folder / f".{output_name}.receipt"


def _read_receipt(path: Path) -> Receipt | None:
    try:
        return msgspec.json.decode(path.read_bytes(), type=Receipt)
    except (FileNotFoundError, msgspec.DecodeError):
        return None


def _hash(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value)).hexdigest()
