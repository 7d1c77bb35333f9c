import asyncio
import errno
import os
import shutil
import subprocess
import time
from contextlib import closing
from unittest.mock import Mock

import pytest

from captures.store import Location, Store
from proxy.backend import Backend
from proxy.settings import Settings
from proxy.telemetry.host import Host, is_on_this_machine
from proxy.telemetry.nvidia import Nvidia
from proxy.telemetry.sampler import Sampler
from tests.support.backend import HANG
from tests.support.command import cli, cli_json
from tests.support.gpu import StandIn
from tests.support.processes import COMMAND, eventually
from tests.support.recordings import model_server, record_session, turns_sent
from tests.support.wire import content

has_gpu = Nvidia.find() is not None


@pytest.fixture
def gpu(tmp_path):
    return StandIn(tmp_path)


def test_sampling_begins_once_a_descriptor_is_free(monkeypatch, tmp_path):
    no_descriptor = OSError(errno.EMFILE, "Too many open files")
    monkeypatch.setattr("proxy.telemetry.sampler.Host", Mock(side_effect=[no_descriptor, Host(tmp_path)]))

    async def first_sample():
        recorder = Mock()
        sampler = Sampler(Settings(Backend(""), Location(tmp_path)), recorder, Mock())
        await asyncio.to_thread(eventually, lambda: recorder.add_sample.called)
        await sampler.close()
        return recorder.add_sample.call_args.args[0]

    assert asyncio.run(first_sample()).memory_total_bytes


def test_readings_are_exported_stored_and_reported(serve, backend, gpu, captures):
    def stored_at(celsius, since):
        with Store(captures) as store:
            return [s for s in store.samples.between(since, since + 600) if s.gpus[0].temperature_c == celsius]

    backend.reply, proxy = [content("a"), HANG], serve(env=gpu.env)
    with closing(proxy.open(session="s")):
        eventually(lambda: backend.received)
        since = time.time()
        cool = eventually(lambda: stored_at(60, since))[0]
        gpu.set(80)
        hot = eventually(lambda: stored_at(80, since))[0]
    metrics = proxy.get("/metrics").body.decode()
    assert proxy.metric("host_memory_used_bytes") and hot.gpus[0].energy_j > cool.gpus[0].energy_j
    assert (proxy.metric("gpu_temperature_celsius", gpu="0"), proxy.metric("gpu_power_watts")) == (80, 250)
    assert (proxy.metric("gpu_throttled", gpu="0", cause="thermal"), proxy.metric("gpu_throttled", gpu="1")) == (1, 0)
    assert ('memory_used_bytes{gpu="0"}' in metrics, 'memory_used_bytes{gpu="1"}' in metrics) == (True, False)
    proxy.exchanges()

    first, second = cli_json("report", "s", "--captures", captures)["hardware"]["gpus"]
    assert (60 < first["temperature_c"]["mean"] < 80, first["temperature_c"]["peak"]) == (True, 80)
    assert (second["memory_used_bytes"], first["throttling"], second["throttling"]) == (None, ["thermal"], [])
    checks = [cli("check", "s", "--max-gpu-temp", limit, "--captures", captures) for limit in (80, 79)]
    assert [done.returncode for done in checks] == [0, 3]


def test_with_no_driver_nothing_is_zero_and_the_guard_refuses(serve, backend, bench, tmp_path):
    (tmp_path / "pynvml.py").write_text("def nvmlInit():\n    raise RuntimeError('no driver')\n")
    env, cause = {"PYTHONPATH": str(tmp_path)}, "no NVIDIA, AMD or Apple GPU was found"
    proxy = serve("--max-gpu-temp", "80", env=env)
    error = proxy.send().error
    assert (error["code"], cause in error["message"], cause in proxy.log) == ("no_temperature", True, True)
    assert b"tachograph_gpu" not in proxy.get("/metrics").body
    record_session(bench, "one")
    command = [*COMMAND, "replay", "one", "--backend", backend.url, "--max-gpu-temp", "80", "--captures", bench.folder]
    done = subprocess.run(command, env=os.environ | env, capture_output=True, text=True)
    assert (done.returncode, cause in done.stderr, turns_sent(backend)) == (1, True, [])


def test_the_guard_refuses_while_one_gpu_has_lost_its_temperature(serve, gpu):
    proxy = serve("--max-gpu-temp", "85", env=gpu.env)
    assert proxy.send(session="s").status == 200
    gpu.set("unreadable")
    eventually(lambda: "Requests are refused" in proxy.log)
    assert "GPU 0 no longer gives its temperature" in proxy.send(session="s").error["message"]
    gpu.set(60)
    assert proxy.send(session="s").status == 200


def test_a_backend_on_another_host_is_said_to_be(bench, tmp_path):
    assert [is_on_this_machine(f"http://{host}:1") for host in ("localhost", "[::1]", "box.invalid")] == [
        True,
        True,
        False,
    ]
    bench.put()
    with bench.store.db.writing():
        bench.store.db.run("UPDATE exchanges SET backend = 'http://box.invalid'")
    cli("report", "-o", tmp_path / "r.md", "--captures", bench.folder)
    assert "these readings are not its own" in (tmp_path / "r.md").read_text()


def test_heat_stops_a_session_until_it_is_reset(serve, backend, gpu, captures):
    proxy = serve("--max-gpu-temp", "85", env=gpu.env)
    normal, backend.reply = backend.reply, [content("a"), HANG]
    with closing(proxy.open(session="hot")) as connection:
        eventually(lambda: backend.received)
        gpu.set(90)
        assert b'"code":"thermal"' in connection.getresponse().read()
    assert backend.received[0].freed.wait(60)
    assert "GPU 0 reached 90 °C" in proxy.send(session="other").error["message"]
    backend.reply = normal
    gpu.set(60)
    eventually(lambda: proxy.metric("gpu_temperature_celsius", gpu="0") == 60)
    assert [proxy.send(session=name).status for name in ("hot", "new")] == [422, 200]
    cli("reset", "hot", "--captures", captures)
    assert proxy.send(session="hot").status == 200


def test_heat_pauses_a_replay_until_the_gpu_has_cooled(bench, backend, gpu, monkeypatch):
    record_session(bench, "one")
    backend.reply = model_server()
    gpu.set(90)
    for name, value in gpu.env.items():
        monkeypatch.setenv(name, value)
    command = [*COMMAND, "replay", "one", "--backend", backend.url, "--max-gpu-temp", "85", "--captures", bench.folder]
    with subprocess.Popen(command, stderr=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True) as process:
        assert any("Paused until the GPU cools" in line for line in process.stderr)
        for not_cool_yet in (84, "unreadable"):
            gpu.set(not_cool_yet)
            time.sleep(1.5)
        sent_too_soon = [got.body for got in backend.received if got.body]
        gpu.set(70)
    assert (sent_too_soon, process.returncode, len(turns_sent(backend))) == ([], 0, 3)


@pytest.mark.skipif(not has_gpu, reason="this machine has no NVIDIA GPU")
def test_a_real_gpu_reads_as_nvidia_smi_does():
    query = ["--query-gpu=name,temperature.gpu,memory.total", "--format=csv,noheader,nounits"]
    lines = subprocess.run([shutil.which("nvidia-smi"), *query], capture_output=True, text=True, check=True).stdout
    for line, reading in zip(lines.splitlines(), Nvidia.find().read(), strict=True):
        name, celsius, megabytes = line.split(", ")
        assert (reading.name, reading.temperature_c) == (name, pytest.approx(float(celsius), abs=3))
        assert reading.memory_total_bytes == (
            pytest.approx(int(megabytes) << 20, rel=0.01) if megabytes.isdigit() else None
        )
