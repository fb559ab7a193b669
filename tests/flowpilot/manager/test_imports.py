"""What a process loads is what it holds in memory, on a computer that shares it with the GPU."""

import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    ("modules", "unwanted"),
    [
        ("flowpilot.manager.child, flowpilot.controlsd.daemon", "numpy"),
        ("flowpilot.commands.run, flowpilot.manager.pipeline", "numpy"),
        ("modeld.daemon, modeld.backends.engine", "kernels.compiler"),
    ],
)
def test_a_daemon_imports_no_large_package_that_it_does_not_use(modules, unwanted):
    script = f"import sys, {modules}; print({unwanted!r} in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"
