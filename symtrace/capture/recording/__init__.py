"""The half of a trace that knows arrays and nodes, and nothing of the user's objects."""
