"""An ordinary PyTorch script, which knows nothing of autotuned and trains for ever unless its options say otherwise."""

import argparse
import copy
import importlib
import itertools
import os
import pickle
import subprocess

import torch
import torch.distributed as dist
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int)
for flag in ("--infer", "--fail", "--linear", "--helper", "--enable"):
    parser.add_argument(flag, action="store_true")
options = parser.parse_args()

torch.set_num_threads(1)
layers = [nn.Linear(24, 24)] if options.linear else [nn.Conv2d(8, 16, 3), nn.ReLU()]
model, images = nn.Sequential(*layers), torch.randn(8, 8, 24, 24)
if "RANK" in os.environ:
    dist.init_process_group("gloo")
    model = nn.parallel.DistributedDataParallel(model)
optimizer = None if options.infer else torch.optim.SGD(model.parameters(), lr=1e-4)
if options.helper:
    subprocess.Popen(["sleep", "600"], start_new_session=True)


def validate():
    with torch.no_grad():
        for _ in range(5):
            getattr(model, "module", model)(images)


try:
    if os.environ.get("RANK") == "0":
        validate()  # alone, while the other rank waits in its first collective
    for step in itertools.islice(itertools.count(), options.steps):
        if step == 2:
            print("two steps taken", flush=True)
        if options.enable:
            importlib.import_module("autotuned.torch").enable()
        if optimizer:
            optimizer.zero_grad()
            model(images).square().mean().backward()
            optimizer.step()
        else:
            validate()
    if options.fail:
        raise SystemExit(3)
finally:
    if options.infer:
        assert b"autotuned" not in pickle.dumps(copy.deepcopy(model))
    print(f"left at step {step}.", flush=True)
