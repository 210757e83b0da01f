"""The `autotuned` command, in a process of its own."""

import json
import os
import subprocess
import sys

LAYERS = "name,n,c,h,w,k,r,s,pad\nfirst,2,4,9,9,6,3,3,1\nagain,2,4,9,9,6,3,3,1\nsecond,2,6,8,8,4,1,1,0\n"


def start(*arguments, **variables):
    command = [sys.executable, "-m", "autotuned", *map(str, arguments)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, env=os.environ | variables, text=True, process_group=0, **pipes)


def finish(process, stdin=None, status=0):
    stdout, stderr = process.communicate(stdin, timeout=200)
    assert (process.returncode, "Traceback" in stderr) == (status, False), stdout + stderr
    return subprocess.CompletedProcess(process.args, status, stdout, stderr)


def run(*arguments, stdin=None, status=0, **variables):
    return finish(start(*arguments, **variables), stdin, status)


def report(*arguments, **options):
    return json.loads(run(*arguments, "--json", **options).stdout)


def refusal(*arguments, **options):
    """What the command says of bad input."""
    done = run(*arguments, status=2, **options)
    assert done.stdout == ""
    return done.stderr
