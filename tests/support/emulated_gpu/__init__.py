"""Stands in for an NVIDIA GPU where there is none: g++ compiles our kernels, and they run on the CPU's memory.

It shows their indexing, alignment and arithmetic. Races and speed need the real thing.
"""

import ctypes
import functools
import hashlib
import os
import re
import subprocess
import threading
import types
import zlib
from pathlib import Path

from autotuned._native.cuda import Context, Driver
from autotuned.devices.cuda.modules import Modules, _source_text

_HERE = Path(__file__).parent
_BUILT = _HERE.parents[2] / "build" / "emulated-gpu"
_FLAGS = "-std=c++20 -O0 -w -shared -fPIC -fno-gnu-unique -fsanitize=alignment -fsanitize-undefined-trap-on-error"
_FOR_THE_HOST = {
    r'asm\("cvt.f32.f16.*': "wide = __builtin_bit_cast(_Float16, value.bits);",
    r'asm\("cvt.rn.f16.f32.*': "out.bits = __builtin_bit_cast(unsigned short, (_Float16)value);",
    r"extern __shared__ (\w+) (\w+)\[\];": r"static \1*& \2 = (\1*&)dynamic_shared;",
}


def compiled(text, options=()):
    library = _BUILT / f"{hashlib.sha1(repr((text, options, _FLAGS)).encode()).hexdigest()}.so"
    if not library.exists():
        _BUILT.mkdir(parents=True, exist_ok=True)
        draft = f"{library}.{os.getpid()}"
        subprocess.run(["g++", *_FLAGS.split(), *options, "-xc++", "-", "-o", draft], input=text.encode(), check=True)
        os.replace(draft, library)
    return library


class _Modules(Modules):
    def load(self, source, artifacts):
        with self._locks.setdefault(source, threading.RLock()):
            text = (_HERE / "language.h").read_text() + _source_text(source.file)
            for pattern, replacement in _FOR_THE_HOST.items():
                text = re.sub(pattern, replacement, text)
            kernels = dict.fromkeys(re.findall(r"__global__ .*?\)\s+(\w+)\(", text))
            text += "".join(f"LAUNCHER({name})\n" for name in kernels)
            image = bytes(compiled(text, [f"-D{name}={value}" for name, value in source.macros]))
            return self._load_build(source, source.artifact_name("host"), zlib.compress(image))


@functools.cache
def emulated_gpu():
    """What our families need of a device. Searches and checks take the CPU for theirs."""
    driver = ctypes.CDLL(compiled((_HERE / "driver.cpp").read_text()))
    library = types.SimpleNamespace(
        address=lambda symbol: ctypes.cast(getattr(driver, symbol, driver.succeed), ctypes.c_void_p).value
    )
    return types.SimpleNamespace(
        modules=_Modules(Context(Driver(library), 0), "host"), processors=4, most_shared_bytes=48 << 10
    )
