"""oneDNN on the CPU: each of its implementations in each layout, with the reorders that it needs."""
