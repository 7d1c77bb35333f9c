import random
import sqlite3
from contextlib import closing

import pytest

from captures.errors import StoreDamaged
from captures.sample import GpuReading, Sample
from captures.store import Store
from captures.store.pacing import Pacer
from captures.store.samples import WHOLE_KEPT_S
from captures.store.upkeep import damage, prune, remove
from tests.support.command import cli, cli_json
from tests.support.damage import pages_of, spoil
from tests.support.processes import stored
from tests.support.recordings import record_long_session
from tests.support.wire import request, text_reply, usage, user

START = 1_000_000


@pytest.fixture
def run(captures):
    return lambda *words, **options: cli_json(*words, "--captures", captures, **options)


@pytest.fixture
def sampled(bench):
    """Two turns of 500 s, in 2,400 s of samples with an uneven draw."""
    chooser, energy, samples = random.Random(0), 0, []
    for second in range(2400):
        energy += chooser.uniform(50, 300)
        hot = second == 777
        gpu = GpuReading(0, "G", temperature_c=95 if hot else chooser.uniform(40, 80), energy_j=energy)
        gpu.throttling = ["power"] if second == 1500 else []
        samples.append(Sample(START + second, chooser.uniform(0, 100), gpus=[gpu]))
    with bench.store.db.writing():
        bench.store.samples.put(samples)
    for at in (600.5, 1200.5):
        reply = text_reply(usage=usage(5, 50))
        bench.put(request(user(f"{at}")), reply, "s", started_at=START + at, duration=500)


def count(bench):
    return bench.store.db.value("SELECT count(*) FROM samples")


def exact_figures(report):
    turns = [(turn["joules"], turn["was_throttled"]) for turn in report["turns"]]
    return turns, report["hardware"]["gpus"][0]["temperature_c"]["peak"]


def test_samples_go_in_three_steps_and_all_before_any_session(bench, sampled, run):
    whole, size = run("report", "s"), bench.store.db.used_bytes()
    assert (exact_figures(whole)[1], whole["hardware"]["is_estimate"]) == (95, False)
    assert all(turn["joules"] for turn in whole["turns"])

    prune(bench.store, before=None, max_bytes=size - 1)
    assert len(bench.store.samples.between(START + 600, START + 1100)) == 501
    assert 1000 < count(bench) < 1400
    prune(bench.store, before=None, max_bytes=bench.store.db.used_bytes() - 1)
    assert count(bench) == 2 * 506

    prune(bench.store, before=None, max_bytes=bench.store.db.used_bytes() - 1)
    thinned = run("report", "s")
    assert 20 < count(bench) < 100
    assert (exact_figures(thinned), thinned["hardware"]["is_estimate"]) == (exact_figures(whole), True)

    removal = prune(bench.store, before=None, max_bytes=bench.store.db.used_bytes() - 1)
    assert (count(bench), removal.sessions) == (0, [])


def test_a_session_that_lives_on_keeps_no_old_samples_and_check_knows(bench, sampled, run):
    removal = prune(bench.store, before=START + 1000, max_bytes=None)
    assert (removal.sessions, removal.samples) == ([], 1000)
    assert run("report", "s")["hardware"]["is_estimate"]
    assert "were pruned" in run("check", "s", "--max-gpu-temp", 90, status=3)["breaches"][0]["reason"]


def test_a_running_proxy_thins_old_samples_a_few_at_a_time(bench, sampled, run, tmp_path):
    whole, counts = run("report", "s"), []
    for second in range(6):
        with bench.store.db.writing():
            bench.store.samples.add([Sample(START + 2400 + WHOLE_KEPT_S + second)])
        counts.append(count(bench))
    assert (counts[0] > 1800, counts[-1] < 120) == (True, True)
    thinned = run("report", "s")
    assert (exact_figures(thinned), thinned["hardware"]["is_estimate"]) == (exact_figures(whole), True)
    cli("export", "-o", tmp_path / "a.tacho", "--captures", bench.folder)
    cli("import", tmp_path / "a.tacho", "--captures", tmp_path / "other")
    assert cli_json("report", "s", "--captures", tmp_path / "other") == thinned


def test_a_dry_run_says_what_the_real_one_does(bench, sampled, run):
    for name in "abc":
        bench.put(request(user(random.Random(name).randbytes(50_000).hex())), session=name)
    before, words = (stored(bench.folder), count(bench)), ("prune", "--max-size", "60KB")
    if not bench.store.location.is_shared:
        words = ("prune", "--max-size", "270KB")
    said = run(*words, "--dry-run")
    assert "Would remove 3 sessions" in cli(*words, "--dry-run", "--captures", bench.folder).stdout
    assert (stored(bench.folder), count(bench)) == before
    assert said == run(*words) | {"dry_run": True}
    assert (said["sessions"], said["samples"]) == (["s", "a", "b"], 2400)


@pytest.fixture
def in_small_steps(bench, monkeypatch):
    record_long_session(bench, "long", 20)
    monkeypatch.setattr(bench.store.db, "batch_bytes", lambda: 40_000)


def test_between_any_two_steps_of_a_removal_the_store_is_sound_and_free(bench, in_small_steps, monkeypatch):
    left = set()

    def look(_):
        assert (bench.store.db.in_transaction, list(damage(bench.store))) == (False, [])
        left.add(len(stored(bench.folder)))

    monkeypatch.setattr(Pacer, "pause_if_due", look)
    assert remove(bench.store, ["long"], []).exchanges == 20
    assert len(left) > 4


def test_a_session_that_gets_a_turn_during_its_removal_is_left(bench, in_small_steps, monkeypatch):
    def record_once(_):
        if len(stored(bench.folder)) < 20:
            monkeypatch.undo()
            bench.put(request(user("Still here")), session="long")

    monkeypatch.setattr(Pacer, "pause_if_due", record_once)
    removal = remove(bench.store, ["long"], [])
    assert (removal.sessions, removal.in_use, list(damage(bench.store))) == ([], ["long"], [])


@pytest.mark.sqlite_only
def test_a_reader_that_stays_does_not_hold_up_a_removal(bench):
    record_long_session(bench, "long", 3)
    with closing(sqlite3.connect(bench.folder / "captures.db")) as reader:
        reader.executescript("BEGIN; SELECT * FROM turns")
        bench.store.db._wait_s = 0.1
        assert remove(bench.store, ["long"], []).sessions == ["long"]


@pytest.mark.sqlite_only
def test_a_bad_page_of_old_samples_does_not_keep_new_ones_out(bench, sampled):
    bench.store.close()
    leaves = [page for page, found in pages_of(bench.folder).items() if found[:2] == ("samples", "leaf")]
    spoil(bench.folder, sorted(leaves)[2], "zeroed")
    new = Sample(START + 2400 + WHOLE_KEPT_S)
    with Store(bench.folder, write=True) as store:
        with pytest.raises(StoreDamaged), store.db.writing():
            store.samples.add([new])
        with store.db.writing():
            store.samples.add([new])
        assert store.samples.between(new.at, new.at) == [new]
