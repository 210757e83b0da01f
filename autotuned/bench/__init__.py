"""What runs inside a user's script under `autotuned bench` and `autotuned tune -- COMMAND`."""
