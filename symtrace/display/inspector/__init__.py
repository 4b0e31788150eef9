"""The HTML views of graphs, guards, costs and jitted functions."""
