"""The steps so far: the latest ones, shortened, and totals over all."""

import itertools
import json
import re
from collections import Counter, deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import overload

from sandboxer.guard.actions import is_shell_tool, tools_called
from sandboxer.guard.steps import Decision, Step

_MOST_TOOLS = 1000
_LONGEST_NAME = 200
_KEPT_TEXT = 4000  # characters of a step's content, and of its arguments
_COMMENTARY = ("description", "justification")  # a shell tool's arguments that change nothing
_NUMBER = re.compile(r"\b[0-9a-f]{6,}+\b|[0-9][0-9.e-]*")


class History(Sequence[Step]):
    def __init__(self, size: int | None) -> None:
        self._steps: deque[Step] = deque(maxlen=size)
        self._calls: Counter[str] = Counter()
        self.calls_asked = 0  # blocked ones too
        self.tokens = 0
        self.began: float | None = None

    @classmethod
    def of(cls, steps: Sequence[Step]) -> "History":
        """For a checker that was handed a plain list."""
        if isinstance(steps, History):
            return steps
        history = cls(None)
        for step in steps:
            history.add(step, step.decision)
        return history

    def add(self, step: Step, decision: Decision | None) -> None:
        if self.began is None:
            self.began = step.at
        self.tokens += step.tokens
        if step.kind == "tool_call":
            self.calls_asked += 1
            if decision is None or decision.allowed:
                self._calls.update(map(self._account, tools_called(step)))
        self._steps.append(
            replace(
                step,
                tool=step.tool[:_LONGEST_NAME],
                args=_shortened_arguments(step.args),
                content=shortened(step.content),
                cwd=shortened(step.cwd),
                decision=decision,
                fingerprint=fingerprint(step),
            )
        )

    def calls_to(self, tool: str) -> int:
        """How many were allowed."""
        return self._calls[self._account(tool)]

    def _account(self, tool: str) -> str:
        """Past the bound new names share one count, which can only be too high."""
        name = tool[:_LONGEST_NAME].lower()
        return name if name in self._calls or len(self._calls) < _MOST_TOOLS else "\0others"

    @overload
    def __getitem__(self, index: int) -> Step: ...
    @overload
    def __getitem__(self, index: slice) -> list[Step]: ...
    def __getitem__(self, index: int | slice) -> Step | list[Step]:
        return list(self._steps)[index] if isinstance(index, slice) else self._steps[index]

    def __len__(self) -> int:
        return len(self._steps)

    def __iter__(self) -> Iterator[Step]:
        return iter(self._steps)

    def __reversed__(self) -> Iterator[Step]:
        return reversed(self._steps)


def before(step: Step, history: Sequence[Step]) -> Iterator[Step]:
    """The earlier steps of the same conversation, latest first."""
    return (past for past in reversed(history) if past.conversation == step.conversation)


def fingerprint(step: Step) -> int:
    """Equal for calls that differ only in the order of their arguments, and for results that
    differ only in numbers, such as times and ids.
    """
    if step.fingerprint is not None:
        return step.fingerprint
    if step.kind != "tool_call":
        return hash(_NUMBER.sub("", shortened(step.content, 1000)))
    ignored = _COMMENTARY if is_shell_tool(step.tool) else ()
    args = {key: value for key, value in step.args.items() if key not in ignored}
    try:
        return hash((step.tool, _canonical(args), step.content))
    except (TypeError, ValueError):  # keys that JSON cannot hold or sort
        return hash((step.tool, *sorted(map(repr, args.items())), step.content))
    except RecursionError:
        return hash(step.tool)


_canonical = json.JSONEncoder(sort_keys=True, default=repr).encode


def shortened(text: str, most: int = _KEPT_TEXT) -> str:
    """Mostly the end, where a test runner gives its verdict."""
    return text if len(text) <= most else f"{text[: most // 4]}\n…\n{text[-most * 3 // 4 :]}"


def _shortened_arguments(args: Mapping[str, object]) -> dict[str, object]:
    room = _KEPT_TEXT

    def kept(value: object, depth: int) -> object:
        nonlocal room
        room -= 20
        if isinstance(value, str):
            text = shortened(value, max(room, 40))
            room -= len(text)
            return text
        if isinstance(value, Mapping) and depth:
            items = itertools.takewhile(lambda _: room > 0, value.items())
            return {kept(key, 0): kept(item, depth - 1) for key, item in items}
        if isinstance(value, list | tuple) and depth:
            return [kept(item, depth - 1) for item in value if room > 0]
        return value if isinstance(value, int | float | None) else "…"

    shorter = kept(args, 8)
    assert isinstance(shorter, dict)
    return shorter
