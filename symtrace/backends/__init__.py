"""Programs as callables. Each backend generates one Python function."""
