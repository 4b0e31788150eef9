"""Programs as callables. Each backend generates one straight-line Python function."""
