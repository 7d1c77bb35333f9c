"""Lets the real, unmodified Hermes work on one case, in a home of its own and with only the case's tools."""

import asyncio
import json
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

from aiohttp import web

from captures import jsonio
from captures.apis import CHAT
from captures.errors import BadInput
from captures.exchange import Ending, Exchange, Stop, header, new_id
from captures.wire.request import Request, ToolCall
from proxy.http.refusal import OwnReply, Refusal, stop_as_text, stop_reply
from proxy.listening.access import check_user
from proxy.listening.listener import Listener
from proxy.relay.downstream import respond
from proxy.settings import Access
from replay.cases.model import MockTool, run_mock
from replay.runs.case_engine import Attempt, TurnResult
from replay.runs.launch import Launched
from replay.runs.sender import BackendClient

_TOOLSET = "tachograph_contract"
# Hermes will not start with less, and the cases need a fraction of it.
_CONTEXT = 65_536
# Hermes tries a failed request three times.
_RETRIES = 3
# While no request is open. A reply has the run's own deadlines.
_IDLE_S = 120
_PASSED_ON = ("PATH", "LANG", "LC_ALL", "TMPDIR", "LD_LIBRARY_PATH")


def find_hermes(given: str) -> Path:
    """The program itself, a name on PATH, or a folder that holds its environment."""
    path = Path(given).expanduser()
    places = [path, *(path / folder / "hermes" for folder in ("bin", "venv/bin", ".venv/bin", "."))]
    found = next((str(place) for place in places if place.is_file()), None) or shutil.which(given)
    if not found or not os.access(found, os.X_OK):
        raise BadInput(f"{given} is not a program that can be run; give the path of `hermes`, as `which hermes` prints")
    return Path(found).absolute()


def hermes_version(program: Path) -> str:
    with tempfile.TemporaryDirectory(prefix="tachograph-hermes-") as home:
        # Nothing listens on the discard port.
        command, env = [str(program), "--version"], _environment(Path(home), "http://127.0.0.1:9")
        try:
            done = subprocess.run(command, env=env, stdin=subprocess.DEVNULL, capture_output=True, timeout=_IDLE_S)
        except (OSError, subprocess.TimeoutExpired) as error:
            raise BadInput(f"{program} cannot be run: {getattr(error, 'strerror', 'it does not answer')}") from error
    found = re.search(r"(?i)hermes\D{0,20}(\d+\.\d[\w.]*)", done.stdout.decode(errors="replace"))
    if done.returncode or not found:
        raise BadInput(f"{program} does not answer `--version` as Hermes does; give the path of `hermes`")
    return found[1]


async def drive_hermes(
    program: Path, attempt: Attempt, prompt: str, tools: Sequence[MockTool], steps: int
) -> tuple[list[TurnResult], str | None]:
    """The replies that it got, and what went wrong on its own side."""
    endpoint = HermesEndpoint(attempt.session, attempt.client, tools, steps)
    listener = Listener(endpoint.handle)
    origin = f"http://127.0.0.1:{await listener.open('127.0.0.1', 0)}"
    with tempfile.TemporaryDirectory(prefix="tachograph-hermes-", ignore_cleanup_errors=True) as folder:
        home = Path(folder)
        _write_home(home / ".hermes", origin + endpoint.prefix, attempt.model or "default", tools)
        command = [str(program), "chat", "-Q", "--ignore-rules", "-t", _TOOLSET, "-q", prompt]
        hermes = Launched(shlex.join(command), _environment(home, origin), folder)
        try:
            await endpoint.wait(hermes)
        finally:
            await hermes.stop()
            await listener.close()
    turns = [await attempt.take(exchange) for exchange in endpoint.exchanges]
    # A request that failed and was tried again with success is no step.
    return [turn for turn in turns if not turn.failure or turn is turns[-1]], endpoint.problem


class HermesEndpoint:
    """What Hermes takes for its backend. Each reply is timed on its way in, and handed on when it is whole."""

    def __init__(self, session: str, client: BackendClient, tools: Sequence[MockTool], steps: int) -> None:
        self._session, self._client, self._tools, self._steps = session, client, tools, steps
        # Web pages can reach the port, and the backend's key is behind it.
        self.prefix = f"/{new_id()}"
        self.exchanges: list[Exchange] = []
        self.problem: str | None = None
        self._open = self._seen = 0
        self._is_over = False

    async def wait(self, hermes: Launched) -> None:
        idle_s, seen = 0.0, 0
        while hermes.is_running and not self._is_over:
            await asyncio.sleep(0.05)
            idle_s, seen = 0 if self._open or seen != self._seen else idle_s + 0.05, self._seen
            if idle_s > _IDLE_S:
                self.problem = f"Hermes sent nothing for {_IDLE_S} s: {hermes.last_lines}"
                return
        if not self.exchanges and not self.problem:
            self.problem = f"Hermes sent no request: {hermes.last_lines}"

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        if not request.raw_path.startswith(self.prefix + "/"):
            return respond(Refusal(403, "forbidden", "this address serves one benchmark case").reply)
        try:
            await check_user(Access(), request, "use a benchmark's address")
        except Refusal as refusal:
            return respond(refusal.reply)
        path, body = request.raw_path.removeprefix(self.prefix), await request.content.read()
        self._open, self._seen = self._open + 1, self._seen + 1
        try:
            if path == "/tool":
                call = jsonio.loads(body)
                return web.Response(text=run_mock(self._tools, ToolCall(None, call["name"], call["arguments"])))
            if path == CHAT.path:
                return respond(await self._turn(body))
            return respond(_relayed(await self._client.send(self._session, body or None, path)))
        finally:
            self._open -= 1

    async def _turn(self, body: bytes) -> OwnReply:
        sent = jsonio.loads(body)
        offered = sorted(tool["function"]["name"] for tool in sent.get("tools") or [])
        # Hermes' own tools act on this machine, so a model must never be offered them here.
        if offered != sorted(tool.name for tool in self._tools) and (offered or not self.exchanges):
            self.problem = f"Hermes did not take the case's tools from its plugin; it offers {offered or 'none'}"
        elif offered and not self._has_enough():
            self.exchanges.append(exchange := await self._client.send(self._session, body, is_ours=False))
            self._is_over = exchange.stop is not None
            return _relayed(exchange)
        self._is_over = True
        return stop_as_text(Stop("budget", "the case is over"), Request(stream=bool(sent.get("stream"))))

    def _has_enough(self) -> bool:
        answered = sum(one.ending is Ending.COMPLETE and one.status == 200 for one in self.exchanges)
        return answered >= self._steps or len(self.exchanges) >= self._steps + _RETRIES


def _relayed(exchange: Exchange) -> OwnReply:
    if exchange.stop:
        return stop_reply(exchange.stop)
    if exchange.ending is not Ending.COMPLETE:
        return Refusal(502, "backend_unreachable", exchange.error or "the reply broke off").reply
    content_type = header(exchange.response_headers, "content-type").partition(";")[0] or "application/json"
    return OwnReply(exchange.status or 502, content_type, exchange.response_body)


def _write_home(home: Path, root: str, model: str, tools: Sequence[MockTool]) -> None:
    plugin = home / "plugins" / _TOOLSET
    plugin.mkdir(parents=True)
    (plugin / "__init__.py").write_bytes(files(__package__).joinpath("hermes_plugin.py").read_bytes())
    context = {"context_length": _CONTEXT, "ollama_num_ctx": _CONTEXT}
    functions = [tool.definition()["function"] for tool in tools]
    # JSON is YAML too.
    documents = {
        plugin / "plugin.yaml": {"name": _TOOLSET, "version": "1", "description": "Mock tools of a benchmark case"},
        plugin / "tools.json": {"url": f"{root}/tool", "toolset": _TOOLSET, "tools": functions},
        home / "config.yaml": {
            "model": {"provider": "custom", "base_url": f"{root}/v1", "default": model, **context},
            "plugins": {"enabled": [_TOOLSET]},
            "tools": {"tool_search": False},
            "auxiliary": {"title_generation": {"enabled": False}},
        },
    }
    for path, document in documents.items():
        path.write_text(json.dumps(document), encoding="utf-8")


def _environment(home: Path, dead_end: str) -> dict[str, str]:
    """None of the user's keys or settings. Hermes' look-ups of updates and model lists go to a dead end."""
    return {
        **{name: os.environ[name] for name in _PASSED_ON if name in os.environ},
        **dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"), dead_end),
        **dict.fromkeys(("NO_PROXY", "no_proxy"), "127.0.0.1"),
        "HOME": str(home),
        "HERMES_HOME": str(home / ".hermes"),
        "HERMES_DISABLE_LAZY_INSTALLS": "1",
        "TIRITH_ENABLED": "false",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
