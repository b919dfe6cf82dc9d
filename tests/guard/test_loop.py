import itertools

import pytest

from sandboxer.guard import Guardrail, LoopChecker, Step


def bash(command, **more):
    return Step("tool_call", tool="Bash", args={"command": command}, **more)


def result(text):
    return Step("tool_result", content=text)


def calls_allowed(steps, seconds_apart=0, most=200, **options):
    """How many calls pass before the first block."""
    now = 0
    rail, allowed = Guardrail([LoopChecker(**options)], clock=lambda: now), 0
    for step in steps:
        now += seconds_apart
        if not rail.check(step).allowed or allowed == most:
            break
        allowed += step.kind == "tool_call"
    return allowed


def test_identical_calls_whatever_their_argument_order():
    one = Step("tool_call", tool="find", args={"a": 1, "b": {"x": [1], "y": 2}})
    other = Step("tool_call", tool="find", args={"b": {"y": 2, "x": [1]}, "a": 1})
    assert calls_allowed(itertools.cycle([one, other]), max_repeats=3) == 3
    assert calls_allowed(itertools.cycle([one, other]), max_repeats=1) == 1


def test_a_new_description_does_not_make_a_new_call():
    args = ({"command": "ls", "description": f"try {n}"} for n in itertools.count())
    assert calls_allowed(Step("tool_call", tool="Bash", args=each) for each in args) == 3


@pytest.mark.parametrize("names", ["AB", "ABC", "AAB", "ABCDEFGH"])
def test_cycles(names):
    assert calls_allowed(itertools.cycle(map(bash, names)), max_repeats=2) == 2 * len(names)


def test_running_the_tests_after_each_edit_is_no_loop():
    edits = (Step("tool_call", tool="Edit", args={"new": n}) for n in itertools.count())
    rounds = ((edit, result("ok"), bash("pytest"), result("1 failed")) for edit in edits)
    assert calls_allowed(itertools.chain.from_iterable(rounds)) == 200


@pytest.mark.parametrize(
    ("steps", "allowed"),
    [
        ([bash("sleep 5 && curl localhost")], 200),
        ([bash("curl localhost"), bash("sleep 1m")], 200),
        ([Step("tool_call", tool="write_stdin", args={"session_id": 1, "chars": ""})], 200),
        ([Step("tool_call", tool="exec", args={"input": "tools.shell({cmd: 'sleep 2'})"})], 200),
        ([Step("tool_call", tool="write_stdin", args={"session_id": 1, "chars": "y"})], 3),
        ([bash("sleep 0.1; curl localhost")], 12),
        ([bash("sleep 0; curl localhost")], 3),
        ([bash("echo sleep 5")], 3),
    ],
)
def test_polling_needs_a_pause(steps, allowed):
    assert calls_allowed(itertools.cycle(steps)) == allowed


def test_a_gap_on_the_clock_is_a_pause():
    polls = itertools.repeat(bash("curl localhost"))
    assert calls_allowed(polls, seconds_apart=10) == 200
    assert calls_allowed(polls, seconds_apart=1) == 3
    assert calls_allowed(polls, seconds_apart=10, pause=None) == 3


def test_changing_results_earn_more_rounds_and_changing_numbers_do_not():
    def rounds(text):
        pairs = ((bash("git rebase --continue"), result(text(n))) for n in itertools.count())
        return itertools.chain.from_iterable(pairs)

    assert calls_allowed(rounds(lambda n: "picked " + "x" * n)) == 12
    assert (
        calls_allowed(rounds(lambda n: f"chunk {0xABCDEF * (n + 1):x}: failed in {n / 30_000}s"))
        == 3
    )


def test_conversations_are_kept_apart():
    assert calls_allowed(bash("ls", conversation=str(n)) for n in itertools.count()) == 200
    pairs = ((bash("ls"), bash(str(n), conversation="other")) for n in itertools.count())
    assert calls_allowed(itertools.chain.from_iterable(pairs)) == 6


def test_a_loop_is_confirmed_when_the_agent_goes_on_after_being_told():
    rail, severities = Guardrail([LoopChecker(max_repeats=2)]), []
    for _ in range(5):
        decision = rail.check(bash("ls"))
        rail.check(result(decision.message))
        severities.append(decision.severity)
    assert severities == ["info", "info", "error", "error", "critical"]
    assert rail.check(bash("pwd")).allowed


def test_step_and_time_limits():
    assert calls_allowed(map(bash, map(str, itertools.count())), max_steps=7) == 7
    assert calls_allowed(map(bash, map(str, itertools.count())), 2, max_seconds=9) == 5


def test_a_checker_takes_a_plain_list_as_history():
    assert LoopChecker(2).check(bash("ls"), [bash("ls")]) is None
    assert LoopChecker(2).check(bash("ls"), [bash("ls")] * 2).reason == "loop"
