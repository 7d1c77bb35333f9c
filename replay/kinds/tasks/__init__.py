"""Scored cases. All are answered first and judged afterwards, so that a judge's model is loaded once."""

import asyncio
import json
import logging
from dataclasses import replace

from captures.apis.reader import read_reply
from captures.exchange import Ending, new_id
from captures.jsonio import Json, shorten
from captures.store import Location, Store
from captures.wire.request import Request
from proxy.backend import Backend
from proxy.settings import Overrides
from replay.cases.graders import GRADER_ERROR
from replay.cases.model import Case
from replay.kinds import Kind
from replay.kinds.tasks import judges
from replay.kinds.tasks.judges import Answer, TaskFacts, TaskResult, Verdict
from replay.kinds.tasks.receipt import TasksPlan, TasksReceipt, TasksState
from replay.ranking.table import RankingSettings as RankingSettings
from replay.runs.case_engine import Attempt, BenchEngine, Fault, TurnResult, fault_of, user
from replay.runs.case_engine import BenchPlan as BenchPlan
from replay.runs.engine import RunInputs, in_parallel
from replay.runs.plan import Target
from replay.runs.readiness import Readiness, check_readiness
from replay.runs.rows import Result, load_results
from replay.runs.sender import BackendClient
from replay.runs.state import RunState

log = logging.getLogger("tachograph")

# A judge that fails this often in a row is not asked again, or a hung one would cost a deadline for each answer.
_MAX_JUDGE_FAILURES = 5


class TasksEngine(BenchEngine):
    run: TasksState
    plan: TasksPlan

    def prepare(self, store: Store) -> None:
        super().prepare(store)
        self.plan.check_only_tools([tool.name for tool in case.tools] for case in self.plan.cases)
        # By name, each with its credentials. Only the user can give them.
        self.judges: dict[str, Backend] = {}

    async def attempt(self, attempt: Attempt) -> None:
        case, answers = self.plan.cases[attempt.unit.source], []
        messages = judges.opening(case)
        for turn in case.turns:
            messages.append(user(turn.user))
            steps = case.max_steps if case.run_tools else 1
            turns = await attempt.converse(messages, case.tools, steps, max_tokens=case.max_tokens)
            # A user's pattern may take a second, and other cases may be streaming.
            fault = await asyncio.to_thread(fault_of, turn.expect, turns, f"{case.system or ''}\n{turn.user}")
            answers.append(_answer(turns, fault, turn.expect.has_code_grader, case))
            if turns[-1].failure:
                break
        attempt.result.category, attempt.result.facts = case.category, TaskFacts(answers=answers)
        settle(attempt.result, answers, case)

    async def conclude(self) -> None:
        for judge in self.plan.judges:
            await self.judge(judge)

    async def judge(self, judge: Target, *, afresh: bool = False) -> bool:
        """Asks about each answer that it has not been asked about. False if it did not start."""
        cases = {case.id: case for case in self.plan.cases}
        results = await self.context.with_store(lambda store: load_results(store, self.run.id, TaskResult))
        due = [r for r in results if r.source in cases and _to_judge(r, cases[r.source], None if afresh else judge)]
        if not due and not afresh:
            return True
        trial = _replaced_question(judge, due, cases) if afresh else None
        if (client := await self._judge_client(judge, trial, afresh=afresh)) is None:
            return False
        failures: list[bool] = []

        async def ask(result: TaskResult) -> None:
            case = cases[result.source]
            self.on_progress(f"{judge.name} judges {result.backend}: {result.source}", 0)
            await self.pause_if_hot()
            for position in _to_judge(result, case, None if afresh else judge):
                if failures[-_MAX_JUDGE_FAILURES:] == [True] * _MAX_JUDGE_FAILURES:
                    verdict = Verdict(None, f"not asked, after {_MAX_JUDGE_FAILURES} failures in a row")
                else:
                    question = judges.question_for(case, result.answers, position)
                    verdict, has_failed = await self._verdict(judge, client, question)
                    failures.append(has_failed)
                result.answers[position].verdicts[judge.name] = verdict
            settle(result, result.answers, case)
            await self.keep(result.to_row())

        await in_parallel(ask, due, self.plan.concurrency)
        return True

    async def _judge_client(self, judge: Target, trial: list[Json] | None, *, afresh: bool) -> BackendClient | None:
        """With a `trial`, the judge must answer that question too: a server lists its models whatever is asked for."""
        backend = self.judges[judge.name]
        plain = self.context.client_for(backend, Overrides())
        session = self.session(f"judge-{judge.name}")
        readiness = await check_readiness(plain, session, judge.overrides.model, [], self.plan.ready_timeout)
        client = self.context.client_for(backend, replace(judge.overrides, model=readiness.model))
        if trial and readiness.status == "ok":
            verdict, has_failed = await self._verdict(judge, client, trial)
            readiness = Readiness("startup_failure", verdict.reason) if has_failed else readiness
        if readiness.status == "ok" or not afresh:
            self.run.judge_readiness[judge.name] = readiness
            self.plan.judges = list(({known.name: known for known in self.plan.judges} | {judge.name: judge}).values())
            await self.save()
        if readiness.status != "ok":
            log.warning("The judge %s did not start, and gives no verdict: %s", judge.name, readiness.reason)
            return None
        return client

    async def _verdict(self, judge: Target, client: BackendClient, messages: list[Json]) -> tuple[Verdict, bool]:
        body = json.dumps({"messages": messages, "stream": True}).encode()
        exchange = await client.send(f"{self.run.id}.judge-{judge.name}.{new_id()[:8]}", body)
        reply = read_reply(exchange, Request())
        problem = (exchange.stop and exchange.stop.reason) or reply.error
        if problem or not (reply.finished and exchange.ending is Ending.COMPLETE):
            return Verdict(None, shorten(problem or exchange.error or "the reply ended early", 300), exchange.id), True
        return Verdict(*judges.read_verdict(reply), exchange.id), False


class RejudgeEngine(TasksEngine):
    """Puts the stored answers before judges again. A known judge replaces its verdicts, once it has answered."""

    def __init__(self, captures: Location, run: RunState, judges: list[Target]) -> None:
        super().__init__(captures, run, RunInputs({}))
        self._targets, self.planned, self.settled = judges, 0, 0
        # Those that did not start.
        self.absent: list[str] = []

    async def execute(self) -> None:
        async with self.context:
            self.run.head.writer = self.context.recorder.writer
            await self.save()
            self.absent = [judge.name for judge in self._targets if not await self.judge(judge, afresh=True)]
            self.run.head.writer = None
            await self.save()


def _answer(turns: list[TurnResult], fault: Fault | None, is_graded: bool, case: Case) -> Answer:
    last = turns[-1]
    if fault is None and case.run_tools and last.reply.calls and len(turns) == case.max_steps > 1:
        fault = ("too_many_steps", f"it was still calling tools after {case.max_steps} requests")
    mode, detail = fault or (None, None)
    return Answer(
        text=last.reply.content,
        steps=[[{"name": call.name, "arguments": call.arguments} for call in turn.reply.calls] for turn in turns],
        reasoning_chars=sum(len(turn.reply.reasoning) for turn in turns),
        is_whole=not last.failure,
        passed=None if mode == GRADER_ERROR else False if fault else is_graded or None,
        mode=mode,
        detail=detail,
    )


def _to_judge(result: TaskResult, case: Case, judge: Target | None) -> list[int]:
    return [
        position
        for position, (turn, answer) in enumerate(zip(case.turns, result.answers, strict=False))
        if answer.is_whole and judges.criteria_of(turn.expect) and not (judge and judge.name in answer.verdicts)
    ]


def _replaced_question(judge: Target, results: list[TaskResult], cases: dict[str, Case]) -> list[Json] | None:
    """One on which a judge of this name has a verdict to lose."""
    for result in results:
        for position, answer in enumerate(answers := result.answers):
            if judge.name in answer.verdicts and answer.verdicts[judge.name].passed is not None:
                return judges.question_for(cases[result.source], answers, position)
    return None


def settle(result: Result, answers: list[Answer], case: Case) -> None:
    """Judges decide only where a turn has a rubric. Without a verdict, such a turn rests on its other graders."""
    open_because, number = None, 0
    for turn, answer in zip(case.turns, answers, strict=False):
        # As `show` numbers the request that brought the answer.
        number += len(answer.steps)
        place = f"turn {number}: " if len(case.turns) > 1 else ""
        verdicts = list(answer.verdicts.values())
        judged = judges.majority([verdict.passed for verdict in verdicts]) if turn.expect.judge else None
        if answer.passed is False:
            return result.decide(answer.mode, f"{place}{answer.detail}")
        if judged is False:
            return result.decide("judged_wrong", place + next(v.reason for v in verdicts if v.passed is False))
        if answer.mode == GRADER_ERROR:
            open_because = f"{place}{answer.detail}"
        elif turn.expect.judge and judged is None and answer.passed is None:
            open_because = "only a judge can decide it, and no majority of judges has"
    result.decide(None)
    if open_because:
        result.score, result.detail = None, open_because
    return None


KIND = Kind("bench tasks", TasksPlan, TasksEngine, TasksReceipt, TasksState)
