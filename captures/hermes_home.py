"""Where Hermes keeps its files: a root folder, and under it a home for each profile."""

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
    return [root, *sorted(root.glob("profiles/*"))]


def _named_home(environment: Mapping[str, str]) -> Path:
    return Path(environment.get("HERMES_HOME") or Path(environment.get("HOME") or "~") / ".hermes").expanduser()


def _root(environment: Mapping[str, str]) -> Path:
    home = _named_home(environment)
    return home.parent.parent if home.parent.name == "profiles" else home
