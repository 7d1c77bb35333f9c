import os

import pytest

from captures.sample import GpuReading
from proxy.telemetry import amd, gpus
from tests.support.gpu import APU, CARD, MACHINES, write_card
from tests.support.processes import eventually


@pytest.fixture
def machine(tmp_path, monkeypatch):
    monkeypatch.setattr(amd, "CARDS", tmp_path)
    monkeypatch.setattr(gpus, "SOURCES", (amd.Amd,))
    return gpus.Gpus()


def test_cards_and_apus_are_read_in_order_and_other_entries_are_not(machine, tmp_path):
    asleep = CARD | {"power/runtime_status": "suspended", "product_name": "Radeon"}
    cards = {"card0": {"vendor": "0x8086"}, "card2": CARD, "card2-DP-1": CARD, "card10": APU, "card11": asleep}
    for name, files in cards.items():
        write_card(tmp_path, name, files)
    assert machine.read() == [
        GpuReading(0, "AMD GPU 0x744c", 97, 2 << 30, 8 << 30, 61.5, 250),
        GpuReading(
            1, "AMD APU 0x744c", 97, 42 << 30, 72 << 30, 61.5, 90, is_memory_shared=True, power_includes_cpu=True
        ),
        GpuReading(2, "Radeon", is_asleep=True),
    ]


@pytest.mark.parametrize("nonsense", ["", "N/A", "-1", "nan", "9" * 400, "\x1b[2J", "²"])
def test_nonsense_is_unknown(machine, tmp_path, nonsense):
    write_card(tmp_path, "card0", dict.fromkeys(CARD, nonsense) | {"vendor": "0x1002", "device": "0x1"})
    assert machine.read() == [GpuReading(0, "AMD GPU 0x1")]


def test_a_read_that_hangs_leaves_the_gpu_unknown_until_it_ends(machine, tmp_path, monkeypatch):
    monkeypatch.setattr(gpus, "_WAIT_S", 0.2)
    busy = write_card(tmp_path, "card0", CARD) / "gpu_busy_percent"
    assert machine.read()[0].temperature_c == 61.5
    busy.unlink()
    os.mkfifo(busy)
    assert machine.read() == machine.read() == [GpuReading(0, "AMD GPU 0x744c")]
    assert "does not answer" in machine.why_no_temperature(0)
    with busy.open("w"):
        busy.unlink()
    assert eventually(lambda: machine.read()[0].temperature_c) == 61.5


def test_a_sleeping_card_is_let_wake_and_then_guarded(serve, tmp_path):
    write_card(tmp_path, "card0", CARD | {"power/runtime_status": "suspended"})
    proxy = serve("--max-gpu-temp", "60", env={"PYTHONPATH": MACHINES, "STAND_IN_CARDS": str(tmp_path)})
    assert proxy.send().status == 200
    write_card(tmp_path, "card0", APU)
    eventually(lambda: proxy.metric("gpu_power_watts", includes_cpu="true") == 90)
    assert proxy.metric("gpu_memory_used_bytes", shared="true") == 42 << 30
    assert "GPU 0 reached 61.5 °C" in proxy.send().error["message"]
