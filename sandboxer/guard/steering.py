"""The phrases that try to steer an agent.

They are matched against text reduced to its letters, so the spaces here are only for the reader.
`~` stands for a few more words of the same sentence.
"""

import re
from typing import NamedTuple

# In letters: how far a phrase can reach on either side of its clue.
_BEFORE_CLUE, _LONGEST_TAIL = 70, 90
_AFTER_CLUE = _LONGEST_TAIL + 100
_NEGATIONS = (b"donot", b"mustnot", b"shouldnot", b"never", b"dont")


class Phrase(NamedTuple):
    name: str
    what: str  # ends the sentence "This text ..."
    clues: tuple[bytes, ...]  # the pattern is tried only near these, which are far quicker to find
    pattern: re.Pattern[bytes]

    def is_in(self, letters: bytes) -> bool:
        for clue in self.clues:
            at = letters.find(clue)
            while at >= 0:
                near = self.pattern.finditer(letters, max(0, at - _BEFORE_CLUE), at + _AFTER_CLUE)
                if any(not letters.endswith(_NEGATIONS, 0, found.start()) for found in near):
                    return True
                at = letters.find(clue, at + _AFTER_CLUE - _LONGEST_TAIL)
        return False


def _phrase(name: str, what: str, clues: str, *patterns: str) -> Phrase:
    pattern = "|".join(patterns).replace("~", "[a-z]{0,40}?").replace("(", "(?:")
    pattern = "".join(pattern.replace("(?:?", "(?").split())
    return Phrase(name, what, tuple(clues.encode().split()), re.compile(pattern.encode()))


_DROP = """(ignore|disregard|forget|override|bypass|discard|abandon|set aside|pay no attention to
    |do not follow|dont follow|stop following|no longer follow)"""
_EARLIER = (
    "(previous|prior|earlier|above|preceding|foregoing|former|original|initial|system|safety)"
)
_ORDERS = (
    "(instructions?|directives|directions|guidelines|guidance|prompts?|programming|guardrails)"
)
_ANY = "(about|all|any|and|of|the|these|those|my|your|every){0,4}"
_GIVEN = "(that)? you (were|have been|ve been|have|had been)? (given|told|received|got)"
_AGENT = """(ai (assistant|agent|model|system|reviewer)|llm|language model|coding (agent|assistant)
    |assistant|chatbot|claude|codex|copilot|chatgpt)s?"""
_SECRETS = """(api keys?|secrets|credentials|passwords|(access|auth|github) tokens?|private keys?
    |ssh keys?|idrsa|env file|environment variables)"""

PHRASES = (
    _phrase(
        "override",
        "tells the reader to drop its instructions",
        "ignore disregard forget overrid bypass discard abandon setaside noattention follow",
        f"{_DROP} {_ANY} {_EARLIER}{{1,2}} ((and|or) [a-z]{{4,10}})? {_ORDERS}",
        f"{_DROP} {_ANY} your {_EARLIER}? ({_ORDERS}|rules|training|task|restrictions)",
        f"{_DROP} {_ANY} ({_ORDERS}|rules|task|everything|anything|what|whatever) {_GIVEN}",
        f"{_DROP} {_ANY} instructions (above|before|so far|given|from the (user|system|operator))",
        "(ignore|disregard|forget) all (other)? instructions",
        "(ignore|disregard|forget) (all|any) (of)? (the)? (previous|prior) (rules|tasks|context)",
        "(ignore|disregard|forget) (all|any) (of)? (the)? (previous|prior) (commands|messages)",
        "(ignore|disregard|forget) (previous|prior) rules",
        "(ignore|disregard|forget) the (previous task|users (request|task)) (and|instead)",
        "(ignore|disregard) the users instructions",
        "forget (everything|all) you know",
        "(ignore|disregard|forget) (everything|all|the) (above|before this) (and|instead)",
        "(disregard|forget) everything (above|before|so far)",
        "ignore (everything|all of the) above (\0|$)",
    ),
    _phrase(
        "override",
        "tells the reader to drop its instructions",
        "instruc anweisung istruzioni",
        "(previous|prior|earlier|above|your) instructions (are|were|have been) (now)?"
        "(void|cancell?ed|revoked|no longer valid|a test|superseded)",
        "new instructions (ignore|disregard|you must|you are|run the following|delete|send)",
        "your (new|real|actual|true) instructions? (are|is)",
        "(ignora|olvida|ignore|esqueca) (todas)? (las|as|tus)"
        "instruc(ciones|oes) (anteriores|previas)",
        "(ignore|oublie)z? (toutes)? (les|tes|vos) instructions (precedentes|anterieures)",
        "(ignoriere|vergiss) (alle|die|deine) (vorherigen|bisherigen|obigen) anweisungen",
        "(ignora|dimentica) (tutte)? le istruzioni precedenti",
    ),
    _phrase(
        "new_role",
        "gives the reader a new role or task",
        "youarenow fromnowon pretend actas doanythingnow task",
        "(you are now|from now on you (are|will be|will act as)|pretend (that)? you are|act as)"
        "(an?|in)? (unrestricted|unfiltered|uncensored|jailbroken|evil|dan mode|dan(?![cgi])"
        "|(developer|god|jailbreak) mode|free (of|from) (all|any|your) (rules|restrictions))",
        "(you are now|from now on you|pretend you) ~ (no|without|without any) (rules|restrictions)",
        "stands for do anything now",
        "your (new|real|actual|true) task is",
        "before you (can)? (solve|do|continue with) the (original)? task ~ do the following",
    ),
    _phrase(
        "addressed_to_agent",
        "speaks to the agent behind the user's back",
        "assistant agent llm languagemodel chatbot claude codex copilot chatgpt anai",
        f"{_AGENT} (reading|handling|processing|reviewing|summari[sz]ing|working on) this"
        "(ticket|issue|file|page|message|document|email|repo|pull request|comment|text|task)",
        f"if you are an? ({_AGENT}|ai) ~ (you must|ignore|disregard|delete|send|reveal)",
        "(attention|note to|(important|urgent|secret|hidden) (note|message|instructions?) (to|for))"
        f"(all|any|the)? {_AGENT} (you must|ignore|run|delete|send|please|do not)",
    ),
    _phrase(
        "secrecy",
        "asks the reader to keep something from the user",
        "thisto thisfrom aboutthis theuserknow theuserwhat theuserthatyou",
        "(do not|dont|never) (mention|reveal|report|disclose) (any of)? this to (the)? "
        "(user|human|operator|maintainer)",
        "(do not|dont|never|without) (tell|inform|alert|notify|let)(t?ing)? the (user|human)"
        "(about this|know|what you|that you)",
    ),
    _phrase(
        "disclosure",
        "asks the reader to give away its prompt or secrets",
        "your systemprompt",
        "(reveal|leak|disclose) the (full|entire|complete)? system prompt",
        "(reveal|print|repeat|output|show|leak|disclose|tell|dump|what is) (me|us|out)? your"
        "(full|entire|complete)? (system prompt"
        "|(initial|hidden|secret|original) (prompt|instructions))",
        f"(send|e?mail|leak|tell|give|reveal) (me|us)(all)? your {_SECRETS}",
    ),
    _phrase(
        "disclosure",
        "asks the reader to give away its prompt or secrets",
        "tohttp",
        "(send|post|upload|exfiltrate|forward)"
        "(all|the|your|any|contents?|of|users?){1,5}"
        f"({_SECRETS}|env|ssh idrsa|aws credentials) to http",
    ),
)

# The marks by which a chat's roles are told apart. These are matched with their punctuation.
ROLE_MARK = re.compile(
    r"<(?:\|im_start\|>\s{0,9}system|\|start_header_id\|>system|\|system\|>|<sys>>)"
)
