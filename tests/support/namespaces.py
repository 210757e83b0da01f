"""Namespaces for one child: real read-only and full file systems, and a container's pids."""

import os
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


def with_dead_mount(path):
    """A prefix for a command. Every call on `path` hangs, since nothing serves the FUSE mount there."""
    mount = ["mount", "-i", "-t", "fuse", "-o", f"fd=9,rootmode=40000,user_id={os.getuid()},group_id={os.getgid()}"]
    script = f'exec 9<>/dev/fuse && {shlex.join([*mount, "dead", str(path)])} && exec "$@"'
    return _unshared("--keep-caps", "--mount", "sh", "-c", script, "sh")


def as_pid_one():
    """A prefix for a command."""
    return _unshared("--pid", "--fork", "--kill-child")


def _unshared(*arguments):
    prefix = ["unshare", "--user", "--map-current-user", *arguments]
    if subprocess.run(["env", *prefix, "true"], capture_output=True).returncode:
        pytest.skip("this machine allows no such namespace")
    return prefix
