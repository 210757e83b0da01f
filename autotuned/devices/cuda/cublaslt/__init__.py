"""The cuBLASLt library."""
