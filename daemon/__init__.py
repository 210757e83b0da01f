"""The process that owns the store. Loads neither NumPy nor a vendor library."""
