"""Measure a model on real and simulated drives: python -m tools.starter.evaluate --clips DIR [--model M]"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table

from tools.starter.scoring import CLIPS, Errors, Examiner

ACCURACY = ("Ego lines, m", "Median speed, %", "Median lead distance, %", "Speed, %", "Lead distance, %")


def cells(errors: Errors) -> list[str]:
    return [f"{errors.lines:.3f}", *(f"{100 * error:.1f}" for error in errors[1 : len(ACCURACY)])]


def mean(errors: list[Errors]) -> Errors:
    return Errors(*np.mean(errors, axis=0))


def real_table(examiner: Examiner, folder: Path) -> Table:
    table = Table("Real clip", *ACCURACY, "False collision warnings", box=box.MARKDOWN)
    errors = []
    for name in CLIPS:
        error, false_warnings = examiner.real_clip(folder, name)
        errors.append(error)
        table.add_row(name, *cells(error), str(false_warnings))
    table.add_row("mean", *cells(mean(errors)))
    return table


def simulated_table(examiner: Examiner, drives: int) -> Table:
    headings = ("Lead speed, %", "Mount, rad", "False warnings", "Collision warning, s", "Departure warning, s")
    table = Table("Simulated drive", *ACCURACY, *headings, box=box.MARKDOWN)
    errors = []
    for seed in range(drives):
        error, false_warnings = examiner.calm_drive(seed)
        errors.append(error)
        margins = (examiner.collision_margin(seed), examiner.departure_margin(seed))
        warnings = ["none" if margin is None else f"{margin:.2f}" for margin in margins]
        mount = f"{examiner.calibration_error(seed):.4f}"
        table.add_row(str(seed), *cells(error), f"{100 * error.lead_speed:.1f}", mount, str(false_warnings), *warnings)
    table.add_row("mean", *cells(mean(errors)), f"{100 * mean(errors).lead_speed:.1f}")
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="starter")
    parser.add_argument("--clips", type=Path, help="the folder of labelled real clips")
    parser.add_argument("--drives", type=int, default=12, help="how many simulated drives (default: %(default)s)")
    parser.add_argument("--videos", type=Path, help="keep the simulated videos here, and reuse those that exist")
    arguments = parser.parse_args()
    console = Console(width=240)
    with tempfile.TemporaryDirectory() as scratch:
        examiner = Examiner(arguments.model, arguments.videos or Path(scratch))
        if arguments.clips:
            console.print(real_table(examiner, arguments.clips))
        if arguments.drives:
            console.print(simulated_table(examiner, arguments.drives))


if __name__ == "__main__":
    main()
