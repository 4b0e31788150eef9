"""Graphs as people read them."""
