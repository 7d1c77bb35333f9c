"""The metrics, the alerts and the dashboard, on a real Prometheus."""

import json
import math
import re
import subprocess
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlencode

import pytest
import yaml

from tests.support.backend import document
from tests.support.collector import Collector
from tests.support.gpu import StandIn
from tests.support.ports import reserved_port
from tests.support.processes import eventually
from tests.support.programs import program
from tests.support.servers import DIRECT, running
from tests.support.wire import CHAT, call, call_reply, called, content, ending, request, result, said, usage, user

pytestmark = pytest.mark.real

DEPLOY = Path(__file__).parents[2] / "deploy"
PROMETHEUS = DEPLOY / "prometheus"
(GROUP,) = yaml.safe_load((PROMETHEUS / "alerts.yml").read_text())["groups"]
DASHBOARD = json.loads((DEPLOY / "grafana" / "dashboards" / "tachograph.json").read_text())
QUERIES = {(p["title"], t["refId"]): t["expr"] for p in DASHBOARD["panels"] for t in p.get("targets", ())}
VARIABLES = DASHBOARD["templating"]["list"]
# What Grafana puts in their place when the dashboard opens.
AS_OPENED = {"__range": "3h", "__rate_interval": "1m"} | {
    variable["name"]: variable.get("allValue") or variable["current"]["value"] for variable in VARIABLES[1:]
}
TOKEN = {"X-Tachograph-Token": "t0ken"}


def promtool(*arguments, **options):
    done = subprocess.run([program("prometheus", "usr", "bin", "promtool"), *arguments], capture_output=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def test_each_alert_is_seen_to_fire_and_not_to_fire():
    promtool("test", "rules", PROMETHEUS / "alerts.test.yml")
    cases = yaml.safe_load((PROMETHEUS / "alerts.test.yml").read_text())["tests"]
    seen = {(check["alertname"], bool(check["exp_alerts"])) for case in cases for check in case["alert_rule_test"]}
    assert seen == {(rule["alert"], fires) for rule in GROUP["rules"] for fires in (True, False)}


@contextmanager
def prometheus_scraping(proxy, folder):
    """With the deployed configuration, but for the address, the paths and the pace."""
    config = yaml.safe_load((PROMETHEUS / "prometheus.yml").read_text())
    config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    config["rule_files"] = [str(PROMETHEUS / name) for name in config["rule_files"]]
    (job,) = config["scrape_configs"]
    job["static_configs"] = [{"targets": [f"127.0.0.1:{proxy.port}"]}]
    job["authorization"]["credentials_file"] = str(folder / "token")
    (folder / "token").write_text("t0ken")
    (folder / "prometheus.yml").write_text(json.dumps(config))
    port = reserved_port()
    address = f"127.0.0.1:{port}"
    command = [program("prometheus", "usr", "bin", "prometheus"), f"--web.listen-address={address}"]
    command += [f"--config.file={folder / 'prometheus.yml'}", f"--storage.tsdb.path={folder / 'series'}"]

    def ask(query, **chosen):
        query = re.sub(r"\$(\w+)", lambda name: (AS_OPENED | chosen)[name[1]], query)
        with DIRECT.open(f"http://{address}/api/v1/query?{urlencode({'query': query})}") as answer:
            found = [(series["metric"], float(series["value"][1])) for series in json.load(answer)["data"]["result"]]
        return [(labels, value) for labels, value in found if math.isfinite(value)]

    with running(command, port, "/-/ready"):
        yield ask


def one_session(proxy, main, aux, name):
    """Five requests: one with a good and a bad call, two between which a cache is lost, an error and a guard's stop."""
    counts, calls = usage(100, 11, cached=60), (call(), call("nope", id="c2"))
    main.reply = [0.3, *call_reply(*calls, usage=counts)]
    proxy.send(request(user(name)), name, headers=TOKEN)
    lost = {"usage": usage(1000, 11, cached=600), "timings": {"prompt_ms": 250}}
    aux.reply = [0.3, *(step for _ in range(11) for step in (content("word "), 0.02)), ending(**lost)]
    proxy.send(request(user("other"), model="small"), f"{name}-2", f"/b/aux{CHAT}", headers=TOKEN)
    proxy.send(
        request(user("other"), said("word " * 11), user("more"), model="small"),
        f"{name}-2",
        f"/b/aux{CHAT}",
        headers=TOKEN,
    )
    main.reply = document({"error": "busy"}, 503)
    proxy.send(request(user("again")), name, headers=TOKEN)
    failed = (called(*calls), result({"error": "no"}), result({"error": "no"}, "c2"))
    assert proxy.send(request(user(name), *failed), name, headers=TOKEN).status == 422


def test_every_query_of_the_dashboard_and_the_alerts_has_data(listen, backend, new_backend, tmp_path, request):
    aux, collector = new_backend(), Collector()
    request.addfinalizer(collector.close)
    options = ("--backend", f"main={backend.url}", "--backend", f"aux={aux.url}", "--route", "small=aux")
    env = StandIn(tmp_path).env | {"TACHOGRAPH_TOKEN": "t0ken"}
    proxy = listen("serve", *options, "--max-errors", "1", "--otlp-endpoint", collector.url, env=env)

    with prometheus_scraping(proxy, tmp_path) as ask:
        eventually(lambda: ask("tachograph_host_cpu_ratio"), 60)
        for number in range(1, 4):
            one_session(proxy, backend, aux, f"s{number}")
            eventually(lambda: ask(f"sum(tachograph_outcomes_total) == {5 * number}"))  # noqa: B023
        assert promtool("check", "metrics", input=proxy.get("/metrics", headers=TOKEN).body) == b""

        answers = {key: ask(query) for key, query in QUERIES.items()}
        assert [key for key, found in answers.items() if not found] == []
        # Only what tells of trouble, or of a moment, may be zero.
        all_zero = {title for (title, _), found in answers.items() if not any(value for _, value in found)}
        assert all_zero <= {"Not stored", "Requests in flight", "Recorder backlog", "Trouble a minute"}
        for panel in DASHBOARD["panels"]:
            for target in panel.get("targets", ()):
                in_legend = set(re.findall(r"{{(\w+)}}", target.get("legendFormat", "")))
                assert all(in_legend <= labels.keys() for labels, _ in answers[panel["title"], target["refId"]])

        def value(title, **chosen):
            return ask(QUERIES[title, "A"], **chosen)[0][1]

        # increase() extrapolates by the moments of the scrapes, so the panel's counter is checked without it.
        counter = re.sub(r"increase\((.*)\[\S+\]\)", r"\1", QUERIES["Requests", "A"])
        assert ask(counter)[0][1] == 15
        assert value("Backend errors") == pytest.approx(1 / 5)
        assert (value("Backend errors", backend="main"), value("Backend errors", backend="aux")) == (
            pytest.approx(1 / 3),
            0,
        )
        assert (value("Valid tool calls"), value("Invalid tool calls")) == pytest.approx((0.5, 0.5))
        assert value("Share of the prompt from the cache", model="small") == pytest.approx(0.6)
        assert value("GPU memory") == 0.25

        for variable in (variable for variable in VARIABLES if variable["type"] == "query"):
            selector, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
            assert all(label in labels for labels, _ in ask(selector) or [({}, 0)])
        # The rules' own tests invent their series, so they would not notice a metric or a label that is renamed.
        for rule in GROUP["rules"]:
            for selector in re.findall(r"\b(?:tachograph_\w+|up)(?:{[^}]*})?", rule["expr"]):
                assert ask(selector), selector
        assert eventually(
            lambda: ask('ALERTS{alertname="TachographGuardStopped", alertstate="firing", code="error_cap"}')
        )
