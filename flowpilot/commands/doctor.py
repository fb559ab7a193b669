"""`flowpilot doctor`: what works on this machine, and how to mend what does not."""

import typer

from flowpilot.commands import options
from flowpilot.settings import load_settings


def doctor(
    source: options.Source = None,
    size: options.Size = None,
    fps: options.Fps = None,
    focal: options.Focal = None,
    fov: options.Fov = None,
    preset: options.Preset = None,
    model: options.Model = None,
    backend: options.Backend = None,
    config: options.Config = None,
) -> None:
    """Check the camera, the model, each back end and the speed; name a remedy for each failure."""
    from flowpilot.doctor import examine

    settings = load_settings(
        config,
        camera={"source": source, "size": size, "fps": fps, "focal": focal, "fov": fov, "preset": preset},
        model={"model": model, "backend": backend},
    )
    failed = False
    for finding in examine(settings, config):
        failed |= finding.verdict == "FAIL"
        print(f"{finding.verdict:5} {finding.subject:11} {finding.text}", flush=True)
        if finding.remedy:
            print(f"{'':17} remedy: {finding.remedy}", flush=True)
    raise typer.Exit(int(failed))
