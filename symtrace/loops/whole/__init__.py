"""Plans a loop, with all that is inside it, as one piece of machine code."""
