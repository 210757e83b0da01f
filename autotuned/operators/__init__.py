"""One folder for each operator. registry.py lists them."""
