"""The Loop IR, and the passes that lower a program to it."""
