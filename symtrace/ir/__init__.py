"""The program that a trace makes: values, nodes, effects, regions and what it reads from outside."""
