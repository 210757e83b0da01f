from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, find_packages, setup

extensions = [
    Extension(f"autotuned._native.{source.stem}", [str(source)], extra_compile_args=["-O2", "-g0"])
    for source in sorted(Path("pyx").glob("*.pyx"))
]

setup(
    packages=[*find_packages(include=["autotuned", "autotuned.*"]), "autotuned.daemon"],
    package_dir={"autotuned": "autotuned", "autotuned.daemon": "daemon"},
    package_data={"": ["py.typed", "*.pyi", "*.cu", "*.cuh", "*.h", "*.cpp"]},
    ext_modules=cythonize(extensions, include_path=["pyx"], build_dir="build/cython", language_level=3),
)
