"""Write twins: python -m tools.twins OUT [NAME...] [--seed N] [--width FACTOR] [--depth FACTOR]"""

import argparse
from pathlib import Path

import onnx

from tools.twins import TWINS, Scale


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.twins", description="Write twins of the supercombo models.")
    parser.add_argument("out", type=Path, help="the folder to write NAME.onnx into")
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(TWINS)} (default: all)")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--width", type=float, default=1.0, help="factor on channel counts")
    parser.add_argument("--depth", type=float, default=1.0, help="factor on block counts")
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in TWINS]:
        parser.error(f"no twin is called {unknown[0]}")
    args.out.mkdir(parents=True, exist_ok=True)
    for name in args.names or TWINS:
        path = args.out / f"{name}.onnx"
        onnx.save(TWINS[name](args.seed, Scale(args.width, args.depth)), path)
        print(f"{path}  {path.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
