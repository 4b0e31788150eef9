"""A graph that is called during a trace."""
