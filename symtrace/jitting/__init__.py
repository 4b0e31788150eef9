"""What `jit` does beyond calling a replay: its cache, retracing, and the parts of a function."""
