"""What to compute: problems, shape rules, float64 references and the public functions."""
