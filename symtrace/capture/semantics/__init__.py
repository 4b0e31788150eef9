"""Python's own protocols, step by step, for any object that traced code may hold."""
