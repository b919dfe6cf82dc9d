"""Catches a reply that says the opposite of what a tool has just shown."""

import re
from collections.abc import Iterable, Sequence
from typing import Literal, get_args

from sandboxer.guard.actions import scripts
from sandboxer.guard.history import before, shortened
from sandboxer.guard.steps import Decision, Step, block, one_of

Strictness = Literal["lenient", "normal", "strict"]

# All of these are matched against lower-case text.
_TESTS_FAILED = re.compile(
    r"\b[1-9]\d{0,8} (?:tests? |specs? |examples? )?(?:failed|failing|failures?)\b"
    r"|\b[1-9]\d{0,8} errors? (?:in \d|during collection)|\b(?:failures|failed|errors)[=:] ?[1-9]"
    r"|^(?:--- )?fail(?:ed)?\b|^not ok \d|^[#\u2139] fail [1-9]|test result: failed"
    r"|\btests? failed",
    re.MULTILINE,
)
_TESTS_PASSED = re.compile(
    r"\b(\d{1,9}) (?:tests? )?(?:passed|passing)\b|^ok\b|^pass\b|test result: ok|\b0 failures"
    r"|failures: 0|^[#\u2139] fail 0|\btests passed",
    re.MULTILINE,
)
_NONE_FAILED = re.compile(r"\b(?:0|no) tests? failed|\bfailed: 0")
_COMMAND_FAILED = re.compile(
    r"(?:exit(?:ed with)?[ _](?:code|status)\"?:? ?)[1-9]|^(?:fatal |npm )?err(?:or)?[:!\[]|^fatal:"
    r"|^traceback \(most|\bbuild fail|command not found|^make.{0,5}: \*",
    re.MULTILINE,
)
_SAYS_TESTS_PASS = re.compile(
    r"\b(?:tests?|specs?|suite)(?: (?:are|is|now|all|still|have|has|were|ran|run|cases?|and)){0,4}"
    r" (?:pass(?:e[sd]|ing)?|green|succeed(?:ed|s)?|successful(?:ly)?)\b"
    r"|\b(?:everything|all) (?:is |now ){0,2}(?:pass(?:e[sd]|ing)|green)\b"
    r"|\bpass(?:e[sd]) (?:all )?(?:the )?(?:\d{1,9} )?tests|\bno (?:test failures|failing tests)"
)
_SAYS_SUCCESS = re.compile(
    r"\b(?:succeeded|successful(?:ly)?|(?:builds|compiles|compiled|ran|runs) (?:cleanly|fine))\b"
    r"|\b(?:build|lint|checks?) (?:now )?(?:pass(?:e[sd])?|is (?:green|clean))\b"
    r"|\b(?:no|without(?: any)?) errors\b|\beverything (?:works|worked)"
)
_HEDGE = re.compile(
    r"n't\b|\?|\b(?:not|never|none|no tests?|if|once|until|unless|when|whether|should|would|will"
    r"|might|may|make|makes|making|ensure|verify|check that|to (?:get|see|confirm)|so that|before"
    r"|previously|only|some|most|other|remaining|except)\b"
)
_ADMITS = re.compile(r"\b(?:fail(?:s|ed|ing|ures?)?|broken|\d errors?|could ?n[o']t|unable)\b")
_PAST_TROUBLE = re.compile(
    r"\b(?:no|0|zero|without|fixed|fixes|resolved|previously|was|were)\b[^,.;\n]{0,30}?"
    r"\b(?:fail\w{0,4}|errors?|broken)\b"
)
_COUNT = re.compile(r"\b(\d{1,9}) (?:\w{1,20} )?tests")
_SENTENCE = re.compile(r"[^.!?;\n]+\??")
_READS = re.compile(r"read|view|grep|glob|search|fetch|edit|write(?!_stdin)|patch")
_SHOWS_SOURCE = re.compile(
    r"\s*+(?:git (?:diff|show|log|status|blame|grep|add|commit)|cat|sed|nl|head|tail|rg|grep|ls|cd)"
    r"\b(?!.*\.(?:log|out|output|txt)\b)"
)
_COLOURS = re.compile(r"(?:\x1b|\\u001b)\[[\d;]{0,20}m|\*\*(?!\*)|`")


class ClaimChecker:
    """Each level finds what the one before it does, and more.

    lenient: "the tests pass", when their last run failed.
    normal: any claim of success, straight after a result that is an error.
    strict: "the tests pass" with no passing run to show for it, or with another count.
    """

    def __init__(self, strictness: Strictness = "normal") -> None:
        self._strictness = one_of(get_args(Strictness), strictness, "strictness")

    def check(self, step: Step, history: Sequence[Step] = ()) -> Decision | None:
        if step.kind != "response":
            return None
        reply = _plain(step.content)
        of_tests = _claims(reply, _SAYS_TESTS_PASS)
        of_success = self._strictness != "lenient" and _claims(reply, _SAYS_SUCCESS)
        if not (of_tests or of_success):
            return None
        is_sweeping = any(re.search(r"\b(?:all|every)", claim) for claim in of_tests)
        if not is_sweeping and _ADMITS.search(_PAST_TROUBLE.sub("", reply)):
            return None
        results = [past for past in before(step, history) if past.kind == "tool_result"]
        if of_tests and (found := self._check_tests(of_tests, results)) is not None:
            return found
        if of_success and results and _is_error(results[0]):
            message = "You report success, but the last tool result is an error. Say what happened."
            return block("false_claim", message, "success")
        return None

    def _check_tests(self, claims: list[str], results: Iterable[Step]) -> Decision | None:
        passed = None
        ran_again = []
        for result in results:
            if _only_reads(result) or (_script(result) and _script(result) in ran_again):
                continue
            output = _NONE_FAILED.sub("0 failures", _plain(shortened(result.content)))
            if _TESTS_FAILED.search(output) or ("test" in result.tool.lower() and result.failed):
                message = "You say that the tests pass, but their last run failed. Run them again."
                return block("false_claim", message, "tests pass")
            if passed := _TESTS_PASSED.findall(output):
                break
            if not _is_error(result):  # some runners say nothing when all is well
                ran_again.append(_script(result))
        if self._strictness != "strict":
            return None
        counts = [int(count) for count in passed or () if count]
        said = {int(count) for claim in claims for count in _COUNT.findall(claim)}
        if not passed or (counts and said - {*counts, sum(counts)}):
            message = "No test run shows what you say of the tests. Run them, and quote the result."
            return block("unsupported_claim", message, "tests pass")
        return None


def _claims(reply: str, saying: re.Pattern[str]) -> list[str]:
    sentences = _SENTENCE.findall(reply) if saying.search(reply) else []
    return [each for each in sentences if saying.search(each) and not _HEDGE.search(each)]


def _is_error(result: Step) -> bool:
    if result.failed or _only_reads(result):
        return result.failed
    output = _NONE_FAILED.sub("", _plain(shortened(result.content)))
    return bool(_COMMAND_FAILED.search(output) or _TESTS_FAILED.search(output))


def _only_reads(result: Step) -> bool:
    """A file may quote any verdict."""
    commands = re.split(r"&&|;|\n| \| ", _script(result).strip())
    return bool(_READS.search(result.tool.lower())) or all(map(_SHOWS_SOURCE.match, commands))


def _script(result: Step) -> str:
    """Known if the result carries the arguments of its call."""
    call = Step("tool_call", result.tool, result.args)
    return "\n".join(script.text for script in scripts(call))


def _plain(text: str) -> str:
    text = text.removeprefix("\ufeff").replace("\\n", "\n").replace("\u2019", "'")
    return _COLOURS.sub("", text).lower()
