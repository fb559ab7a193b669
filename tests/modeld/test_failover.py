"""When a back end is given up. The manager's tests cover hangs and crashes in a running pipeline."""

import subprocess
import sys

SCRIPT = """
import os, signal, sys
from types import SimpleNamespace
from modeld import ModelError, failover
from modeld.config import ModelOptions

def choose_backend(model, options, given_up, waiting, opening):
    left = [name for name in ("first", "second") if name not in given_up]
    if not left:
        raise ModelError("none left")
    return SimpleNamespace(candidate=left[0])

failover.choose_backend = choose_backend
with failover.Failover(None, ModelOptions(), lambda within: None) as watcher:
    print(watcher.open().candidate, flush=True)
    watcher.beat()
    if sys.argv[1] == "slow":
        for _ in range(500):
            if watcher.note_prediction(late=True, non_finite=False):
                print(watcher.open().candidate)
    elif sys.argv[1] != "stop":
        os.kill(os.getpid(), getattr(signal, sys.argv[1]))
"""


def back_ends_used(*endings):
    """By a series of modeld processes, each ending as told."""
    runs = [
        subprocess.run([sys.executable, "-c", SCRIPT, ending], capture_output=True, text=True) for ending in endings
    ]
    return "".join(run.stdout for run in runs).split()


def test_two_crashes_give_a_back_end_up_until_a_clean_stop():
    assert back_ends_used("SIGSEGV", "SIGABRT", "stop", "stop") == ["first", "first", "second", "first"]


def test_kills_from_outside_are_not_its_fault():
    assert back_ends_used("SIGKILL", "SIGKILL", "stop") == ["first"] * 3


def test_when_all_are_too_slow_it_settles_on_the_first():
    assert back_ends_used("slow") == ["first", "second", "first"]
