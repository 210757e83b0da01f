"""This process's problems: when each is looked up or searched, and how a call reaches its plan."""
