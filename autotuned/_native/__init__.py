"""Extension modules, built from pyx/."""
