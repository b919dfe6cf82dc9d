"""The pipeline: every checker sees each step, and the gravest answer stands."""

import contextlib
import threading
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from dataclasses import replace
from typing import Any, Literal, get_args

from sandboxer.guard.breaker import CircuitBreaker
from sandboxer.guard.history import History
from sandboxer.guard.steps import (
    ALLOW,
    SEVERITIES,
    Checker,
    Decision,
    Step,
    as_decision,
    block,
    one_of,
)

Mode = Literal["enforce", "monitor"]
_MOST_REASONS = 200
_BREAKER_OPEN = block(
    "breaker", "Too many steps were blocked in a short time. Stop and report.", severity="critical"
)


class Guardrail:
    """Safe to share between threads. In "monitor" mode it finds the same and blocks nothing."""

    def __init__(
        self,
        checkers: Iterable[Checker] = (),
        mode: Mode = "enforce",
        *,
        on_violation: Callable[[Step, Decision], object] | None = None,
        breaker: CircuitBreaker | None = None,
        clock: Callable[[], float] = time.monotonic,
        max_history: int = 400,
    ) -> None:
        self.checkers = tuple(checkers)
        for checker in self.checkers:
            if isinstance(checker, type) or not callable(getattr(checker, "check", None)):
                raise TypeError(f"{checker!r} is not an object with check(step, history)")
        if max_history < 1:
            raise ValueError("max_history must be at least 1")
        self.mode, self.on_violation, self.breaker = mode, on_violation, breaker
        self._clock, self._max_history = clock, max_history
        self._lock = threading.RLock()
        self._forget()

    @property
    def mode(self) -> Mode:
        return self._mode

    @mode.setter
    def mode(self, mode: Mode) -> None:
        self._mode: Mode = one_of(get_args(Mode), mode, "mode")

    def check(self, step: Step) -> Decision:
        with self._lock:
            step = self._stamped(step)
            answers = self._ask(step)
            for _, answer in answers:
                if isinstance(answer, Coroutine):  # it blocks the step: only check_async can wait
                    answer.close()
            decision = self._settle(step, answers)
        return self._announce(step, decision)

    async def check_async(self, step: Step) -> Decision:
        """Also takes checkers whose `check` is a coroutine."""
        with self._lock:
            step = self._stamped(step)
            answers = self._ask(step)
        for index, (checker, answer) in enumerate(answers):
            if isinstance(answer, Awaitable):
                try:
                    answers[index] = checker, await answer
                except Exception as error:
                    answers[index] = checker, _failure(checker, error)
        with self._lock:
            decision = self._settle(step, answers)
        return self._announce(step, decision)

    def guard(self, step: Step, fn: Callable[[], object]) -> Decision:
        """Calls `fn` only if the step is allowed; what it returns is the decision's `result`."""
        decision = self.check(step)
        return decision._replace(result=fn()) if decision.allowed else decision

    def stats(self) -> dict[str, Any]:
        with self._lock:
            return {**self._counts, "tokens": self._history.tokens, "reasons": dict(self._reasons)}

    def snapshot(self) -> dict[str, Any]:
        """The present state, as data that JSON can hold."""
        with self._lock:
            return {
                "mode": self.mode,
                "breaker": self.breaker.state(self._clock()) if self.breaker else "closed",
                "checkers": [type(checker).__name__ for checker in self.checkers],
                "history": len(self._history),
                "stats": self.stats(),
            }

    def history(self) -> list[Step]:
        """The latest steps, oldest first, each shortened and with its `at` and `decision`."""
        with self._lock:
            return list(self._history)

    def reset(self) -> None:
        with self._lock:
            self._forget()
            for part in (self.breaker, *self.checkers):
                if reset := getattr(part, "reset", None):
                    reset()

    def _forget(self) -> None:
        self._history = History(self._max_history)
        self._counts = dict.fromkeys(("steps", "allowed", "blocked", "violations"), 0)
        self._reasons: Counter[str] = Counter()

    def _stamped(self, step: Step) -> Step:
        if not isinstance(step, Step):
            raise TypeError(f"check takes a Step, not {type(step).__name__}")
        return replace(step, at=self._clock(), fingerprint=None)

    def _ask(self, step: Step) -> list[tuple[object, object]]:
        if self.mode == "enforce" and self.breaker and self.breaker.state(self._clock()) == "open":
            return [(self.breaker, _BREAKER_OPEN)]
        answers: list[tuple[object, object]] = []
        for checker in self.checkers:
            try:
                answers.append((checker, checker.check(step, self._history)))
            except Exception as error:
                answers.append((checker, _failure(checker, error)))
        return answers

    def _settle(self, step: Step, answers: list[tuple[object, object]]) -> Decision:
        found = [_understood(checker, answer) for checker, answer in answers if answer is not None]
        decision = max(found, key=_gravity, default=ALLOW)
        is_violation = _is_violation(decision)
        if self.mode == "monitor":
            decision = decision._replace(allowed=True)
        elif self.breaker and decision is not _BREAKER_OPEN:
            self.breaker.record(not decision.allowed, self._clock())
        self._counts["steps"] += 1
        self._counts["allowed" if decision.allowed else "blocked"] += 1
        if is_violation:
            self._counts["violations"] += 1
            has_room = decision.reason in self._reasons or len(self._reasons) < _MOST_REASONS
            self._reasons[decision.reason if has_room else "(others)"] += 1
        self._history.add(step, decision)
        return decision

    def _announce(self, step: Step, decision: Decision) -> Decision:
        if self.on_violation and _is_violation(decision):
            with contextlib.suppress(Exception):  # a broken listener must not change the decision
                self.on_violation(step, decision)
        return decision


def _understood(checker: object, answer: object) -> Decision:
    try:
        decision = as_decision(answer, type(checker).__name__)
        _gravity(decision)  # raises for an unknown severity
    except (TypeError, ValueError) as error:
        return _failure(checker, error)
    return decision


def _failure(checker: object, error: Exception) -> Decision:
    """Only the error's kind: its text could hold a secret."""
    name = type(checker).__name__
    return block("checker_error", f"{name} could not judge this ({type(error).__name__}).", name)


def _gravity(decision: Decision) -> tuple[bool, int]:
    return not decision.allowed, SEVERITIES.index(decision.severity)


def _is_violation(decision: Decision) -> bool:
    return decision.severity != "info"
