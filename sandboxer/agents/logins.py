"""The subscription logins that Claude Code and Codex keep on the host. We read, and never renew:
a refresh token works once, so using it would log the user's own agent out.
"""

from __future__ import annotations

import time

from sandboxer import paths
from sandboxer.messages import Refusal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

# For each agent: the variable that moves its folder, that folder's default, and the file in it.
_PLACES = {
    "claude": ("CLAUDE_CONFIG_DIR", ".claude", ".credentials.json"),
    "codex": ("CODEX_HOME", ".codex", "auth.json"),
}
_MARKS = {"claude": b'"accessToken"', "codex": b'"access_token"'}
# The parts of a login besides its token, and the header that each goes in.
FURTHER_HEADERS = {"claude": {}, "codex": {"account": "chatgpt-account-id"}}


def find_login(agent: str, environ: Mapping[str, str], home: str) -> str | None:
    """The file that holds the agent's login, if it is logged in."""
    variable, folder, name = _PLACES[agent]
    path = f"{environ.get(variable) or f'{home}/{folder}'}/{name}"
    try:
        return path if _MARKS[agent] in paths.read_bytes(path) else None
    except OSError:
        return None


def read_login(agent: str, path: str, part: str) -> str:
    import json

    renew = f"run `{agent}` on the host to renew it, and this run will pick it up"
    try:
        stored = json.loads(paths.read_bytes(path))
        if agent == "claude":
            login = stored["claudeAiOauth"]
            parts = {"token": login["accessToken"]}
            expires = (login.get("expiresAt") or 0) / 1000
        else:
            login = stored["tokens"]
            parts = {"token": login["access_token"], "account": login.get("account_id") or ""}
            expires = _expiry_of_jwt(parts["token"])
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        raise Refusal(f"the {agent} login in {path} cannot be read; {renew}") from None
    if 0 < expires < time.time():
        raise Refusal(f"the {agent} subscription login has expired; {renew}")
    return str(parts[part])


def _expiry_of_jwt(token: str) -> float:
    """0 for a token that does not say."""
    import base64
    import json

    try:
        return float(json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))["exp"])
    except (ValueError, LookupError, TypeError):
        return 0
