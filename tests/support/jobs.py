"""A job in a process of its own, which a test leads statement by statement."""

import json
import os
import subprocess
import sys
import tempfile
import textwrap

from tests.support.daemons import owned
from tests.support.programs import PRELUDE, ROOT

_PROGRAM = """
import time
from tests.support.calls import searches

def train(sizes):
    '''Step until a whole step has run on winners.'''
    at.step()
    while True:
        before = tuned_calls()
        for size in sizes:
            convolve(size)
        if tuned_calls() - before == len(sizes):
            return
        at.step()
        time.sleep(0.02)

def tuned_calls():
    status = at.autotune_status()
    return round(status["tuned_rate"] * (status["hits"] + status["misses"]))

for line in sys.stdin:
    mode, source = json.loads(line)
    print(json.dumps(eval(compile(source, "<test>", mode))), flush=True)
"""


class Job:
    def __init__(self, *, prefix=(), **environment):
        self._log = tempfile.TemporaryFile("a+")  # noqa: SIM115
        environment = os.environ | {"OMP_NUM_THREADS": "1"} | {name: str(value) for name, value in environment.items()}
        streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": self._log}
        command = [*prefix, sys.executable, "-c", PRELUDE + _PROGRAM]
        self.process = owned(subprocess.Popen(command, env=environment, text=True, cwd=ROOT, **streams))

    def begin(self, source, mode="exec"):
        print(json.dumps([mode, textwrap.dedent(source)]), file=self.process.stdin, flush=True)

    def wait(self):
        line = self.process.stdout.readline()
        assert line, self.log()
        return json.loads(line)

    def do(self, statements):
        self.begin(statements)
        self.wait()

    def get(self, expression):
        self.begin(expression, "eval")
        return self.wait()

    def log(self):
        self._log.seek(0)
        return self._log.read()

    def finish(self):
        """Let it end as programs do, and return what it logged."""
        self.process.stdin.close()
        assert self.process.wait(60) == 0, self.log()
        return self.log()


def together(jobs, statements):
    for job in jobs:
        job.do("pass")  # all have started
    for job in jobs:
        job.begin(statements)
    for job in jobs:
        job.wait()


def agree(jobs):
    """Whether all run the same candidates after one more step."""
    first, *others = [job.get("at.step() or at.choices()") for job in jobs]
    return all(other == first for other in others)
