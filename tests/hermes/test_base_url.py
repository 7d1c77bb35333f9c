from dataclasses import replace

from tests.support.backend import document
from tests.support.hermes import scripted
from tests.support.processes import stored
from tests.support.wire import text_reply

API = "/api/paas/v4"


def test_run_takes_a_base_without_v1_from_hermes_config(hermes, backend):
    inner = scripted(text_reply("Hello."))

    def reply(received):
        is_mounted = received.path.startswith(API)
        return inner(replace(received, path=received.path.replace(API, "/v1"))) if is_mounted else document({}, 404)

    backend.reply = reply
    hermes.configure({"provider": "custom", "base_url": backend.url + API})
    done = hermes.run("Hi")
    assert (done.returncode, "Hello." in done.stdout) == (0, True), done.stderr
    main = [exchange for exchange in stored(hermes.captures) if exchange.role == "main"]
    assert [(exchange.backend, exchange.outcome) for exchange in main] == [(backend.url + API, "ok")]
