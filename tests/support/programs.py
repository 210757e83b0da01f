"""Small programs, run in processes of their own."""

import json
import os
import subprocess
import sys
import textwrap

PRELUDE = """
import json, os, sys
import numpy as np
import autotuned as at
from tests.support.calls import convolve
"""
ROOT = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))


def start(program, prefix=(), **environment):
    command = [*prefix, sys.executable, "-c", PRELUDE + textwrap.dedent(program)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, env=os.environ | environment, text=True, cwd=ROOT, **pipes)


def result(process):
    """The JSON on the last line that a process printed."""
    out, err = process.communicate(timeout=200)
    assert process.returncode == 0, err
    return json.loads(out.splitlines()[-1])


def run(program, **environment):
    return result(start(program, **environment))
