"""What the product's fork server imports, and how a child of it runs the command."""

import os
import pickle
import resource
import runpy
import signal
import socket
import subprocess
import sys
from contextlib import nullcontext
from importlib import import_module
from pathlib import Path
from pkgutil import walk_packages

import tachograph.cli
from tachograph.render import html
from tests.support.starting.server import run_and_exit

_RECORDER = "proxy.workers.recorder"
_COMMANDS_THAT_RECORD = {"serve", "run", "replay", "bench", "trial", "fork", "shrink", "demo"}
_LAZY_IMPORTS = "encodings.idna importlib.readers platformdirs pydantic.type_adapter pynvml"
# Unpickling a context imports the file of tests that has it.
_FOR_CONTEXTS = "hypothesis pytest tests.support.bench tests.support.processes tests.support.scripted_times"

for _name in ("captures", "proxy", "replay", "tachograph"):
    for _module in walk_packages(import_module(_name).__path__, f"{_name}."):
        if not _module.name.endswith("__main__"):
            import_module(_module.name)
for _name in (*_LAZY_IMPORTS.split(), *_FOR_CONTEXTS.split()):
    import_module(_name)
for _name in html._environment().list_templates():
    html._environment().get_template(_name)


def main(patches=nullcontext, under=nullcontext):
    if sys.platform == "linux" and set(sys.argv[1:2]) & _COMMANDS_THAT_RECORD:
        _fork_the_recorder()
    with patches(), under():
        tachograph.cli.main()


def _fork_the_recorder():
    """Forks a child before the command has opened anything. It waits, and is the first recorder that is started."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    if not (pid := os.fork()):
        ours.close()
        run_and_exit(lambda: _become_the_recorder(theirs))
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    theirs.close()

    class Popen(subprocess.Popen):
        def __init__(self, *arguments, **options):
            self._stdin = options.get("stdin")
            super().__init__(*arguments, **options)

        def _execute_child(self, words, *rest):
            if words[-1] != _RECORDER or ours.fileno() < 0:
                return super()._execute_child(words, *rest)
            with ours:
                # What it would inherit at this moment.
                for limit in (resource.RLIMIT_FSIZE, resource.RLIMIT_NOFILE):
                    resource.prlimit(pid, limit, resource.getrlimit(limit))
                inherited = pickle.dumps((signal.pthread_sigmask(signal.SIG_BLOCK, ()), dict(os.environ)))
                socket.send_fds(ours, [inherited], [self._stdin, 2])
            self.pid, self._child_created = pid, True
            return None

    subprocess.Popen = Popen


def _become_the_recorder(connection):
    os.dup2(nothing := os.open(os.devnull, os.O_WRONLY), 1)
    os.close(nothing)
    with connection:
        inherited, descriptors, *_ = socket.recv_fds(connection, 1 << 18, 2)
    if not inherited:
        return
    for descriptor, number in zip(descriptors, (0, 2), strict=True):
        os.dup2(descriptor, number)
        os.close(descriptor)
    mask, environment = pickle.loads(inherited)
    os.environ.clear()
    os.environ.update(environment)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    # Its command line is the server's, so tests know it by this name.
    Path("/proc/self/comm").write_text("recorder")
    runpy.run_module(_RECORDER, run_name="__main__")
