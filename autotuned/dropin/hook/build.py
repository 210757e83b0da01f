"""Building the hook: once for each build of PyTorch, by one process, with no job waiting for it."""

import fcntl
import hashlib
import os
import platform
import shlex
import shutil
import stat
import subprocess
from collections.abc import Collection
from pathlib import Path

import torch

from autotuned.base.errors import Error
from autotuned.cache.location import configured_directory, default_directory

_SOURCES = Path(__file__).parent
_TORCH = Path(torch.__file__).parent


class Build:
    """The hook for a set of ATen operators. It is never shared between users, and no record or snapshot holds it."""

    def __init__(self, operators: Collection[str], links: Collection[str]) -> None:
        self.operators, self.links = sorted(operators), sorted(links)
        sources = [file.read_bytes() for file in sorted(_SOURCES.iterdir()) if file.suffix in (".h", ".cpp")]
        system = torch.__version__, torch.version.git_version, platform.machine(), os.confstr("CS_GNU_LIBC_VERSION")
        digest = hashlib.blake2b(
            repr((sources, self.operators, self.links, system)).encode(), digest_size=8
        ).hexdigest()
        self._name = f"torch-{torch.__version__}-{digest}"
        # The user's own cache comes first, so that an image's hook is found whatever store the job is given.
        self._folders = [base / f"hook-{os.geteuid()}" for base in (default_directory(), configured_directory())]

    @property
    def _unwritable(self) -> str:
        return f"{self._folders[0]} can't be written; set XDG_CACHE_HOME or AUTOTUNED_DIR to a directory of yours"

    def library(self) -> Path | None:
        return next(
            (file for folder in self._folders if _is_private(folder) and (file := self._file(folder, "so")).exists()),
            None,
        )

    def start(self, wait: bool = False) -> None:
        """Returns at once if another process is building, unless it is to `wait`. Raises Error if it can't build."""
        command, folder = self._command(), self._writable_folder()
        draft, log, library = (shlex.quote(str(self._file(folder, suffix))) for suffix in ("draft", "log", "so"))
        script = (
            f"{shlex.join(command)} -o {draft} >{log} 2>&1 && sync {draft} && mv {draft} {library} && rm {log}"
            f' || echo "The build ended with status $?." >>{log}'
        )
        # The compiler inherits the lock, which therefore ends with it however it ends.
        with self._file(folder, "lock").open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            except BlockingIOError:
                return
            if not self.library():
                subprocess.run(
                    ["/bin/sh", "-c", script if wait else f"nice -n 19 /bin/sh -c {shlex.quote(script)} &"],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    pass_fds=[lock.fileno()],
                    start_new_session=not wait,
                    cwd="/",
                )

    def is_running(self) -> bool:
        """Whichever process started it."""
        for folder in self._folders:
            try:
                with self._file(folder, "lock").open() as lock:
                    fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
            except OSError:
                continue
        return False

    def obstacle(self) -> str | None:
        """Why there is no hook, and may be none after the next job either."""
        try:
            self._command()
        except Error as error:
            return str(error)
        if not any(
            os.access(next(filter(Path.exists, (folder, *folder.parents))), os.W_OK) for folder in self._folders
        ):
            return self._unwritable
        for log in (self._file(folder, "log") for folder in self._folders):
            if log.exists() and log.stat().st_size:
                return f"its last build failed; see {log}"
        return None

    def _file(self, folder: Path, suffix: str) -> Path:
        return folder / f"{self._name}.{suffix}"

    def _writable_folder(self) -> Path:
        for folder in self._folders:
            try:
                folder.parent.mkdir(0o700, parents=True, exist_ok=True)
                folder.mkdir(0o700, exist_ok=True)
            except OSError:
                continue
            if _is_private(folder) and os.access(folder, os.W_OK):
                return folder
        raise Error(self._unwritable)

    def _command(self) -> list[str]:
        compiler = shlex.split(os.environ.get("CXX") or "c++")
        if not (compiler and shutil.which(compiler[0])):
            raise Error("there is no C++ compiler; install g++, or name one in CXX")
        return [
            *compiler,
            *("-std=c++20", "-O2", "-shared", "-fPIC", "-fvisibility=hidden", "-w"),
            f"-D_GLIBCXX_USE_CXX11_ABI={int(torch._C._GLIBCXX_USE_CXX11_ABI)}",
            f"-DOPERATORS(X)={_each_of(self.operators)}",
            f"-DLINKS(X)={_each_of(self.links)}",
            *(f"-I{_TORCH / folder}" for folder in ("include", "include/torch/csrc/api/include")),
            *("-include", "ATen/core/Tensor.h"),
            *(word for name in (*self.operators, *self.links) for word in ("-include", _header(name))),
            str(_SOURCES / "hook.cpp"),
            *(f"-L{_TORCH / 'lib'}", "-lc10", "-ltorch_cpu", "-ldl"),
        ]


def _each_of(operators: Collection[str]) -> str:
    return " ".join(f"X({name})" for name in operators).replace(".", "_")


def _header(operator: str) -> str:
    return f"ATen/ops/{operator.partition('.')[0].removesuffix('_')}_ops.h"


def _is_private(folder: Path) -> bool:
    """Whoever can write there can run code in the job."""
    try:
        found = folder.lstat()
    except OSError:
        return False
    return stat.S_ISDIR(found.st_mode) and found.st_uid == os.geteuid() and not found.st_mode & 0o022
