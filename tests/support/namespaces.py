"""Namespaces for one child: real read-only and full file systems, and a container's pids."""

import shlex
import subprocess

import pytest


def with_mounts(*, read_only=(), small=None):
    """A prefix for a command. `small` is a directory and the KiB that it holds."""
    mounts = [["mount", "-t", "tmpfs", "-o", f"size={small[1]}k", "tmpfs", small[0]]] if small else []
    for path in read_only:
        mounts += ["mount", "--rbind", path, path], ["mount", "-o", "remount,bind,ro", path]
    script = " && ".join([*(shlex.join(map(str, mount)) for mount in mounts), 'exec "$@"'])
    return _unshared("--keep-caps", "--mount", "sh", "-c", script, "sh")


def as_pid_one():
    """A prefix for a command."""
    return _unshared("--pid", "--fork", "--kill-child")


def _unshared(*arguments):
    prefix = ["unshare", "--user", "--map-current-user", *arguments]
    if subprocess.run(["env", *prefix, "true"], capture_output=True).returncode:
        pytest.skip("this machine allows no such namespace")
    return prefix
