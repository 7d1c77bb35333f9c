import json
import subprocess

import pytest

from tests.pages.test_telemetry import StandIn
from tests.real.conftest import DIRECT, program, running
from tests.support.processes import eventually, free_port
from tests.support.wire import call, call_reply, usage

pytestmark = pytest.mark.real


def test_promtool_is_content_and_prometheus_answers_a_query(serve, backend, tmp_path):
    proxy = serve(env=StandIn(tmp_path).env)
    backend.reply = call_reply(call("nope"), usage=usage(5, 7))
    proxy.send(), proxy.send()
    eventually(lambda: proxy.metric("requests_total") == 2 and proxy.metric("host_cpu_ratio"))
    lint = [program("prometheus", "usr", "bin", "promtool"), "check", "metrics"]
    checked = subprocess.run(lint, input=proxy.get("/metrics").body, capture_output=True)
    assert (checked.returncode, checked.stdout + checked.stderr) == (0, b"")

    job = {"job_name": "t", "scrape_interval": "1s", "static_configs": [{"targets": [f"127.0.0.1:{proxy.port}"]}]}
    (tmp_path / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))
    address = f"127.0.0.1:{free_port()}"
    command = [program("prometheus", "usr", "bin", "prometheus"), f"--web.listen-address={address}"]
    command += [f"--config.file={tmp_path / 'prometheus.yml'}", f"--storage.tsdb.path={tmp_path / 'series'}"]
    query = f"http://{address}/api/v1/query?query=sum(tachograph_findings_total)"
    with running(command, f"http://{address}/-/ready", tmp_path / "prometheus.log"):
        (answer,) = eventually(lambda: json.load(DIRECT.open(query))["data"]["result"], 60)
    assert answer["value"][1] == "2"
