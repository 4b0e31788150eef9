"""Renders a scheduled kernel as LLVM IR."""
