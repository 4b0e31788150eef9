"""Prints a pip constraint for each lower bound in pyproject.toml, as in `numpy==2.1`."""

import re
import tomllib
from pathlib import Path

settings = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text())
project = settings["project"]
groups = [
    settings["build-system"]["requires"],
    project["dependencies"],
    *project["optional-dependencies"].values(),
]
bounds = (re.match(r"([\w.-]+).*?>=([\w.]+)", requirement) for group in groups for requirement in group)
print(*sorted({f"{bound[1]}=={bound[2]}" for bound in bounds if bound}), sep="\n")
