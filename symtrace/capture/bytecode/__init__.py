"""Reading and rewriting CPython's bytecode. Nothing here knows of a trace's state."""
