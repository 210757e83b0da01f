"""The callers' tensors: where their elements lie, and how their frameworks allocate, copy and order work."""
