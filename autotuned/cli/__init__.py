"""The `autotuned` command."""
