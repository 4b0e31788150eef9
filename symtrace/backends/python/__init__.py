"""The one writer of Python. A backend changes what it writes through a `Target`, and never subclasses it."""
