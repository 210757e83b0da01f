"""The native hook: C++ that runs the drop-in's routes without Python, built for the installed PyTorch."""
