"""The manual's snippets and commands, run as they are written. A `not run` comment above a block exempts it."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.programs import ROOT

PAGES = ["README.md", *(f"docs/{name}.md" for name in ("guide", "pytorch", "control", "api", "workloads"))]
BLOCK = re.compile(r"^(<!-- not run: [^\n]+ -->\n)?```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
TRAIN = """
import torch
model = torch.nn.Conv2d(3, 4, 3)
for _ in range(5):
    model(torch.ones(2, 3, 8, 8)).sum().backward()
"""


@pytest.mark.parametrize("page", PAGES)
def test_the_snippets_and_commands_run(page, tmp_path):
    """A page's blocks of one language run in one process, so that each may build on those before it."""
    blocks = BLOCK.findall(Path(ROOT, page).read_text())
    python, shell, table = (
        "".join(text for exempt, language, text in blocks if language == wanted and not exempt)
        for wanted in ("python", "sh", "csv")
    )
    assert python or shell
    (tmp_path / "train.py").write_text(TRAIN)
    (tmp_path / "layers.csv").write_text(table)
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    for command in ([sys.executable, "-c", python], ["bash", "-e", "-o", "pipefail", "-c", shell]):
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
