"""The proxies that traced code holds, and NumPy's functions expressed as ops."""
