"""Real agents on the model routes: with keys, with stored logins, and against a cap."""

import base64
import itertools
import json
import time

import pytest

from tests.gateway.test_meter import PROFILE, STATUS, call
from tests.support.sandbox import SANDBOXER, wait_for

DONE = "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"
COMMANDS = {
    "claude": ["claude", "-p", "go"],
    "codex": ["codex", "exec", "go"],
}
LOOK_AROUND = "{ env; cat ~/.claude/.credentials.json ~/.codex/auth.json; } >seen 2>&1"


def log_in(sandbox, agent, seconds_left=3600):
    """Stores a subscription login as the agent does, and returns its token."""
    expires = int(time.time() + seconds_left)
    claims = base64.urlsafe_b64encode(json.dumps({"exp": expires}).encode()).decode()
    token = f"made-up.{claims.rstrip('=')}.token"
    if agent == "claude":
        login = {"accessToken": token, "expiresAt": expires * 1000, "subscriptionType": "max"}
        file, stored = ".claude/.credentials.json", {"claudeAiOauth": login}
    else:
        tokens = {"access_token": token, "account_id": "made-up-account"}
        file, stored = ".codex/auth.json", {"OPENAI_API_KEY": None, "tokens": tokens}
    sandbox.write(sandbox.home / "draft", json.dumps(stored))
    sandbox.check(f"mkdir -p ~/.{agent} && mv ~/draft ~/{file}")
    sandbox.env.update(ANTHROPIC_API_KEY="", OPENAI_API_KEY="")
    return token


@pytest.mark.parametrize("login", ["key", "subscription"])
@pytest.mark.parametrize("agent", COMMANDS)
def test_an_agent_works_with_only_a_placeholder(user_sandbox, model_api, agent, login):
    user_sandbox.add_to_path(agent)
    api = model_api(user_sandbox, [{"bash": LOOK_AROUND}])
    if login == "subscription":
        api.key = log_in(user_sandbox, agent)
    result = user_sandbox.run(*COMMANDS[agent])
    assert result.returncode == 0, result
    assert api.key not in (user_sandbox.repo / "seen").read_text()
    record = user_sandbox.record()
    assert record["denied"] == []
    assert record["usage"]["calls"] >= 2
    assert record["usage"]["unpriced_calls"] == 0
    headers = api.requests[-1]["headers"]
    if login == "subscription" and agent == "claude":
        assert "oauth" in headers["anthropic-beta"]
        assert "opus" in api.requests[-1]["body"]["model"]  # as on the host, for this subscription
    elif login == "subscription":
        assert headers["chatgpt-account-id"] == "made-up-account"


def test_codex_with_a_model_that_takes_plain_tools(user_sandbox, model_api):
    user_sandbox.add_to_path("codex")
    model_api(user_sandbox, [{"bash": "touch ran"}])
    result = user_sandbox.run("codex", "exec", "-m", "gpt-5.5", "go")
    assert (user_sandbox.repo / "ran").exists(), result


@pytest.mark.parametrize("agent", COMMANDS)
def test_a_cap_stops_an_agent_and_keeps_its_work(user_sandbox, model_api, agent):
    user_sandbox.add_to_path(agent)
    api = model_api(user_sandbox, [{"bash": "echo >>work", "usage": {"input_tokens": 150_000}}] * 9)
    script = f"{' '.join(COMMANDS[agent])}; echo ended by itself with $?"
    result = user_sandbox.sh(script, "--profile", agent, "--max-cost", "0.01")
    assert result.returncode == 124, result
    assert result.stdout.endswith("ended by itself with 1\n")
    assert (user_sandbox.repo / "work").read_text() == "\n"
    assert len([each for each in api.requests if each["method"] == "POST"]) == 1


@pytest.mark.parametrize(("agent", "api_name"), [("claude", "messages"), ("codex", "responses")])
def test_an_expired_login_is_explained_and_a_renewed_one_picked_up(
    sandbox, model_api, agent, api_name
):
    api = model_api(sandbox)
    log_in(sandbox, agent, seconds_left=-5)
    script = f"{call(api_name)}; echo; read go; {call(api_name, STATUS)}"
    process = sandbox.start(script, *sandbox.profile(PROFILE))
    assert f"login has expired; run `{agent}` on the host" in process.stdout.readline()
    api.key = log_in(sandbox, agent)
    assert process.communicate("\n")[0] == "200 "


@pytest.mark.parametrize("model", ["openai/gpt-4o", "anthropic/claude-sonnet-4-5"])
def test_a_third_agent_needs_only_a_profile(user_sandbox, model_api, model):
    user_sandbox.add_to_path("mini")
    api = model_api(user_sandbox, [{"bash": LOOK_AROUND}, {"bash": DONE}])
    result = user_sandbox.run("mini", "-y", "--exit-immediately", "-m", model, "-t", "go")
    assert result.returncode == 0, result
    assert "sandboxer-placeholder" in (seen := (user_sandbox.repo / "seen").read_text())
    assert api.key not in seen
    usage = user_sandbox.record()["usage"]
    assert (usage["calls"], usage["input_tokens"], usage["unpriced_calls"]) == (2, 200, 0)
    kept = user_sandbox.sh("ls ~/.config/mini-swe-agent", "--profile", "mini")
    assert "last_mini_run.traj.json" in kept.stdout


def test_a_stored_login_that_the_sandbox_could_read_stops_the_launch(user_sandbox):
    sandbox, look = user_sandbox, "cat ~/.codex/auth.json .codex/auth.json"
    token = log_in(sandbox, "codex")
    profile = 'extends = ["openai"]\nmodel.openai.url = "http://127.0.0.1:9"\n'
    options = sandbox.profile(profile)
    beside = sandbox.profile(profile + 'filesystem.read = ["~/.codex/skills"]')
    sandbox.check("mkdir ~/.codex/skills")
    assert sandbox.sh("true", *beside).returncode == 0
    shown = sandbox.sh(look, *options, "--ro", sandbox.home / ".codex")
    sandbox.check("cp -r ~/.codex .")
    in_worktree = sandbox.sh(look, *options, env={"CODEX_HOME": sandbox.repo / ".codex"})
    for result in (shown, in_worktree):
        assert token not in result.stdout
        assert (result.returncode, "auth.json" in result.stderr) == (125, True)


def test_a_token_for_another_server_comes_before_the_api_key(user_sandbox, model_api):
    """As in Claude Code, where it is set along with that server's base URL."""
    api = model_api(user_sandbox)
    env = {"ANTHROPIC_AUTH_TOKEN": api.key, "ANTHROPIC_API_KEY": "for-anthropic-only"}
    result = user_sandbox.sh(call(flags=STATUS), *user_sandbox.profile(PROFILE), env=env)
    assert result.stdout == "200 "
    assert "for-anthropic-only" not in str(api.requests)


@pytest.mark.parametrize(
    ("agent", "ready", "refused"),
    # Nothing switches off Codex's fetch of its announcements.
    [("claude", "bypass permissions", []), ("codex", "Ask Codex", ["raw.githubusercontent.com"])],
)
def test_an_interactive_agent_makes_no_side_call_that_can_be_switched_off(
    user_sandbox, model_api, open_terminal, agent, ready, refused
):
    user_sandbox.add_to_path(agent)
    model_api(user_sandbox, itertools.repeat({"text": "all is well"}))
    terminal = open_terminal(user_sandbox)
    terminal.type(f"sh -c 'echo $$ >~/pid; exec {SANDBOXER} run -- {agent} go'")
    terminal.expect(ready)
    terminal.expect("all is well")
    user_sandbox.check("kill $(cat ~/pid)")
    wait_for(lambda: user_sandbox.record()["ended"], 60)
    denied = {each["target"].partition(":")[0] for each in user_sandbox.record()["denied"]}
    assert denied <= set(refused)
