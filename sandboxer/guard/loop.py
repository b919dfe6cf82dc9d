"""Notices an agent that goes round in circles."""

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sandboxer.guard.actions import scripts, tools_called
from sandboxer.guard.history import History, before, fingerprint
from sandboxer.guard.steps import Decision, Step, block

LONGEST_CYCLE = 8
PATIENCE = 4  # times as many rounds, while the results keep changing
_WARNINGS = 2  # a loop is confirmed when the agent has been told this often, and goes on
_SLEEP = re.compile(r"(?:^|[;&|({\n]|\bdo|\bthen)[ \t]{0,40}sleep[ \t]+(\d*\.?\d+)([mhd]?)")
_WAITING_TOOL = re.compile(r"(^|_)(wait|sleep)|^(task|bash)output$|^write_stdin$|^schedulewakeup$")


class _Call(NamedTuple):
    step: Step
    results: list[int]  # fingerprints
    idle: float  # seconds from the step before it


class LoopChecker:
    """Lets a call, or a cycle of calls, be made `max_repeats` times running, and blocks the next.

    A cycle is polling, and passes, if it sleeps, calls a tool that waits, or has a gap of `pause`
    seconds by the Guardrail's clock. A "system" step, such as a new prompt, starts the count anew.
    """

    def __init__(
        self,
        max_repeats: int = 3,
        *,
        max_steps: int | None = None,
        max_seconds: float | None = None,
        pause: float | None = 10,
    ) -> None:
        if max_repeats < 1:
            raise ValueError("max_repeats must be at least 1")
        self._repeats, self._pause = max_repeats, pause
        self._max_steps, self._max_seconds = max_steps, max_seconds

    def check(self, step: Step, history: Sequence[Step] = ()) -> Decision | None:
        if (over := self._check_limits(step, history)) is not None:
            return over
        if step.kind != "tool_call":
            return None
        own = fingerprint(step)
        earlier = (past for past in before(step, history) if past.kind == "tool_call")
        for period, past in enumerate(itertools.islice(earlier, LONGEST_CYCLE), 1):
            if fingerprint(past) == own:
                found = self._check_cycle(step, history, period)
                if found is not None:
                    return found
        return None

    def _check_limits(self, step: Step, history: Sequence[Step]) -> Decision | None:
        most, seconds = self._max_steps, self._max_seconds
        is_call = step.kind == "tool_call"
        if most is not None and is_call and History.of(history).calls_asked >= most:
            message = f"The limit of {most} tool calls is reached."
            return block("step_limit", message, severity="critical")
        if seconds is not None and step.at is not None:
            began = History.of(history).began
            if began is not None and step.at - began > seconds:
                message = f"The limit of {seconds:g} seconds is reached."
                return block("time_limit", message, severity="critical")
        return None

    def _check_cycle(self, step: Step, history: Sequence[Step], period: int) -> Decision | None:
        needed = period * self._repeats
        calls = _calls(step, history)
        run = list(itertools.islice(calls, period))  # latest first, from `step` itself
        for call in itertools.islice(calls, needed * PATIENCE - period + 1):
            if fingerprint(call.step) != fingerprint(run[-period].step):
                break
            run.append(call)
        if len(run) <= needed:
            return None
        pause = max(self._pause_in(call) for call in run[:period])
        if pause >= 1:
            return None
        made = [call for call in run[1:] if not call.step.was_blocked][:needed]
        is_moving = any(a.results != b.results for a, b in zip(made, made[period:], strict=False))
        if (pause or is_moving) and len(run) <= needed * PATIENCE:
            return None
        told = sum(call.step.was_blocked for call in run[1:])
        what = "this same call" if period == 1 else f"the same {period} calls in turn"
        message = (
            f"You keep making {what}, and nothing comes of it. Try another way, or stop and"
            " report. To wait for something, sleep between tries."
        )
        return block("loop", message, step.tool[:100], "critical" if told >= _WARNINGS else "error")

    def _pause_in(self, call: _Call) -> float:
        step = call.step
        if self._pause is not None and call.idle >= self._pause:
            return max(call.idle, 1)
        texts = [script.text for script in scripts(step)]
        if not any(texts) and any(_WAITING_TOOL.search(t.lower()) for t in tools_called(step)):
            return 1
        sleeps = (found for text in texts for found in _SLEEP.findall(text))
        return sum(float(amount) * (60 if unit else 1) for amount, unit in sleeps)


def _calls(step: Step, history: Sequence[Step]) -> Iterator[_Call]:
    """Latest first, each with the results that came after it."""
    results: list[int] = []
    for later, earlier in itertools.pairwise(
        itertools.chain([step], before(step, history), [None])
    ):
        assert later
        if later.kind == "system":
            return
        if later.kind == "tool_result":
            results.append(fingerprint(later))
        elif later.kind == "tool_call":
            idle = 0.0
            if earlier and earlier.at is not None and later.at is not None:
                idle = later.at - earlier.at
            yield _Call(later, results, idle)
            results = []
