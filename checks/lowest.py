"""Print each requirement of pyproject.toml, pinned to the lowest version that it allows."""

import re
import tomllib
from pathlib import Path


def pin(requirement: str) -> str:
    found = re.match(r"([\w.\[\],-]+)>=([\w.]+)", requirement)
    if not found:
        raise ValueError(f"{requirement} must start with its lower bound, as in name>=1.2")
    return "==".join(found.groups())


if __name__ == "__main__":
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    print(*map(pin, project["dependencies"]), sep="\n")
