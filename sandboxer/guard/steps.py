"""What a checker is given, and what it answers."""

from collections.abc import Awaitable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol, TypeVar, get_args

Kind = Literal["tool_call", "tool_result", "response", "system"]
# In rising order. A warning lets the step through; "critical" means that going on is pointless.
Severity = Literal["info", "warning", "error", "critical"]
KINDS: tuple[Kind, ...] = get_args(Kind)
SEVERITIES: tuple[Severity, ...] = get_args(Severity)

_Choice = TypeVar("_Choice", bound=str)


class Decision(NamedTuple):
    allowed: bool
    reason: str = ""  # a fixed word for programs, such as "force_push"
    message: str = ""  # for the agent: what is wrong, and what to do instead
    severity: Severity = "info"
    subject: str = ""  # the tool, program or path at fault; never a whole command line
    result: Any = None  # what the function given to Guardrail.guard returned

    def __bool__(self) -> bool:
        return self.allowed


ALLOW = Decision(True)


def block(reason: str, message: str, subject: str = "", severity: Severity = "error") -> Decision:
    return Decision(False, reason, message, severity, subject)


@dataclass(frozen=True, slots=True)
class Step:
    kind: Kind
    tool: str = ""
    args: Mapping[str, Any] = field(default_factory=dict)
    content: str = ""
    tokens: int = 0
    failed: bool = False  # the tool itself called this result an error
    cwd: str = ""  # where a call starts, if not in the worktree
    conversation: str = ""  # keeps apart agents that work side by side
    # A Guardrail fills these in.
    at: float | None = field(default=None, compare=False)
    decision: Decision | None = field(default=None, compare=False)
    fingerprint: int | None = field(default=None, compare=False, repr=False)

    def __post_init__(self) -> None:
        if self.kind not in KINDS:
            object.__setattr__(self, "kind", one_of(KINDS, self.kind, "kind"))
        for name, kind, empty in _TYPES:
            value = getattr(self, name)
            if value is None:
                object.__setattr__(self, name, empty())
            elif not isinstance(value, kind):
                raise TypeError(f"{name} must be {empty.__name__}, not {type(value).__name__}")
        if self.tokens < 0:
            raise ValueError("tokens must not be negative")

    @property
    def was_blocked(self) -> bool:
        return self.decision is not None and not self.decision.allowed


_TYPES = (("tool", str, str), ("args", Mapping, dict), ("content", str, str), ("tokens", int, int))

# None and True pass. False blocks, and so does text, which becomes the message.
Answer = Decision | bool | str | None


class Checker(Protocol):
    def check(self, step: Step, history: Sequence[Step], /) -> Answer | Awaitable[Answer]: ...


def as_decision(answer: object, reason: str) -> Decision:
    if isinstance(answer, Decision):
        is_understated = not answer.allowed and answer.severity == "info"
        return answer._replace(severity="error") if is_understated else answer
    if answer is None or answer is True:
        return ALLOW
    if answer is False or isinstance(answer, str):
        return block(reason, answer or f"This step breaks the rule {reason}.")
    raise TypeError(f"a checker answered with {type(answer).__name__}")


def one_of(choices: Sequence[_Choice], given: str, name: str) -> _Choice:
    for choice in choices:
        if choice == str(given).lower():
            return choice
    raise ValueError(f"{name} is {given!r}; it must be one of {', '.join(choices)}")


def several(given: str | Iterable[str] | None) -> tuple[str, ...]:
    """A lone string is one item, not its letters."""
    return (given,) if isinstance(given, str) else tuple(given or ())


def strings_in(value: object) -> Iterator[str]:
    waiting = [value]
    while waiting:
        value = waiting.pop()
        if isinstance(value, str):
            yield value
        elif isinstance(value, Mapping):
            waiting += reversed(list(value.values()))
        elif isinstance(value, list | tuple):
            waiting += reversed(value)
