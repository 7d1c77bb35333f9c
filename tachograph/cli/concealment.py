"""Takes a store's password out of what other processes, children and receipts can see of this one."""

import os
import sys
from contextlib import suppress
from pathlib import Path

from captures.errors import StoreRefused
from captures.store.location import is_url, split_url
from tachograph.cli.output import remark

_VARIABLE = "TACHOGRAPH_CAPTURES"
_STATUS = Path("/proc/self/stat")


def conceal_passwords(chosen: str | None) -> None:
    """In the URL that is used, and in one that it overrides."""
    for url in filter(None, {chosen, os.environ.get(_VARIABLE)}):
        if not is_url(url):
            continue
        try:
            shown, secrets = split_url(url)
            if not secrets:
                continue
        except StoreRefused:
            shown = ""
        is_argument = any(url in word for word in sys.argv)
        sys.argv[:] = [word.replace(url, shown) for word in sys.argv]
        if os.environ.get(_VARIABLE) == url:
            os.environ[_VARIABLE] = shown
        if not _overwrite(os.fsencode(url), os.fsencode(shown)) and is_argument:
            remark(f"On this system, other users can see the password in --captures. Put the URL in {_VARIABLE}.")


def _overwrite(old: bytes, new: bytes) -> bool:
    """`ps` reads the arguments and the environment from where the kernel put them. False if it does not say where."""
    import ctypes

    with suppress(OSError, ValueError):
        bounds = list(map(int, _STATUS.read_bytes().rpartition(b")")[2].split()[45:49]))
        for start, end in zip(bounds[::2], bounds[1::2], strict=True):
            if 0 < start < end:
                text = ctypes.string_at(start, end - start)
                ctypes.memmove(start, text.replace(old, new[: len(old)].ljust(len(old))), len(text))
        return any(bounds)
    return False
