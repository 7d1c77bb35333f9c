"""Makes Python import from a try's copy what it would import from the original folder.

Without mounts, this text is each try's `sitecustomize`. It runs in the user's own Pythons, which may be old.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from typing import Any


def lead_to_copy(original: str, copy: str, scratch: str) -> None:
    from importlib.util import spec_from_file_location

    def moved(path: str) -> str:
        real = os.path.realpath(path) + os.sep
        # The scratch folder may itself lie in the original.
        is_original = real.startswith(original + os.sep) and not real.startswith(scratch + os.sep)
        return copy + real[len(original) : -1] if is_original else path

    def find_in_copy(path: str) -> Any:
        """For the folders that a `.pth` file or a namespace package names."""
        if (place := moved(path)) == path:
            raise ImportError
        for hook in hooks:
            try:
                return hook(place)
            except ImportError:
                continue
        return None

    def redirect(finder: Any) -> None:
        """For an install that maps each package to its file."""
        find = finder.find_spec

        def find_spec(name: str, *words: Any, **options: Any) -> ModuleSpec | None:
            spec: ModuleSpec | None = find(name, *words, **options)
            if not (spec and spec.has_location and spec.origin) or (file := moved(spec.origin)) == spec.origin:
                return spec
            return spec_from_file_location(name, file) if os.path.exists(file) else None  # noqa: PTH110

        finder.find_spec = find_spec

    hooks = list(sys.path_hooks)
    sys.path_hooks.insert(0, find_in_copy)
    sys.path_importer_cache.clear()
    for finder in sys.meta_path:
        if hasattr(finder, "find_spec") and not finder.__module__.startswith("_frozen_importlib"):
            redirect(finder)
    _run_the_hidden_one()


def _run_the_hidden_one() -> None:
    """Homebrew's Python, for one, needs its own `sitecustomize`."""
    here = os.path.dirname(__file__)  # noqa: PTH120 (pathlib would slow each start)
    sys.path[:] = [entry for entry in sys.path if entry != here]
    own = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, own)
