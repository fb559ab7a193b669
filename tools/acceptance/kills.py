"""Kill and freeze each daemon of a running pipeline, and time its recovery.

python -m tools.acceptance.kills --source drive.mp4 --focal 910 --rpy 0,0,0

Options other than --times go to `flowpilot run`.
"""

import argparse
import signal
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from messaging import CONTROLS_STATE, MANAGER_STATE, MODEL_V2
from tools.acceptance.live import Live, has_ended

RECOVERY_LIMIT = 3.0  # s
TRUST_LIMIT = 0.15  # s
HEALTHY_SECONDS = 1.5  # of running between two faults


def recovery_time(live: Live, name: str, fault: signal.Signals) -> float:
    """Seconds from the fault until the old process is gone, predictions are valid and `engageable` is true."""
    live.listen(HEALTHY_SECONDS)
    victim = live.daemons()[name]
    live.wait_for(CONTROLS_STATE)
    victim.send_signal(fault)
    struck = time.monotonic_ns()
    while not has_ended(victim):
        live.listen(0.01)
    ended = time.monotonic_ns()
    live.wait_for(MODEL_V2, lambda prediction: prediction.valid and prediction.timestampEof > ended)
    recovered = live.wait_for(CONTROLS_STATE).logMonoTime
    live.wait_for(MANAGER_STATE, lambda state: state.valid and victim.pid not in [each.pid for each in state.processes])
    return (recovered - struck) / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--times", type=int, default=20)
    options, run_arguments = parser.parse_known_args()
    worst = 0.0
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "settings.toml")
        config.write_text("[controls]\nallow_unlisted_model = true\n")
        with Live("--loop", "--no-viewer", "--config", config, *run_arguments) as live:
            backend = live.wait_for(MODEL_V2).backend
            for name in live.daemons():
                for fault in (signal.SIGKILL, signal.SIGSTOP):
                    times = [recovery_time(live, name, fault) for _ in range(options.times)]
                    worst = max(worst, *times)
                    print(f"{name:13} {fault.name}  median {median(times):.2f} s, worst {max(times):.2f} s", flush=True)
            trust, last_backend = live.longest_trust(), live.wait_for(MODEL_V2).backend
    print(f"engageable outlasted a valid prediction by at most {trust * 1000:.0f} ms")
    print(f"back end: {backend} at the start, {last_backend} at the end")
    sys.exit(worst > RECOVERY_LIMIT or trust > TRUST_LIMIT or backend != last_backend)


if __name__ == "__main__":
    main()
