"""Benchmarks and checks. Run each from the repository root, as `python -m tools.NAME`."""
