"""Flags, steps and policies: whether to search now."""
