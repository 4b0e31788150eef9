"""The core ops, the builder that emits them, and what every op's rule is written with."""
