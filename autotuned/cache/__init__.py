"""Keys, records, the wire protocol, the client and snapshots. Loads neither NumPy nor a vendor library."""
