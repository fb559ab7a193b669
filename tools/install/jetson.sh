#!/usr/bin/env bash
# Installs flowpilot from this clone, beside the onnxruntime that was built for JetPack. See docs/jetson.md.
set -euo pipefail
cd "$(dirname "$0")/../.."

environment="${XDG_DATA_HOME:-$HOME/.local/share}/flowpilot/venv"

if ! numpy_version=$(python3 -c "import onnxruntime, numpy; print(numpy.__version__)"); then
    echo "First install the onnxruntime-gpu wheel for your JetPack release; see docs/jetson.md." >&2
    exit 1
fi

python3 -m venv --system-site-packages "$environment"
python="$environment/bin/python"
"$python" -m pip install --no-deps --editable .
# That onnxruntime works only with the numpy it was built for, and Jetson has no OpenCL driver.
"$python" tools/install/requirements.py onnxruntime pyopencl |
    xargs -d '\n' "$python" -m pip install --no-warn-conflicts "numpy==$numpy_version"

mkdir -p "$HOME/.local/bin"
ln -sf "$environment/bin/flowpilot" "$HOME/.local/bin/flowpilot"
echo "Installed. Next: ~/.local/bin/flowpilot doctor"
