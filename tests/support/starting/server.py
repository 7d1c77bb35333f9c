"""Starts a Python program by forking a server that has done its imports, which are most of a short run.

The child has its own arguments, environment, folder, standard streams and session, and the caller's network and mounts.
It differs from a fresh start in what Python reads as it starts, in its memory, and in what `ps` shows of it.
Hermes' Python runs this file too, so it uses only the standard library.
"""

import atexit
import ctypes
import gc
import os
import pickle
import select
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from contextlib import ExitStack, suppress
from functools import cached_property, partial
from importlib import import_module
from pathlib import Path

_NAMESPACES = ("net", "mnt") if sys.platform == "linux" else ()
# Taken before any test changes it, since the first to need a server would otherwise change it for all.
_ENVIRONMENT = dict(os.environ)
_READ_AT_THE_START = ("PYTHON", "SSL_", "LD_", "LC_", "LANG")


def can_fork(env):
    """False if the environment would make a fresh Python differ from the server."""
    return all(value == _ENVIRONMENT.get(name) for name, value in env.items() if name.startswith(_READ_AT_THE_START))


class Server:
    """Starts when it is first needed, and ends with this process. To use another process's, set `address`.

    `module` does the imports. Its `main` is called in each child.
    """

    def __init__(self, python, module):
        self._command, self._lock, self._process = [python, "-P", __file__, module], threading.Lock(), None

    @cached_property
    def address(self):
        with self._lock:
            if not self._process:
                self._folder = tempfile.TemporaryDirectory(prefix="tachograph-forks-", dir="/tmp")
                with socket.socket(socket.AF_UNIX) as listener:
                    listener.bind(f"{self._folder.name}/socket")
                    listener.listen()
                    options = {"stdin": subprocess.PIPE, "pass_fds": [listener.fileno()], "env": _ENVIRONMENT}
                    self._process = subprocess.Popen([*self._command, str(listener.fileno())], **options)
                atexit.register(self._end)
        return f"{self._folder.name}/socket"

    def _end(self):
        self._process.communicate()
        self._folder.cleanup()


class Forked:
    """A child of a server, with the methods of `subprocess.Popen`. `options` are pickled, and given to `main`."""

    def __init__(self, address, words, streams, env, cwd=None, **options):
        self.args, self.returncode, self._lock = words, None, threading.Lock()
        # Pickled twice, so that only the child imports what the options need.
        order = pickle.dumps((words, dict(env), Path.cwd() / (cwd or ""), options))
        self._connection = socket.socket(socket.AF_UNIX)
        self._connection.connect(address)
        with ExitStack() as stack:
            # A test's thread may have namespaces of its own.
            spaces = [stack.enter_context(Path("/proc/thread-self/ns", kind).open("rb")) for kind in _NAMESPACES]
            socket.send_fds(self._connection, [b"."], [file.fileno() for file in (*streams, *spaces)])
        self._connection.sendall(pickle.dumps(order))
        self.pid = self._read_number()

    def poll(self):
        with suppress(subprocess.TimeoutExpired):
            return self.wait(0)

    def wait(self, timeout=None):
        if self.returncode is None:
            if not select.select([self._connection], [], [], timeout)[0]:
                raise subprocess.TimeoutExpired(self.args, timeout)
            with self._lock:
                if self.returncode is None:
                    self.returncode = self._read_number()
                    self._connection.close()
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def _read_number(self):
        data = self._connection.recv(4, socket.MSG_WAITALL)
        assert data, "the fork server has ended"
        return int.from_bytes(data, signed=True)


def stand_in(address):
    """For a program that the product starts: this process passes its signals to the child, and ends as that does."""
    child = Forked(address, sys.argv, (sys.stdin, sys.stdout, sys.stderr), os.environ)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT):
        signal.signal(number, lambda number, _: os.kill(child.pid, number))
    if (status := child.wait()) < 0:
        with suppress(OSError):
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    os._exit(status)


def run_and_exit(main):
    """Ends as Python does, but without taking its modules apart, which would copy every page."""
    try:
        main()
        status = 0
    except SystemExit as ending:
        status = ending.code or 0
        if not isinstance(status, int):
            print(status, file=sys.stderr)
            status = 1
    except BaseException:
        traceback.print_exc()
        status = 1
    try:
        threading._shutdown()
        atexit._run_exitfuncs()
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        os._exit(status)


def _serve(listener, main):
    """Until stdin closes. A child whose caller has gone is killed."""
    woken, wake = socket.socketpair()
    wake.setblocking(False)
    signal.set_wakeup_fd(wake.fileno())
    signal.signal(signal.SIGCHLD, lambda *_: None)
    # Ctrl-C ends the tests, and their end closes stdin.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    callers, ready = {}, []
    while sys.stdin not in ready:
        ready = select.select([sys.stdin, listener, woken, *callers.values()], [], [])[0]
        for pid in [pid for pid, caller in callers.items() if caller in ready or sys.stdin in ready]:
            with suppress(ProcessLookupError):
                os.killpg(pid, signal.SIGKILL)
        if woken in ready:
            woken.recv(4096)
        for pid in list(callers):
            if (ended := os.waitpid(pid, os.WNOHANG))[0]:
                with callers.pop(pid) as caller, suppress(OSError):
                    caller.sendall(os.waitstatus_to_exitcode(ended[1]).to_bytes(4, signed=True))
        if listener in ready:
            caller = listener.accept()[0]
            try:
                descriptors = socket.recv_fds(caller, 1, 3 + len(_NAMESPACES))[1]
                with caller.makefile("rb") as file:
                    order = pickle.load(file)
            except (EOFError, OSError):
                continue
            if not (pid := os.fork()):
                signal.set_wakeup_fd(-1)
                for other in (listener, woken, wake, *callers.values()):
                    other.close()
                run_and_exit(partial(_become, caller, descriptors, order, main))
            callers[pid] = caller
            for descriptor in descriptors:
                os.close(descriptor)


def _become(caller, descriptors, order, main):
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.setsid()
    with caller:
        caller.sendall(os.getpid().to_bytes(4))
    for number, descriptor in enumerate(descriptors[:3]):
        os.dup2(descriptor, number)
    sys.stdin = sys.__stdin__ = os.fdopen(0, closefd=False)
    sys.stdout = sys.__stdout__ = os.fdopen(1, "w", closefd=False)
    sys.stderr = sys.__stderr__ = os.fdopen(2, "w", buffering=1, errors="backslashreplace", closefd=False)
    for kind, descriptor in zip(_NAMESPACES, descriptors[3:], strict=True):
        if not os.path.samestat(os.fstat(descriptor), Path("/proc/self/ns", kind).stat()):
            assert ctypes.CDLL(None).setns(descriptor, 0) == 0
    for descriptor in descriptors:
        os.close(descriptor)
    sys.argv, environment, folder, options = pickle.loads(order)
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(folder)
    tempfile.tempdir = None
    time.tzset()
    main(**options)


if __name__ == "__main__":
    gc.disable()
    sys.path.append(str(Path(__file__).parents[3]))
    _main = import_module(sys.argv[1]).main
    # Otherwise a collection in a child would touch, and so copy, every page.
    gc.freeze()
    gc.enable()
    _serve(socket.socket(fileno=int(sys.argv[2])), _main)
