"""Which job and rank this process belongs to, for the statistics."""

import contextlib
import hashlib
import os
import socket
import sys
from pathlib import Path, PurePath

from autotuned.base import settings

_MAX_NAME_LENGTH = 200
_JOB_VARIABLES = ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "FLUX_JOB_ID", "JOB_ID", "TORCHELASTIC_RUN_ID")
_RANK_VARIABLES = ("RANK", "PADDLE_TRAINER_ID", "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "SLURM_PROCID")


def kept_name(name: str) -> str:
    """A job's or group's name as the statistics hold it: valid UTF-8 of bounded length, and still distinct."""
    text = name.encode(errors="backslashreplace").decode()
    if len(text) <= _MAX_NAME_LENGTH:
        return text
    ending = f"...{hashlib.blake2b(text.encode(), digest_size=4).hexdigest()}"
    return text[: _MAX_NAME_LENGTH - len(ending)] + ending


def job_name() -> str:
    names = (os.environ.get(variable, "") for variable in _JOB_VARIABLES)
    scheduled = next((name for name in names if name not in ("", "none")), None)  # torchrun's default is "none"
    named = settings.get("AUTOTUNED_JOB") or scheduled
    return kept_name(named or f"{script_name()}@{socket.gethostname()}:{_leader()}")


def script_name() -> str:
    """The program's file, or its package under `python -m`."""
    path = PurePath(sys.argv[0] if sys.argv else "")
    name = path.parent.name if path.name == "__main__.py" else path.name
    return "python" if name in ("", "-", "-c", "-m") else kept_name(name)


def _leader() -> int:
    """A process id that all of a job's processes arrive at, and that the next run of a shell script does not."""
    if "TORCHELASTIC_RUN_ID" in os.environ:  # torchrun gives each rank a process group of its own
        return os.getppid()
    if any(variable in os.environ for variable in _RANK_VARIABLES):  # a shell may have started the ranks
        return os.getpgrp()
    leader, parent = os.getpid(), os.getppid()
    with contextlib.suppress(OSError):
        while os.getpgid(parent) == os.getpgrp() and os.path.samefile(f"/proc/{parent}/exe", "/proc/self/exe"):
            leader, parent = parent, int(Path(f"/proc/{parent}/stat").read_bytes().rpartition(b")")[2].split()[1])
    return leader


def job_rank() -> int:
    ranks = (os.environ.get(variable, "").strip() for variable in _RANK_VARIABLES)
    return next((int(rank) for rank in ranks if rank.isdecimal() and len(rank) < 10), 0)
