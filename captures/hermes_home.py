"""Where Hermes keeps its files: a root folder, and under it a home for each profile."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path


def active_home(environment: Mapping[str, str], profile: str = "") -> Path:
    """`profile` is the one that the command names."""
    home, root = _named_home(environment), _root(environment)
    if not profile and home == root:
        with suppress(OSError):
            profile = (root / "active_profile").read_text(errors="replace").strip()
    return home if not profile else root if profile == "default" else root / "profiles" / profile.lower()


def every_home(environment: Mapping[str, str]) -> list[Path]:
    root = _root(environment)
    with suppress(OSError):
        return [root, *sorted((root / "profiles").iterdir())]
    return [root]


def _named_home(environment: Mapping[str, str]) -> Path:
    home = environment.get("HERMES_HOME") or f"{environment.get('HOME') or '~'}/.hermes"
    # Path's own method raises for a user who has no home, as in some containers.
    return Path(os.path.expanduser(home))  # noqa: PTH111


def _root(environment: Mapping[str, str]) -> Path:
    home = _named_home(environment)
    return home.parent.parent if home.parent.name == "profiles" else home
