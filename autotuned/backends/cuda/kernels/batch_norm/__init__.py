"""Batch norm by kernels of our own, with their launch parameters as the candidates."""
