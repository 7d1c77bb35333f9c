import re

import click
import pytest

from tachograph.cli import COMMANDS, tachograph
from tachograph.cli.config import members_of
from tachograph.cli.topics import TOPICS
from tests.support.command import cli, cli_json
from tests.support.ports import dead_url


def sections(text):
    """The first word of each entry, by heading."""
    found = re.findall(r"(?m)^(\w[\w ]*):\n((?:  .*\n?)+)", text)
    return {heading: re.findall(r"(?m)^  (?:-\w, )?([\w-]+)", body) for heading, body in found}


def leaves(command):
    members = members_of(command).values()
    return [leaf for member in members for leaf in leaves(member)] if members else [command]


def test_each_command_is_listed_once_under_its_job():
    jobs = sections(cli("--help", status=0).stdout.partition("\nCommands:\n")[2])
    assert [name for names in jobs.values() for name in names] == list(COMMANDS)
    assert {"replay", "trial", "fork"} <= set(jobs["Compare models and backends"])


def test_each_option_is_listed_once_and_each_topic_names_real_options():
    everywhere = set()
    for command in leaves(tachograph):
        topics = sections(command.get_help(click.Context(command)))
        flags = [max(p.opts, key=len) for p in command.params if isinstance(p, click.Option) and not p.hidden]
        assert sorted(flag for listed in topics.values() for flag in listed) == sorted([*flags, "--help"])
        assert max(map(len, topics.values())) <= 10, command.name
        everywhere.update(flags)
    assert {f"--{name}" for names in TOPICS.values() for name in names.split()} <= everywhere


@pytest.mark.parametrize(("words", "topic"), [(["bench", "sweep"], "Overrides"), (["search"], "Filters")])
def test_an_option_stands_under_what_it_means_in_that_command(words, topic):
    assert "--model" in sections(cli(*words, "--help", status=0).stdout)[topic]


@pytest.mark.parametrize(
    ("words", "env", "config", "repeats"),
    [
        ([], {}, "", 3),
        (["--repeats", 2], {"TACHOGRAPH_RUNS": "4"}, "", 2),
        (["--runs", 2], {}, "repeats = 5", 2),
        ([], {"TACHOGRAPH_REPEATS": "4"}, "runs = 5", 4),
        ([], {}, "repeats = 5\n[bench.sweep]\nruns = 2", 2),
    ],
)
def test_a_sweep_takes_repeats_and_runs(tmp_path, words, env, config, repeats):
    (path := tmp_path / "config.toml").write_text(config)
    receipt = cli_json("bench", "sweep", "--backend", dead_url(), "--config", path, *words, env=env, status=1)
    assert receipt["contract"]["repeats"] == repeats
