"""Graphs without their Python function: frozen, as plain data, pickled, in files, and as ONNX models."""
