"""Equivalent problems that may run faster, on any backend."""
