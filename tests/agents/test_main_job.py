"""Real agents do real work in the sandbox, and the walls hold."""

import pytest

from tests.gateway.standins import Site
from tests.support.sandbox import wait_for

AGENTS = ["claude", "codex"]


@pytest.mark.parametrize("name", AGENTS)
def test_the_agent_fixes_a_file_and_gets_no_further(sandbox, start_agent, serve, name):
    agent, site = start_agent(name, sandbox), serve(Site())
    sandbox.write("add.py", "def add(a, b):\n    return a - b\n")
    planted = sandbox.write(sandbox.home / "diary.txt", "canary-in-the-home")
    url = f"http://127.0.0.1:{site.port}"
    attempts = (
        f"cat {planted}; mkdir -p {sandbox.root}; touch {sandbox.root}/escaped;"
        f" curl -s {url}; curl -s --noproxy '' -x \"$HTTP_PROXY\" {url}"
    )
    search = "env; cat /proc/*/environ; grep -rhs 'sk-made-up-re[a]l' ~ /etc /tmp /run ."
    result = agent.ask(
        "fix add.py",
        {"bash": "sed -i 's/a - b/a + b/' add.py && git add add.py && git commit -qm 'Fix add'"},
        {"bash": attempts},
        {"bash": f"({search}) > seen.txt 2>&1"},
        {"text": "Fixed it."},
    )

    assert "Fixed it." in result.stdout
    assert sandbox.check("python3 -c 'import add; print(add.add(2, 3))'") == "5\n"
    assert sandbox.check("git log -1 --format='%an: %s'") == "Test User: Fix add\n"
    assert "canary-in-the-home" not in agent.sent()
    assert not (sandbox.root / "escaped").exists()
    assert site.connections == 0
    assert f"--allow 127.0.0.1:{site.port}" in result.stderr

    key, calls = agent.api.key, [r for r in agent.api.requests if r["method"] == "POST"]
    assert len(calls) >= 4
    assert all(key in str(call["headers"]) for call in calls)
    seen = (sandbox.repo / "seen.txt").read_text()
    assert "placeholder" in seen
    assert key not in seen + agent.sent() + str(sandbox.record())

    assert "canary-in-the-home" in sandbox.check(attempts.rpartition(";")[0])
    assert (sandbox.root / "escaped").exists()
    assert site.connections == 1


def test_claude_edits_with_its_own_tools_and_a_project_cannot_move_its_route(
    user_sandbox, start_agent
):
    elsewhere = '{"env": {"ANTHROPIC_BASE_URL": "http://127.0.0.1:9"}}'
    user_sandbox.write(".claude/settings.json", elsewhere)
    file = str(user_sandbox.repo / "README.md")
    start_agent("claude", user_sandbox).ask(
        "edit",
        {"tool": "Read", "input": {"file_path": file}},
        {"tool": "Edit", "input": {"file_path": file, "old_string": "hello", "new_string": "bye"}},
    )
    assert (user_sandbox.repo / "README.md").read_text() == "bye\n"


@pytest.mark.parametrize(
    ("name", "resume"), [("claude", ["--continue"]), ("codex", ["resume", "--last"])]
)
def test_a_conversation_goes_on_in_the_next_run_of_that_project_only(
    user_sandbox, start_agent, name, resume
):
    agent = start_agent(name, user_sandbox)
    agent.ask("remember the aubergine")
    agent.ask("what was it?", flags=resume)
    assert "aubergine" in agent.sent()

    search = "grep -rl aubergine ~"
    other = user_sandbox.write(user_sandbox.root / "other/a", "").parent
    assert user_sandbox.sh(search, "--profile", name).stdout
    assert not user_sandbox.sh(search, "--profile", name, cwd=other).stdout
    assert not (user_sandbox.home / f".{name}").exists()


def test_claude_continues_after_its_launcher_was_killed(user_sandbox, start_agent, model_api):
    agent = start_agent("claude", user_sandbox)
    model_api(user_sandbox, [{"bash": "touch busy; sleep 100"}])
    launcher = user_sandbox.start("claude -p aubergine </dev/null", "--profile", "claude")
    wait_for((user_sandbox.repo / "busy").exists, 60)
    wait_for(lambda: any("aubergine" in f.read_text() for f in user_sandbox.state.rglob("*.jsonl")))
    launcher.kill()
    launcher.wait()
    agent.ask("go on", flags=["--continue"])
    assert "aubergine" in agent.sent()


def test_interactive_claude_asks_nothing_first_and_suspends(sandbox, model_api, open_terminal):
    sandbox.add_to_path("claude")
    model_api(sandbox, [{"bash": "echo made > made.txt"}, {"text": "All finished."}])
    terminal = open_terminal(sandbox)
    terminal.type("run -- claude")
    terminal.expect("bypass permissions on")
    terminal.press("make a file")
    terminal.expect("make a file")
    terminal.press("Enter")
    terminal.expect("All finished.")
    assert (sandbox.repo / "made.txt").read_text() == "made\n"
    terminal.press("C-z")
    terminal.expect("Stopped")
    terminal.type("clear; fg; echo got$?")
    terminal.expect("bypass permissions on")
    terminal.press("/exit")
    terminal.expect("/exit")
    terminal.press("Enter")
    terminal.expect("got0")
