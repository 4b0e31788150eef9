"""What a program costs, as formulas in its sizes. docs/cost.md states the conventions."""
