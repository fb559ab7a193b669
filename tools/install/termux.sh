#!/usr/bin/env bash
# Installs flowpilot in Termux, from this clone. See docs/phone.md.
set -euo pipefail
cd "$(dirname "$0")/../.."

command -v pkg > /dev/null || { echo "This script is for Termux on Android." >&2; exit 1; }

pkg install -y x11-repo # holds OpenCV
pkg install -y python python-pip python-numpy python-msgpack python-onnxruntime opencv-python \
    clang cmake ninja pkg-config libzmq ffmpeg libprotobuf ocl-icd opencl-headers

packaged=(numpy onnxruntime opencv-python-headless)
compiled=(pyopencl onnx av)

python -m pip install --no-deps --editable .
# Recent releases of typer bring pydantic, which does not build here.
python tools/install/requirements.py "${packaged[@]}" "${compiled[@]}" |
    xargs -d '\n' python -m pip install --no-warn-conflicts "typer<0.27"

# The live pipeline runs on the CPU without these, so one failed build does not stop the rest.
missing=()
for package in "${compiled[@]}"; do
    python -m pip install --no-warn-conflicts "$package" || missing+=("$package")
done
if [ "${#missing[@]}" -gt 0 ]; then
    echo "Could not build: ${missing[*]}. docs/phone.md says what works without them."
fi

echo "Installed. Next: flowpilot doctor"
