"""The recipe in docs/clusters.md, run as it is written there."""

import os
import re
import subprocess
import sys
from pathlib import Path

from tests.support.programs import ROOT

SERVER = """
import torch
model = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3), torch.nn.BatchNorm2d(4)).eval()
with torch.inference_mode():
    for batch in (1, 2):
        model(torch.ones(batch, 3, 8, 8))
import autotuned
print(autotuned.autotune_status()["tuned_rate"])
"""


def test_a_pytorch_server_runs_tuned_from_the_baked_snapshot(tmp_path):
    recipe = Path(ROOT, "docs/clusters.md").read_text().partition("### An image with a snapshot baked in")[2]
    script, dockerfile = re.findall(r"```\w+\n(.*?)```", recipe, re.DOTALL)
    (tmp_path / "serve.py").write_text(SERVER)
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}

    def shell(text, **variables):
        done = subprocess.run(["sh", "-ec", text], cwd=tmp_path, env=environment | variables, capture_output=True)
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout

    shell(script)
    source, target, variables = re.fullmatch(r"COPY (\S+) (\S+)\nENV (.*)\n", dockerfile).groups()
    assert float(shell(f"{variables.replace(target, source)} python serve.py", AUTOTUNED_DIR=f"{tmp_path}/empty")) == 1
    assert not (tmp_path / "empty").exists()
