"""Fused loops: what fusion produces, and what each kernel backend renders."""
