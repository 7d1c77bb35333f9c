"""The `tachograph` command. Each subcommand is a file here, and imports what is heavy only when it runs."""

import os
import sys
from difflib import get_close_matches
from importlib import import_module
from typing import Any, NoReturn

import click

from captures.errors import BadInput, NotFound, StoreRefused, TachographError
from tachograph.cli.output import ignore_stderr_failures, open_closed_streams, remark
from tachograph.cli.topics import list_options_by_topic

USAGE_ERROR = 2
COMMANDS_BY_JOB = {
    "Record an agent": {
        "run": "Run an agent through the proxy.",
        "serve": "Run the proxy, for any client.",
        "demo": "Record and replay a short conversation, with simulated backends.",
        "reset": "Lift a guard's stop from a session.",
    },
    "See why a run was slow or failed": {
        "explain": "Say why a run was slow or failed, and what to change.",
        "show": "Show a session: turns, calls, findings and where the time went.",
        "report": "Write a report of a session or a run.",
        "ui": "Serve the monitor for a store, with no proxy.",
        "shrink": "Reduce a failing request to a small one, for a bug report.",
    },
    "Look across sessions": {
        "sessions": "List the recorded sessions.",
        "search": "Find words in all that was said.",
        "stats": "Sum up turns, tokens, speed and failures by model, backend, tool or day.",
    },
    "Compare models and backends": {
        "replay": "Send recorded sessions to other backends, and compare them.",
        "trial": "Run the real task several times on each backend, in a sandbox.",
        "fork": "Go on live from a recorded turn, with its files and history.",
        "bench": "Run a benchmark: contract, probe, sweep or tasks.",
        "scores": "Attach another harness's scores to a session, and rank them.",
        "runs": "List replays, trials and benchmarks, or show one again.",
        "diff": "Put two sessions or backends side by side.",
    },
    "Test in CI": {
        "check": "Check a session against limits, for CI.",
        "playback": "Serve a recorded session as if it were a backend.",
    },
    "Look after the store": {
        "export": "Write exchanges as JSON Lines, a bundle, CSV, Parquet, HAR and more.",
        "import": "Take in a bundle, HAR, request JSON Lines or a claude-tap trace.",
        "reanalyse": "Rebuild figures and findings from the raw bytes.",
        "verify": "Check that everything stored reads back exactly.",
        "rm": "Remove sessions or runs for good.",
        "prune": "Remove old sessions, by age or by size.",
    },
    "Set up": {
        "completion": "Print a shell's completion script.",
    },
}
COMMANDS = {name: line for commands in COMMANDS_BY_JOB.values() for name, line in commands.items()}


class _OnDemand(click.Group):
    """Only the command that runs is imported, and the list of commands imports none."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        # `import` cannot name a module.
        command: click.Command = import_module(f"{__name__}.{cmd_name.replace('import', 'import_files')}").command
        command.short_help = COMMANDS[cmd_name]
        list_options_by_topic(command)
        return command

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if not ctx.resilient_parsing and args[0] not in COMMANDS and (near := get_close_matches(args[0], COMMANDS, 1)):
            ctx.fail(f"No such command {args[0]!r}. Did you mean {near[0]!r}?")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, COMMANDS))
        # Scripts find the commands by this heading.
        formatter.write_paragraph()
        formatter.write_heading("Commands")
        for job, commands in COMMANDS_BY_JOB.items():
            with formatter.section(job):
                formatter.write_dl([(name.ljust(width), line) for name, line in commands.items()])


@click.group(cls=_OnDemand, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="tachograph")
def tachograph() -> None:
    """Record an agent's traffic to a local model, and see why a run was slow or failed.

    \b
      tachograph run --backend http://127.0.0.1:11434 -- hermes chat
      tachograph explain last

    Every option can also come from a TACHOGRAPH_* variable or from the config file.
    """


def main() -> NoReturn:
    open_closed_streams()
    ignore_stderr_failures()
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="replace")
    try:
        status = tachograph.main(prog_name="tachograph", standalone_mode=False)
        sys.stdout.flush()
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        status = USAGE_ERROR
    except click.ClickException as error:
        remark(_explained(error))
        status = error.exit_code
    except click.Abort:
        status = 130
    except TachographError as error:
        remark(str(error))
        is_a_mistake = isinstance(error, BadInput | NotFound | StoreRefused)
        status = USAGE_ERROR if is_a_mistake else getattr(error, "exit_status", 1)
    except OSError as error:
        if not isinstance(error, BrokenPipeError):
            remark(f"{error.filename or 'cannot go on'}: {error.strerror or error}")
        # Or Python would try to flush again as it exits, and print a traceback.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 1
    sys.exit(status or 0)


def _explained(error: click.ClickException) -> str:
    message = " ".join(error.format_message().split())
    parameter, context = getattr(error, "param", None), getattr(error, "ctx", None)
    # An argument has no variable.
    is_in_environment = parameter and parameter.envvar and parameter.envvar in os.environ
    if parameter and is_in_environment and not any(word.startswith(tuple(parameter.opts)) for word in sys.argv):
        message = f"{message} (from {parameter.envvar})"
    return f"{message} See `{context.command_path} --help`." if context and message[-1] in ".?" else message
