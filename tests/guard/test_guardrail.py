import asyncio
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from sandboxer.guard import (
    BoundaryChecker,
    CircuitBreaker,
    Decision,
    Guardrail,
    RuleChecker,
    Step,
    TokenBudgetChecker,
    ToolPolicyChecker,
    WarnOnly,
)

GOOD, BAD = Step("tool_call", tool="Read"), Step("tool_call", tool="Drop")
NO_DROP = ToolPolicyChecker(deny=["drop"])


class Answers:
    def __init__(self, answer):
        self.answer = answer

    def check(self, step, history):
        return self.answer(step, history) if callable(self.answer) else self.answer


def test_a_block_says_why():
    rail = Guardrail([NO_DROP])
    assert rail.check(GOOD) == Decision(True)
    assert rail.check(BAD) == Decision(
        False, "tool_denied", "The tool Drop is not allowed here.", "error", "Drop"
    )


def test_guard_calls_the_function_only_if_allowed():
    rail, calls = Guardrail([NO_DROP]), []
    assert not rail.guard(BAD, lambda: calls.append("bad")).allowed
    assert rail.guard(GOOD, lambda: calls.append("good") or 7).result == 7
    assert calls == ["good"]


def test_monitor_mode_reports_without_blocking_and_can_be_switched():
    seen = []
    rail = Guardrail([NO_DROP], mode="monitor", on_violation=lambda *pair: seen.append(pair))
    watched = rail.check(BAD)
    rail.check(GOOD)
    rail.mode = "enforce"
    enforced = rail.check(BAD)
    assert (watched.allowed, watched.reason, enforced.allowed) == (True, "tool_denied", False)
    assert seen == [(BAD, watched), (BAD, enforced)]
    with pytest.raises(ValueError, match="enforce, monitor"):
        rail.mode = "off"


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        (None, ""),
        (True, ""),
        (False, "Answers"),
        ("No.", "Answers"),
        (Decision(False, "own"), "own"),
        (0, "checker_error"),
        (Decision(True, severity="grave"), "checker_error"),
        (lambda step, history: 1 / 0, "checker_error"),
    ],
)
def test_any_object_with_check_is_a_checker_and_a_broken_one_blocks(answer, reason):
    decision = Guardrail([Answers(answer)]).check(GOOD)
    assert (decision.allowed, decision.reason) == (not reason, reason)


def test_the_gravest_answer_stands():
    grave = Decision(False, "grave", severity="critical")
    assert Guardrail([WarnOnly(NO_DROP), NO_DROP, Answers(grave)]).check(BAD) == grave
    assert Guardrail([WarnOnly(NO_DROP)]).check(BAD)[::3] == (True, "warning")


def test_a_broken_listener_changes_nothing():
    assert not Guardrail([NO_DROP], on_violation=lambda *_: 1 / 0).check(BAD).allowed


def test_only_check_async_waits_for_a_coroutine():
    async def slowly(step, history):
        await asyncio.sleep(0)
        return {"Read": True, "Drop": False}[step.tool]

    rail = Guardrail([Answers(slowly)])
    steps = (GOOD, BAD, Step("system"))
    reasons = [asyncio.run(rail.check_async(step)).reason for step in steps]
    assert reasons == ["", "Answers", "checker_error"]
    assert rail.check(GOOD).reason == "checker_error"


def test_the_breaker_opens_half_opens_and_closes():
    now = 0
    breaker = CircuitBreaker(threshold=2, window=60, cooldown=30)
    rail = Guardrail([NO_DROP], breaker=breaker, clock=lambda: now)
    for now, step, reason, state in [  # noqa: B007
        (0, BAD, "tool_denied", "closed"),
        (100, BAD, "tool_denied", "closed"),  # the first has left the window
        (101, GOOD, "", "closed"),
        (102, BAD, "tool_denied", "open"),
        (131, GOOD, "breaker", "open"),
        (132, BAD, "tool_denied", "open"),  # the trial failed
        (161, GOOD, "breaker", "open"),
        (162, GOOD, "", "closed"),
        (163, BAD, "tool_denied", "closed"),
        (164, BAD, "tool_denied", "open"),
    ]:
        assert (rail.check(step).reason, rail.snapshot()["breaker"]) == (reason, state)
    now = 194
    assert rail.snapshot()["breaker"] == "half-open"
    rail.reset()
    assert rail.snapshot()["breaker"] == "closed"


def test_history_is_bounded_and_totals_are_not():
    rail = Guardrail([ToolPolicyChecker(max_calls={"read": 5})], max_history=3, clock=lambda: 9)
    assert [rail.check(GOOD).allowed for _ in range(6)] == [True] * 5 + [False]
    assert [(step.at, step.decision.allowed) for step in rail.history()] == [
        (9, True),
        (9, True),
        (9, False),
    ]
    assert json.loads(json.dumps(rail.snapshot()))["stats"] == {
        "steps": 6,
        "allowed": 5,
        "blocked": 1,
        "violations": 1,
        "tokens": 0,
        "reasons": {"tool_limit": 1},
    }
    rail.reset()
    assert (rail.history(), rail.stats()["steps"], rail.check(GOOD).allowed) == ([], 0, True)


def test_history_keeps_little_of_a_large_step():
    rail, text = Guardrail(), "x" * 100_000
    args = {"a": text, "b": [[text] * 50] * 2, **{str(n): n for n in range(10_000)}}
    rail.check(Step("tool_call", tool=text, args=args, content=text + "end"))
    [kept] = rail.history()
    assert len(repr(kept)) < 10_000
    assert kept.content.endswith("end")


def test_a_limit_holds_between_threads():
    rail = Guardrail([ToolPolicyChecker(max_calls={"Read": 100})])
    with ThreadPoolExecutor(8) as pool:
        assert sum(decision.allowed for decision in pool.map(rail.check, [GOOD] * 800)) == 100


@pytest.mark.parametrize(
    "make",
    [
        lambda: Step("call"),
        lambda: Step("tool_call", args="ls"),
        lambda: Step("response", content=b"x"),
        lambda: Step("response", tokens=-1),
        lambda: Guardrail([ToolPolicyChecker]),
        lambda: CircuitBreaker(threshold=0),
        lambda: TokenBudgetChecker(100, warn_at=80),
    ],
)
def test_bad_input_is_refused(make):
    with pytest.raises((TypeError, ValueError), match=r"must|is not"):
        make()


def test_tool_policy():
    checker = ToolPolicyChecker(
        allow=["Read", "mcp__*", "exec_command"],
        deny="mcp__db__*",
        required_args={"read": ["path"]},
    )

    def reason(tool, **args):
        return Guardrail([checker]).check(Step("tool_call", tool=tool, args=args)).reason

    assert reason("READ", path="a") == reason("mcp__docs__find") == ""
    assert reason("Read") == "missing_argument"
    assert reason("Write") == reason("mcp__db__drop") == "tool_denied"
    assert reason("exec", input="await tools.exec_command({})") == ""
    assert reason("exec", input="tools.exec_command({}); tools['apply_patch']('')") == "tool_denied"
    assert not Guardrail([ToolPolicyChecker(allow=[])]).check(GOOD).allowed


def test_the_token_budget_warns_once_and_then_blocks():
    rail = Guardrail([TokenBudgetChecker(100, warn_at=0.5)], max_history=1)
    found = [rail.check(Step("response", tokens=tokens)) for tokens in (49, 1, 50, 1)]
    assert [each.reason for each in found] == ["", "token_warning", "", "token_budget"]
    assert [each.allowed for each in found] == [True, True, True, False]


def test_a_rule_blocks_what_its_predicate_rejects():
    rail = Guardrail([RuleChecker(lambda step: step.tool != "Drop", "Keep it.")])
    assert (rail.check(GOOD).allowed, rail.check(BAD).message) == (True, "Keep it.")


@pytest.mark.parametrize(
    ("path", "reason"),
    [
        ("src/a.py", ""),
        ("/tmp/run/repo/src/deep/b.py", ""),
        ("/tmp/scratch.py", ""),
        ("~/notes/plan.md", ""),
        ("README.md", "outside_scope"),
        ("src/../setup.py", "outside_scope"),
        ("src/generated/a.py", "outside_scope"),
        ("../repo-2/src/a.py", "outside_worktree"),
        ("/tmp/../etc/passwd", "outside_worktree"),
        ("~/.bashrc", "outside_worktree"),
    ],
)
def test_file_tools_stay_inside_the_boundary(path, reason):
    scope, elsewhere = ["src/**", "!src/generated/**"], ["/tmp", "~/notes"]
    rail = Guardrail([BoundaryChecker("/tmp/run/repo", scope, elsewhere=elsewhere, home="/tmp/me")])
    patch = f"*** Begin Patch\r\n*** Update File: src/a.py\r\n*** Move to: {path}\r\n"
    for tool, args in [
        ("Edit", {"file_path": path}),
        ("apply_patch", {"input": patch}),
        ("exec_command", {"cmd": f"apply_patch <<'E'\n{patch}E"}),
    ]:
        assert rail.check(Step("tool_call", tool=tool, args=args)).reason == reason
    assert rail.check(Step("tool_call", tool="Read", args={"file_path": path})).allowed


def test_a_checker_loads_only_when_it_is_named():
    source = (
        "import sys; from sandboxer.guard import Guardrail, InjectionChecker;"
        "print('tree_sitter' in sys.modules); from sandboxer.guard import *;"
        "print('tree_sitter' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", source]).split() == [b"False", b"True"]


def test_what_is_no_step_gets_a_clear_error():
    with pytest.raises(TypeError, match="takes a Step, not str"):
        Guardrail().check("ls")
