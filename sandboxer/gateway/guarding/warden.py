"""Judges the steps of one run, and tells the launcher what it blocked or found.

Whatever depends on earlier steps is fed only from the model route. The hooks, which any process
inside can call, are judged without a history: a forged call can add a block, and undo none.
"""

import functools
import math
import threading
import time
from collections.abc import Hashable
from typing import Any

from sandboxer import guard
from sandboxer.gateway.link import Link
from sandboxer.guard.steps import ALLOW, Checker, Decision, Step
from sandboxer.routes import Guards

_BREAKER_SECONDS = 600
_MOST_REFUSALS = 256
_MOST_RESULTS = 20_000  # far more than a context window holds


class Warden:
    def __init__(self, guards: Guards, link: Link) -> None:
        self.guards, self._link = guards, link
        self.is_enforcing = guards.mode == "enforce"
        self.ended = ""  # why the run is ending, once it is
        self.has_heard_hooks = False
        self.refused_last_stop = False
        self._lock = threading.RLock()
        self._breaker = guard.CircuitBreaker(guards.max_blocks, _BREAKER_SECONDS, math.inf)
        self._refusals: dict[Hashable, Decision] = {}
        self._results: dict[int, Decision] = {}

    def judge_call(self, step: Step) -> Decision:
        """For a call that is held back until we answer."""
        with self._lock:
            act, course = self._acts.check(step), self._course.check(step)
            is_graver = course.severity == "critical" or act.severity == "info"
            return self.enforce(course if is_graver else act)

    def foresee_call(self, call_id: str, step: Step) -> None:
        """For a call that Claude Code's hook is about to ask about."""
        with self._lock:
            self._remember(call_id, self.enforce(self._course.check(step)))

    def judge_hooked_call(self, call_id: str, step: Step) -> Decision:
        with self._lock:
            if call_id in self._refusals:
                return self._refusals[call_id]
            return self.enforce(self._acts.check(step))

    def judge_result(self, call_id: str, step: Step) -> Decision:
        """Each request repeats all earlier results, which get the answer that they got before."""
        key = hash((call_id, step.content))
        with self._lock:
            if key not in self._results:
                decision = self._course.check(step)
                subject = f"{decision.subject} in a result of {step.tool}"
                decision = self.enforce(decision._replace(subject=subject))
                _keep(self._results, key, decision, _MOST_RESULTS)
            return self._results[key]

    def judge_reply(self, step: Step, is_hooked: bool) -> None:
        """Its text has streamed already, so only a hook can send the agent back."""
        with self._lock:
            decision = self._course.check(step)
            decision = self.enforce(decision if is_hooked else decision._replace(allowed=True))
            self._remember(_reply_key(step.content), decision)

    def judge_hooked_reply(self, text: str) -> Decision:
        return self._refusals.get(_reply_key(text), ALLOW)

    def enforce(self, decision: Decision) -> Decision:
        with self._lock:
            if self.ended:
                return Decision(False, "ended", f"The run is ending: {self.ended}.", "critical")
            target = ": ".join(filter(None, (decision.reason, decision.subject)))
            if decision.allowed or not self.is_enforcing:
                if decision.severity != "info":
                    self._link.tell("finding", target, decision.message)
                return ALLOW
            self._link.tell("deny", "guard", target, "")
            self._breaker.record(True, time.monotonic())
            if decision.reason == "step_limit":
                self._end("max_steps", "the agent reached its limit of tool calls", "max_steps")
            elif decision.severity == "critical":
                self._end("loop", "the agent kept repeating itself", "max_repeats")
            elif self._breaker.state(time.monotonic()) == "open":
                what = f"{self.guards.max_blocks} steps were blocked within ten minutes"
                self._end("breaker", what, "max_blocks")
            return decision

    def _end(self, reason: str, what: str, key: str) -> None:
        self.ended = what
        self._link.tell("spent", reason, f"{what}; if that was intended, raise {key} under [guard]")

    def _remember(self, key: Hashable, decision: Decision) -> None:
        if decision.allowed:
            self._refusals.pop(key, None)
        else:
            _keep(self._refusals, key, decision, _MOST_REFUSALS)

    @functools.cached_property
    def _acts(self) -> guard.Guardrail:
        """What can be told from one call alone."""
        given = self.guards
        places = {"worktree": given.worktree, "home": given.home}
        handoff = (f"**/{given.handoff}",) if given.scope and given.handoff else ()
        checkers = (
            guard.ToolPolicyChecker(
                given.allow_tools or None, given.deny_tools, required_args=dict(given.required_args)
            ),
            guard.CommandChecker(
                given.allow_commands, given.deny_commands, preset=given.preset, **places
            ),
            guard.BoundaryChecker(scope=given.scope + handoff, elsewhere=given.writable, **places),
        )
        return guard.Guardrail(checkers, max_history=1)

    @functools.cached_property
    def _course(self) -> guard.Guardrail:
        """What can be told only from the course of the conversation."""
        given = self.guards
        checkers: list[Checker] = [
            guard.ToolPolicyChecker(max_calls=dict(given.max_calls)),
            # The time that a model takes to think is no pause.
            guard.LoopChecker(given.max_repeats, max_steps=given.max_steps, pause=None),
        ]
        steering = guard.InjectionChecker(
            given.injection_patterns, given.banned_words, kinds=["tool_result"]
        )
        claims = guard.ClaimChecker(given.claim_strictness)
        for checker, action in ((steering, given.injection), (claims, given.claims)):
            if action != "off":
                checkers.append(checker if action == "block" else guard.WarnOnly(checker))
        return guard.Guardrail(checkers, max_history=max(400, 30 * given.max_repeats))


def _reply_key(text: str) -> int:
    return hash("".join(text.split()))


def _keep(table: dict[Any, Decision], key: Hashable, decision: Decision, most: int) -> None:
    table[key] = decision
    if len(table) > most:
        del table[next(iter(table))]


def as_told(decision: Decision) -> str:
    """The words that the agent gets."""
    return f"Blocked by sandboxer ({decision.reason}). {decision.message}"
