"""A program's dataflow as inline SVG, styled by drawing.css. Start at `figures.py`."""
