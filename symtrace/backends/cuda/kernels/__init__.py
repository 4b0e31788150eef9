"""Fused loops as CUDA C: its source, how it is launched, and how it is compiled."""
