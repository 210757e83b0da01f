"""What the operating system says of this machine's processor and memory."""

import os
import platform
import re
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

_VECTOR_EXTENSIONS = ("amx_tile", "avx512_bf16", "avx512f", "avx2", "avx", "sve2", "sve", "asimd")  # widest first
# For each version of cgroups, by its name in /proc/self/cgroup: the mount, the limit, and memory.stat's line for
# memory that can't be reclaimed.
_CGROUPS = {
    "": ("sys/fs/cgroup", "memory.max", "anon"),
    "memory": ("sys/fs/cgroup/memory", "memory.limit_in_bytes", "total_rss"),
}


def _read(path: Path) -> str:
    with suppress(OSError):
        return path.read_text()
    return ""


@cache
def _cpu_info(field: str) -> str:
    found = re.search(rf"^(?:{field})\s*:(.*)", _read(Path("/proc/cpuinfo")), re.MULTILINE)
    return " ".join(found[1].split()) if found else ""


def processor() -> str:
    """Virtual machines give many generations one name, so the generation's numbers follow it."""
    generation = ".".join(filter(None, map(_cpu_info, ("cpu family", "model", "CPU part"))))
    return f"{_cpu_info('model name') or platform.machine()} {generation}".strip()


def processors() -> int:
    return len(os.sched_getaffinity(0))


def waiting_s() -> float:
    """How long the calling thread has been ready to run while the processors ran something else."""
    counts = _read(Path("/proc/thread-self/schedstat")).split()
    return int(counts[1]) / 1e9 if counts else 0.0


def instruction_set() -> str:
    flags = _cpu_info("flags|Features").split()
    return next((name for name in _VECTOR_EXTENSIONS if name in flags), platform.machine())


def free_memory(root: Path = Path("/")) -> int:
    """Bytes that this process can take: the machine's, or less under the limit of any cgroup that it is in."""
    free: int = psutil.virtual_memory().available
    for controller, name in re.findall(r"^\d+:(memory|):/(.*)", _read(root / "proc/self/cgroup"), re.MULTILINE):
        mount, limit_file, held_line = _CGROUPS[controller]
        for group in (Path(name), *Path(name).parents):
            limit = _read(root / mount / group / limit_file).strip()
            held = re.search(rf"^{held_line} (\d+)", _read(root / mount / group / "memory.stat"), re.MULTILINE)
            if limit.isdigit():
                free = min(free, int(limit) - (int(held[1]) if held else 0))
    return max(free, 0)
