import gc
import os
import signal
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.support.backend import Backend
from tests.support.bench import Bench
from tests.support.command import PRODUCT
from tests.support.hermes import HERMES, PROGRAM, Hermes, forked_hermes
from tests.support.memory_disk import quick_folder
from tests.support.offline import loopback_only
from tests.support.postgres import Address, running_server
from tests.support.processes import Served

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=150, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# These cannot tell the two stores apart: other tests run each of their queries on both.
SAME_ON_BOTH_STORES = (
    "tests/captures/checks/test_leaks.py",
    "tests/captures/checks/test_loops.py",
    "tests/captures/checks/test_reply.py",
    "tests/captures/checks/test_tools_ignored.py",
    "tests/captures/prompts/",
    "tests/captures/servers/",
    "tests/captures/test_timing.py",
    "tests/hermes/",
    "tests/proxy/guards/test_guards.py",
    "tests/proxy/launcher/",
    "tests/proxy/listening/",
    "tests/proxy/relay/",
    "tests/proxy/routing/",
    "tests/proxy/telemetry/test_apple.py",
    "tests/proxy/workers/tracing/",
    "tests/replay/kinds/",
    "tests/replay/playback/",
    "tests/replay/runs/",
    "tests/tachograph/cli/test_expected_files.py",
    "tests/tachograph/cli/test_run.py",
    "tests/tachograph/cli/test_run_check.py",
    "tests/tachograph/demo/",
    "tests/tachograph/views/causes/test_endings.py",
    "tests/tachograph/views/causes/test_outputs.py",
    "tests/tachograph/views/test_lost_cache.py",
    "tests/tachograph/views/test_privacy.py",
    "tests/tachograph/views/test_suspect_times.py",
    "tests/test_macos.py",
)


def pytest_addoption(parser):
    parser.addoption("--store", choices=["sqlite", "postgresql"], default="sqlite", help="the store that tests use")
    parser.addoption("--keep-files", action="store_true", help="keep each test's files, in pytest's folder on disk")


def pytest_configure(config):
    # A background job inherits an ignored Ctrl-C, and would pass that on to the programs that tests interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    config.addinivalue_line("markers", "sqlite_only: about SQLite's files, or long and about no store")
    config.addinivalue_line("markers", "fresh_start: what it starts is not forked, as for memory or what `ps` shows")
    config.addinivalue_line("markers", "both_stores: runs on PostgreSQL too, unlike the tests around it")
    config.addinivalue_line("markers", "long: takes ten seconds or more, so it starts first")
    for server, address in zip((PRODUCT, HERMES), getattr(config, "workerinput", {}).get("servers", ()), strict=False):
        server.address = address


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node):
    """The workers share the fork servers."""
    node.workerinput["servers"] = [PRODUCT.address]
    if PROGRAM.exists():
        with loopback_only():
            node.workerinput["servers"].append(HERMES.address)


def pytest_ignore_collect(collection_path, config):
    # All of them would be deselected, and they import much.
    is_real = collection_path == Path(__file__).with_name("real")
    return True if is_real and config.getoption("markexpr") == "not real" else None


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    # What the tests import stays to the end, and the garbage collector would walk it again and again.
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    items.sort(key=lambda item: not item.get_closest_marker("long"))
    # One worker takes them all: the model is converted once, and only one runs at a time.
    for item in items:
        if item.get_closest_marker("model"):
            item.add_marker(pytest.mark.xdist_group("model"))
    if config.getoption("store") == "postgresql":
        config.hook.pytest_deselected(items=[item for item in items if not _runs_on_postgresql(item)])
        items[:] = filter(_runs_on_postgresql, items)


def _runs_on_postgresql(item):
    if item.nodeid.startswith(SAME_ON_BOTH_STORES):
        return item.get_closest_marker("both_stores")
    return "captures" in item.fixturenames and not item.get_closest_marker("sqlite_only")


@pytest.fixture
def tmp_path(request, tmp_path_factory):
    """In memory and gone after the test, except for `real` tests: a sandbox would hide it."""
    if request.config.getoption("keep_files") or request.node.get_closest_marker("real"):
        yield tmp_path_factory.mktemp(request.node.originalname[:30])
    else:
        with quick_folder() as folder:
            # Some tests look at its parent.
            (own := Path(folder, "test").resolve()).mkdir()
            yield own


@pytest.fixture(autouse=True)
def _own_home(tmp_path, monkeypatch):
    """No test may see the developer's store, settings or Hermes."""
    for name in list(os.environ):
        if name.startswith(("TACHOGRAPH_", "PG", "OPENAI_", "CUSTOM_BASE")):
            monkeypatch.delenv(name)
    for name, folder in (("XDG_DATA_HOME", "data"), ("XDG_CONFIG_HOME", "config"), ("HERMES_HOME", "no-hermes")):
        monkeypatch.setenv(name, str(tmp_path / folder))


@pytest.fixture
def captures(request, tmp_path, _own_home):
    """A folder, or the location of a new database. Either will do for Store, `tachograph.open` and --captures."""
    if request.config.getoption("store") == "sqlite":
        yield tmp_path / "captures"
    else:
        server = request.getfixturevalue("postgres")
        with server.database() as name:
            yield Address.of(server.socket_url(name))


@pytest.fixture(scope="session")
def postgres():
    with running_server() as server:
        yield server


@pytest.fixture
def bench(captures):
    bench = Bench(captures)
    yield bench
    bench.store.close()


@pytest.fixture
def offline():
    with loopback_only():
        yield


@pytest.fixture
def new_backend(request):
    if "offline" in request.fixturenames:
        request.getfixturevalue("offline")

    def start(**options):
        backend = Backend(**options)
        request.addfinalizer(backend.close)
        return backend

    return start


@pytest.fixture
def backend(new_backend):
    return new_backend()


@pytest.fixture
def listen(request, tmp_path, captures):
    started = []

    def start(*arguments, folder=None, **options):
        options["may_fork"] = not request.node.get_closest_marker("fresh_start")
        served = Served(arguments, folder or captures, tmp_path / f"served-{len(started)}.log", **options)
        started.append(served)
        request.addfinalizer(served.kill)
        return served

    yield start
    for served in started:
        assert "Traceback" not in served.log
        assert "could not be handled" not in served.log or request.node.name.startswith("test_malformed")


@pytest.fixture
def serve(listen, backend):
    return lambda *arguments, url=None, **options: listen(
        "serve", "--backend", url or backend.url, *arguments, **options
    )


@pytest.fixture
def hermes(request, offline, tmp_path, captures):
    # Some of tests/real/ use a sandbox, which confines only what starts in it.
    is_fresh = request.node.get_closest_marker("fresh_start") or request.node.nodeid.startswith("tests/real/")
    return Hermes(tmp_path, captures, PROGRAM if is_fresh else forked_hermes())
