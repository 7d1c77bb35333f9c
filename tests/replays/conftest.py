import json

import pytest

from tests.support.processes import cli
from tests.support.recordings import model_server, record_session


@pytest.fixture
def server(new_backend):
    def start(*arguments, **options):
        backend = new_backend()
        backend.reply = model_server(*arguments, **options)
        return backend

    return start


@pytest.fixture
def replay(bench):
    """Runs the command on a store that holds the session `one`. Backends are given by name."""
    record_session(bench, "one", request_headers=[("Authorization", "Bearer recorded"), ("X-Own", "kept")])

    def run(*arguments, status=0, env=None, **backends):
        named = [word for name, b in backends.items() for word in ("--backend", f"{name}={getattr(b, 'url', b)}")]
        done = cli("replay", *arguments, *named, "--captures", bench.folder, "--json", env=env)
        assert done.returncode == status, done.stderr
        return json.loads(done.stdout) if done.stdout else done.stderr

    return run
