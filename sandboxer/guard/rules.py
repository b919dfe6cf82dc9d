"""The plain checkers: which tools, how many tokens, and a rule of the caller's own."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from inspect import iscoroutinefunction

from sandboxer.guard.actions import tools_called
from sandboxer.guard.history import History
from sandboxer.guard.steps import Answer, Checker, Decision, Step, as_decision, block, several


class ToolPolicyChecker:
    """`allow` and `deny` hold globs, and `deny` wins. With no `allow`, any tool is allowed."""

    def __init__(
        self,
        allow: Iterable[str] | None = None,
        deny: Iterable[str] = (),
        *,
        max_calls: Mapping[str, int] | None = None,
        required_args: Mapping[str, Iterable[str]] | None = None,
    ) -> None:
        self._allow = ["*"] if allow is None else [glob.lower() for glob in several(allow)]
        self._deny = [glob.lower() for glob in several(deny)]
        self._max_calls = {tool.lower(): most for tool, most in (max_calls or {}).items()}
        self._required = {tool.lower(): several(a) for tool, a in (required_args or {}).items()}

    def check(self, step: Step, history: Sequence[Step] = ()) -> Decision | None:
        if step.kind != "tool_call":
            return None
        for tool, calls in Counter(tools_called(step)).items():
            name, shown = tool.lower(), tool[:100]
            if _matches(name, self._deny) or not _matches(name, self._allow):
                return block("tool_denied", f"The tool {shown} is not allowed here.", shown)
            most = self._max_calls.get(name)
            if most is not None and History.of(history).calls_to(name) + calls > most:
                return block("tool_limit", f"{shown} may be called only {most} times.", shown)
        for argument in self._required.get(step.tool.lower(), ()):
            if step.args.get(argument) is None:
                return block("missing_argument", f"{step.tool} needs {argument}.", step.tool)
        return None


def _matches(name: str, globs: list[str]) -> bool:
    return any(fnmatchcase(name, glob) for glob in globs)


class TokenBudgetChecker:
    """Warns on the step that reaches the share `warn_at` of the budget, and blocks past it all."""

    def __init__(self, max_tokens: int, warn_at: float = 0.8) -> None:
        if max_tokens < 0 or not 0 < warn_at <= 1:
            raise ValueError("max_tokens must not be negative, and warn_at is a share such as 0.8")
        self._most, self._warning = max_tokens, max_tokens * warn_at

    def check(self, step: Step, history: Sequence[Step] = ()) -> Decision | None:
        earlier = History.of(history).tokens
        used = earlier + step.tokens
        message = f"{used:,} tokens are used, of a budget of {self._most:,}."
        if used > self._most:
            return block("token_budget", message, severity="critical")
        if earlier < self._warning <= used:
            return Decision(True, "token_warning", message, "warning")
        return None


class RuleChecker:
    """Blocks each step for which `predicate` is false."""

    def __init__(
        self, predicate: Callable[[Step], object], message: str = "", reason: str = "rule"
    ) -> None:
        if iscoroutinefunction(predicate):  # its answer would always count as true
            raise TypeError("the predicate is async; write a checker with an async check instead")
        self._predicate, self._reason = predicate, reason
        self._message = message or "This step breaks a rule that the user set."

    def check(self, step: Step, history: Sequence[Step] = ()) -> Decision | None:
        return None if self._predicate(step) else block(self._reason, self._message, step.tool)


class WarnOnly:
    """Turns another checker's blocks into warnings."""

    def __init__(self, checker: Checker) -> None:
        self._checker = checker

    def check(self, step: Step, history: Sequence[Step] = ()) -> Answer:
        found = as_decision(self._checker.check(step, history), type(self._checker).__name__)
        return found if found.allowed else found._replace(allowed=True, severity="warning")
