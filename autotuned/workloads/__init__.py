"""Files and built-in lists of problems."""
