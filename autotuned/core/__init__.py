"""The terms that the layers share: problems, operators, devices, families of candidates, and plans."""
