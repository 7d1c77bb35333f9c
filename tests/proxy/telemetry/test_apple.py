import json
import os
import signal
import subprocess

import psutil
import pytest

from captures.sample import GpuReading
from proxy.telemetry.apple.programs import combined, from_ioreg, from_macmon
from tests.support.gpu import IOREG, MACMON, Mac
from tests.support.processes import COMMAND, eventually
from tests.support.recordings import model_server, record_session


def test_macmon_before_0_8_leaves_utilisation_to_ioreg():
    (ioreg,) = from_ioreg(IOREG.encode().splitlines())
    (old,) = from_macmon([b'{"temp": {"gpu_temp_avg": 50}, "gpu_power": 0, "gpu_usage": [400, 0.1]}'])
    expected = GpuReading(0, "Apple M4 Max", 88, 4 << 30, None, 50, 0, is_memory_shared=True, power_is_estimate=True)
    assert combined(ioreg, old) == [expected]


def test_nonsense_is_no_reading():
    values = [None, True, "50", -1, float("nan"), float("inf"), 10**400, [], {}]
    records = [{"temp": {"gpu_temp_avg": value}, "gpu_power": value, "gpu_active_ratio": value} for value in values]
    records += [*values, {"temp": 5}, {"temp": {"gpu_temp_avg": 0}}]
    lines = [b"\xff", b"[" * 100_000, b"{", *(json.dumps(record).encode() for record in records)]
    assert [*from_macmon(lines), *from_ioreg(lines)] == []
    assert list(from_ioreg([b'"model" = "\x1b[2J" "Device Utilization %"=101'])) == [GpuReading(0)]


@pytest.mark.fresh_start
def test_a_mac_is_read_and_guarded_and_its_programs_end_with_the_proxy(serve, tmp_path):
    mac = Mac(tmp_path)
    proxy = serve("--max-gpu-temp", "80", env=mac.env)
    assert proxy.send().status == 200
    eventually(lambda: proxy.metric("gpu_memory_used_bytes", shared="true") == 4 << 30)
    assert (proxy.metric("gpu_power_watts", estimate="true"), proxy.metric("gpu_utilisation_ratio")) == (30, 0.9)
    metrics = proxy.get("/metrics").body
    assert (b"host_swap_used_bytes" in metrics, b"gpu_energy" in metrics, b"throttled" in metrics) == (
        True,
        False,
        False,
    )
    mac.set(MACMON | {"temp": {"gpu_temp_avg": 90}})
    eventually(lambda: proxy.metric("gpu_temperature_celsius") == 90)
    assert proxy.send().error["code"] == "thermal"
    proxy.process.terminate()
    eventually(lambda: not mac.processes())


def test_without_macmon_the_guard_says_to_install_it(serve, tmp_path):
    proxy = serve("--max-gpu-temp", "80", env=Mac(tmp_path, macmon=None).env)
    assert "brew install macmon" in proxy.send().error["message"]
    assert proxy.metric("gpu_utilisation_ratio") == 0.88


@pytest.mark.parametrize("script", ["trap '' TERM PIPE; sleep 600 & wait", "yes nonsense", "cat /dev/zero"])
@pytest.mark.fresh_start
def test_programs_that_misbehave_harm_no_request_and_do_not_outlive_a_killed_proxy(serve, tmp_path, script):
    started = tmp_path / "started"
    mac = Mac(tmp_path, **dict.fromkeys(("ioreg", "macmon"), f"touch '{started}'; {script}"))
    proxy = serve(env=mac.env)
    eventually(started.exists)
    assert (proxy.send().status, b"tachograph_gpu" in proxy.get("/metrics").body) == (200, False)
    proxy.process.send_signal(signal.SIGKILL)
    eventually(lambda: not mac.processes())


def test_a_macmon_that_dies_is_started_again(serve, tmp_path):
    once = tmp_path / "once"
    mac = Mac(tmp_path, macmon=f"mkdir '{once}' && exit 1; echo '{json.dumps(MACMON)}'")
    proxy = serve(env=mac.env)
    assert eventually(lambda: proxy.metric("gpu_temperature_celsius")) == 71.5


def test_a_killed_helper_leaves_no_program_behind(serve, tmp_path):
    pid = tmp_path / "pid"
    mac = Mac(tmp_path, macmon=f"echo $$ > '{pid}'; echo '{json.dumps(MACMON)}'; exec sleep 600")
    proxy = serve(env=mac.env)
    eventually(lambda: proxy.metric("gpu_temperature_celsius"))
    macmon = psutil.Process(int(pid.read_text()))
    macmon.parent().kill()
    eventually(lambda: macmon not in mac.processes())
    assert proxy.send().status == 200


def test_a_receipt_names_the_gpu(bench, backend, tmp_path):
    record_session(bench, "one", turns=1)
    backend.reply, mac = model_server(), Mac(tmp_path)
    command = [*COMMAND, "replay", "one", "--backend", backend.url, "--json", "--captures", bench.folder]
    done = subprocess.run(command, env=os.environ | mac.env, capture_output=True, check=True)
    assert json.loads(done.stdout)["host"]["gpus"] == ["Apple M4 Max"]
    eventually(lambda: not mac.processes())
