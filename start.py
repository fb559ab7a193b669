"""Run flowpilot from a clone, with nothing installed but Python.

python3 start.py demo        any flowpilot command
python3 start.py test        the tests; further arguments go to pytest

The first run makes .venv and installs the packages there.
"""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PYTHON = str(VENV / "bin" / "python")
OPENCL_PACKAGE = "pocl-opencl-icd"


def install(extras: str) -> None:
    """Set .venv up, unless it already holds these extras of this pyproject.toml."""
    stamp = VENV / f"installed{extras}"
    wanted = f"{ROOT}\n".encode() + (ROOT / "pyproject.toml").read_bytes()
    if stamp.exists() and stamp.read_bytes() == wanted and Path(PYTHON).exists():
        return
    print(f"Installing flowpilot and its packages in {VENV}", file=sys.stderr)
    usable = Path(PYTHON).exists() and (VENV / "bin" / "pip").exists()
    if not usable and subprocess.call([sys.executable, "-m", "venv", VENV], stdout=sys.stderr):
        sys.exit("Python cannot make an environment. On Debian or Ubuntu: sudo apt-get install python3-venv")
    pip = [PYTHON, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--editable", f".{extras}"]
    if subprocess.call(pip, cwd=ROOT, stdin=subprocess.DEVNULL, stdout=sys.stderr):
        sys.exit("pip could not install the packages; its message is above")
    stamp.write_bytes(wanted)


def provide_opencl() -> None:
    """The engine's tests need an OpenCL driver for the CPU."""
    probe = subprocess.run([PYTHON, "-c", "import kernels; kernels.Device.open('cpu')"], capture_output=True)
    if probe.returncode == 0:
        return
    if os.geteuid() == 0 and shutil.which("apt-get"):
        subprocess.call(["apt-get", "update", "-qq"])
        if subprocess.call(["apt-get", "install", "-qq", "-y", OPENCL_PACKAGE]) == 0:
            return
    sys.exit(f"The tests need OpenCL on the CPU (PoCL). On Debian or Ubuntu: sudo apt-get install {OPENCL_PACKAGE}")


def main(arguments: list[str]) -> None:
    if sys.version_info < (3, 10):  # noqa: UP036 (this runs on whatever Python the user has)
        sys.exit("flowpilot needs Python 3.10 or newer")
    if arguments[:1] == ["test"]:
        install("[dev]")
        provide_opencl()
        os.chdir(ROOT)
        os.execv(PYTHON, [PYTHON, "-m", "pytest", *arguments[1:]])
    install("")
    os.execv(PYTHON, [PYTHON, str(VENV / "bin" / "flowpilot"), *arguments])


if __name__ == "__main__":
    main(sys.argv[1:])
