"""What Hermes' fork server imports. Hermes' own modules read its home as they load, so each child imports those."""

import ctypes
import gc
import os
import sys
from functools import cache
from importlib import import_module
from pathlib import Path

_LIBRARIES = """
asyncio charset_normalizer croniter dotenv http.server httpcore httpx openai openai.resources prompt_toolkit
requests rich.console rich.markdown rich.panel rich.table sqlite3 tarfile unittest.mock websockets.asyncio.client yaml
"""

for _name in _LIBRARIES.split():
    import_module(_name)

# Each start parses the source of every tool, to see which to import.
_registry = import_module("tools.registry")
_registry._module_registers_tools = cache(_registry._module_registers_tools)
for _path in Path(_registry.__file__).resolve().parent.glob("*.py"):
    _registry._module_registers_tools(_path)


_environ, _kept = ctypes.c_void_p.in_dll(ctypes.CDLL(None), "environ"), []


def _put_variable(name, value=None):
    """Hermes sets variables while its other threads read them in C, and glibc frees the list that they are reading."""
    variables = {**os.environb, os.fsencode(name): value}
    lines = [b"%s=%s" % (name, os.fsencode(value)) for name, value in variables.items() if value is not None]
    _kept.append(listed := (ctypes.c_char_p * (len(lines) + 1))(*lines))
    _environ.value = ctypes.addressof(listed)


def main():
    os.putenv = os.unsetenv = _put_variable
    # Collections are a third of a short run.
    gc.disable()
    sys.argv[0] = str(Path(sys.executable).with_name("hermes"))
    # The server needed the tests' folder. Hermes must not find the product there.
    sys.path.pop()
    sys.exit(import_module("hermes_cli.main").main())
