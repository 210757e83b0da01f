from autotuned.devices.library import Library

def version(library: Library) -> str: ...
def architectures(library: Library) -> list[int]:
    """The compute capabilities that it compiles for, as 90 stands for 9.0."""

def compile_source(library: Library, source: bytes, name: str, options: list[str], form: str) -> bytes:
    """`form` is "CUBIN" or "PTX"."""
