import pytest

from captures.sample import GpuReading, Sample, Thinned
from tachograph.views.energy import Energy
from tests.support.command import cli, cli_json
from tests.support.recordings import model_server, record_session
from tests.support.wire import text_reply, usage


def draw_power(bench, start, seconds):
    """Two GPUs, at 250 W together."""
    samples = [
        Sample(start + at, gpus=[GpuReading(0, "G", energy_j=200 * at), GpuReading(1, "G", energy_j=50 * at)])
        for at in range(seconds + 1)
    ]
    with bench.store.db.writing():
        bench.store.samples.add(samples)


def test_energy_is_of_turns_that_ran_alone_for_long_enough_and_were_sampled(bench, captures, tmp_path):
    draw_power(bench, 1000, 20)
    for at, seconds in ((1001.25, 2), (1005, 2), (1006, 2), (1010, 0.4), (1019, 5)):
        bench.put(chunks=text_reply(usage=usage(5, 100)), session="s", started_at=at, duration=seconds)
    report = cli_json("report", "s", "--captures", captures)
    assert [turn["joules"] for turn in report["turns"]] == [500, None, None, None, None]
    assert (report["hardware"]["joules_per_token"], report["hardware"]["turns_with_energy"]) == (5, 1)
    cli("report", "s", "-o", page := tmp_path / "report.md", "--captures", captures, status=0)
    assert "if its address is a tunnel" in page.read_text()


def test_a_runs_energy_is_given_for_each_backend_and_for_the_machine(bench, backend, captures):
    record_session(bench, "one", turns=1)
    backend.reply = model_server(lambda _: [0.5, *text_reply(usage=usage(5, 100))])
    receipt = cli_json("replay", "one", "--backend", backend.url, "--repeats", 1, "--captures", captures)
    with bench.store.db.writing():
        bench.store.db.run("DELETE FROM samples")
    draw_power(bench, receipt["started_at"] - 1, round(receipt["ended_at"] - receipt["started_at"]) + 3)
    report = cli_json("report", "last-run", "--captures", captures)
    (own,), whole = report["backends"], report["hardware"]
    assert own["joules_per_token"] > 0
    assert (whole["joules_per_token"], whole["turns_with_energy"]) == (own["joules_per_token"], 1)


@pytest.mark.parametrize(
    ("traits", "shown"),
    [
        ({"power_is_estimate": True}, ["| GPU 0 power | ~40.0 W", "~0.8 J |", "models this GPU"]),
        ({"power_includes_cpu": True}, ["| GPU 0 power, CPU included | 40.0 W", "~0.8 J (CPU included)"]),
    ],
)
def test_energy_from_power_is_an_estimate_and_readings_are_named_for_what_they_are(bench, tmp_path, traits, shown):
    gpu = GpuReading(0, "G", memory_used_bytes=1 << 30, power_w=40, is_memory_shared=True, **traits)
    with bench.store.db.writing():
        bench.store.samples.add([Sample(1000 + at, gpus=[gpu], swap_used_bytes=3 << 30) for at in range(9)])
    bench.put(chunks=text_reply(usage=usage(5, 100)), session="s", started_at=1001.25, duration=2)
    report = cli_json("report", "s", "--captures", bench.folder)
    assert [(turn["joules"], turn["joules_is_estimate"]) for turn in report["turns"]] == [(80, True)]
    assert report["hardware"]["energy_is_estimate"]
    cli("report", "s", "-o", tmp_path / "r.md", "--captures", bench.folder)
    page = (tmp_path / "r.md").read_text().replace("\\", "")
    assert [text for text in [*shown, "| Swap | 3.0 GB", "memory, shared with the CPU"] if text not in page] == []


def test_no_energy_is_made_up_across_missing_readings_but_thinned_ones_still_give_an_estimate():
    def joules(kind):
        return Energy([kind(at, gpus=[GpuReading(0, power_w=10)]) for at in (0, 1, 30, 31)]).between(0.5, 30.5)

    assert (joules(Sample), joules(Thinned)) == (None, 300)


@pytest.mark.parametrize(
    ("card", "expected"),
    [
        ({"utilisation_percent": 90}, (200, False, False)),
        ({"utilisation_percent": 0}, (250, True, True)),
        ({"is_asleep": True}, (50, True, True)),
    ],
)
def test_an_apu_adds_its_power_unless_a_card_beside_it_did_the_work(card, expected):
    apu = GpuReading(1, utilisation_percent=20, power_w=50, power_includes_cpu=True)
    counter = None if "is_asleep" in card else 200
    energy = Energy(
        [Sample(at, gpus=[GpuReading(0, energy_j=counter and counter * at, **card), apu]) for at in range(3)]
    )
    assert (energy.between(0.5, 1.5), energy.is_estimate, energy.includes_cpu) == expected
