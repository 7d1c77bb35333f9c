"""A real PostgreSQL server of the tests' own, on loopback and on a socket."""

import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import quote

import psutil

from captures.exchange import new_id
from captures.store.location import Location
from tachograph.places import captures_location
from tests.support.hermes import TOOLS_FOLDER
from tests.support.ports import reserved_port
from tests.support.processes import eventually

# With characters that a URL has to escape.
PASSWORD = "tide@table/9%"
# The server refuses to run as root.
_OWNER = {"user": 65534, "group": 65534, "extra_groups": []} if os.geteuid() == 0 else {}


class Address(Location):
    """A database's location that can stand wherever a test puts a store's folder."""

    @classmethod
    def of(cls, url):
        location = captures_location(url)
        return cls(location.folder, location.url, location.secrets)

    def __reduce__(self):
        # A child process gets a plain location, and need not import the tests.
        return Location, (self.folder, self.url, self.secrets)

    def __fspath__(self):
        return self.url


class Server:
    def __init__(self, folder, *, is_durable):
        programs = TOOLS_FOLDER / "postgresql"
        assert programs.exists(), f"{programs} is missing; `make test-real` installs it"
        self.folder, self.port, self._process = folder, reserved_port(for_good=True), None
        if _OWNER:
            # The clone may be in a home that only root can enter.
            programs = shutil.copytree(programs, folder / "programs", symlinks=True)
            os.chown(folder, _OWNER["user"], _OWNER["group"])
        (self.bin,) = programs.glob("usr/lib/postgresql/*/bin")
        libraries = ":".join(map(str, [*programs.glob("usr/lib/*-linux-*"), *programs.glob("lib/*-linux-*")]))
        self.env = {"PATH": os.defpath, "LD_LIBRARY_PATH": libraries, "LC_ALL": "C.UTF-8", "TZ": "UTC"}
        self._options = {"cwd": folder, "env": self.env, "stdin": subprocess.DEVNULL, **_OWNER}
        # Only the owner of the folder can reach the socket. Loopback is open to every user, so it asks a password.
        initdb = [self.bin / "initdb", "-D", "data", "-U", "admin", "--auth-local=trust", "--auth-host=scram-sha-256"]
        done = subprocess.run([*initdb, "--no-sync"], capture_output=True, text=True, **self._options)
        assert done.returncode == 0, done.stderr
        self._settings = {"listen_addresses": "127.0.0.1", "port": self.port, "unix_socket_directories": folder}
        self._settings |= {"fsync": "on" if is_durable else "off", "dynamic_shared_memory_type": "mmap"}

    def start(self):
        import psycopg

        def is_ready():
            assert self._process.poll() is None, self.log
            with suppress(psycopg.OperationalError):
                return self.sql("SELECT 1")

        settings = [f"--{name}={value}" for name, value in self._settings.items()]
        with (self.folder / "log").open("ab") as log:
            command = [self.bin / "postgres", "-D", "data", *settings]
            self._process = subprocess.Popen(command, stdout=log, stderr=log, **self._options)
        eventually(is_ready, 60)

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def sql(self, statement, database="postgres"):
        import psycopg

        with psycopg.connect(self.socket_url(database), autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def socket_url(self, database):
        """This one can also be reached from the network that `offline` makes."""
        return f"postgresql://admin@:{self.port}/{database}?host={self.folder}"

    def url(self, database, password=PASSWORD):
        """As an ordinary role, which owns the database and no more."""
        return f"postgresql://recorder:{quote(password, safe='')}@127.0.0.1:{self.port}/{database}"

    @contextmanager
    def database(self, options=""):
        name = f"test_{new_id()}"
        self.sql(f"CREATE DATABASE {name} OWNER recorder {options}")
        yield name
        self.sql(f"DROP DATABASE IF EXISTS {name} WITH (FORCE)")

    @contextmanager
    def killed(self):
        """As a power cut would, but for what the kernel has yet to write."""
        processes = self._signal(signal.SIGKILL)
        self._process.wait()
        eventually(lambda: not any(map(is_running, processes)))
        try:
            yield
        finally:
            self.start()

    @contextmanager
    def frozen(self):
        """Its connections stay open and new ones are accepted, and nothing is answered."""
        processes = self._signal(signal.SIGSTOP)
        try:
            eventually(lambda: all(map(_stands_still, processes)))
            yield
        finally:
            has_stayed = all(map(_stands_still, processes))
            self._signal(signal.SIGCONT)
            assert has_stayed, "something else woke the server"

    def stop(self):
        if self._process:
            self._process.send_signal(signal.SIGQUIT)
            self._process.wait(60)

    def _signal(self, number):
        parent = psutil.Process(self._process.pid)
        # Or it might start another child meanwhile.
        parent.suspend()
        eventually(lambda: _stands_still(parent))
        processes = [*parent.children(), parent]
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(number)
        return processes


def _stands_still(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() in (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE)
    return True


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


@contextmanager
def running_server(*, is_durable=False):
    # Not under pytest's folder, which only its own user can enter, and whose path may be too long for a socket.
    with tempfile.TemporaryDirectory(prefix="tachograph-pg-") as folder:
        server = Server(Path(folder), is_durable=is_durable)
        try:
            server.start()
            server.sql(f"CREATE ROLE recorder LOGIN PASSWORD '{PASSWORD}'")
            yield server
        finally:
            server.stop()
