"""Run under oclgrind by test_simulator.py: `python -m tests.kernels.simulate FORM SEED...` prints the errors."""

import sys
from pathlib import Path

from kernels import Device, Engine
from kernels.compiler.codegen import assembly
from kernels.target import Target
from tests.kernels.graphs import LAPTOP_CPU, PHONE, RandomGraph, worst_error

form, *seeds = sys.argv[1:]
library, emulation = assembly.library, Path(__file__).with_name("emulated_tensor_cores.cl").read_text()
assembly.library = lambda name: emulation if name == "tensor_cores" else library(name)
targets = {"phone": None, "too large": PHONE, "cpu": LAPTOP_CPU, "tensor cores": Target(4, 64, 8192, tensor_cores=True)}
for seed in seeds:
    model = RandomGraph(int(seed)).model
    engine = Engine(model, Device.open("gpu"), target=targets[form])
    print(worst_error(engine, model))
