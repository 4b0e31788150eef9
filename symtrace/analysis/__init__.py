"""What can be worked out of a program without running it."""
