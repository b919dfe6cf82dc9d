"""Bad input gets one line with cause and fix, and status 125. Nothing has run."""

import os

import pytest


def assert_refused(sandbox, result, *expected):
    assert (result.returncode, result.stdout) == (125, ""), result
    assert result.stderr.count("\n") == 1, result.stderr
    assert result.stderr.startswith("sandboxer: ")
    for part in ("; ", *expected):
        assert part in result.stderr
    assert not list(sandbox.root.rglob("ran"))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--memory lots", "512M"),
        ("--memory 512", "4M or more"),
        ("--cpus 0", "CPUs"),
        ("--pids 1.5", "processes"),
        ("--timeout soon", "15m"),
        ("--timeout", "needs a value"),
        ("--memroy 1G", "--memory?"),
        ("--quiet=yes", "takes no value"),
        ("--ro /no/such/path", "/no/such/path"),
        ("--rw ~", "home folder"),
        ("--ro /", "whole file system"),
        ("--rw /usr", "system folder"),
        ("--ro /proc/1", "system folder"),
        ("--ro /dev/zero", "device"),
        ("--env =x", "variable's name"),
        ("--allow https://example.test/x", "example.org"),
        ("--profile python --allow https://example.test/x", "example.org"),
        ("--profile cluade", "did you mean claude"),
        ("--profile missing.toml", "missing.toml"),
        ("--profile ./", "profile"),
        ("--engine chroot", "namespace"),
    ],
)
def test_flags(user_sandbox, options, expected):
    result = user_sandbox.run("touch", "ran", options=options.split())
    assert_refused(user_sandbox, result, expected)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("[limits\n", "line 1"),
        ("[limits]\nmemroy = '1G'", "unknown key limits.memroy; did you mean limits.memory?"),
        ("limits.pids =\xa01", "no-break spaces"),
        ("memory = '1G'", "did you mean limits.memory?"),
        ("[Network]\nallow = []", "did you mean network?"),
        ("[[network.rules]]\nhost = 'a.test'\nmethod = []", "network.rules.methods?"),
        ("limits.memory = 'lots'", "limits.memory: 'lots'"),
        ("network.allow = 'a.test'", "must be a list"),
        ("env.set.A = 1", "text in quotes"),
        ('env.set.A = "\\u0000"', "NUL"),
        ("filesystem.keep = ['~/../x']", "filesystem.keep"),
        ("extends = ['p.toml']", "extends itself"),
        ("extends = ['pyhton']", "did you mean python"),
        ('"\\u001b[2J" = 1', "\\x1b[2J"),
        ("limits.pids = 1".encode("utf-16"), "UTF-8"),
        pytest.param("a = " + "[" * 5000, "nested too deeply", id="deep"),
        pytest.param("#" * 2**21, "1 MiB", id="large"),
    ],
)
def test_profiles(user_sandbox, content, expected):
    user_sandbox.write("p.toml", content)
    result = user_sandbox.run("touch", "ran", options=["--profile", "p.toml"])
    assert_refused(user_sandbox, result, "p.toml", expected)


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("SANDBOXER_MEMORY", "1G", "did you mean SANDBOXER_LIMITS__MEMORY?"),
        ("SANDBOXER_LIMITS__MEMORY", "lots", "limits.memory"),
        ("SANDBOXER_NETWORK__ALLOW", "a.test", "JSON"),
        ("XDG_STATE_HOME", "/dev/null", "XDG_STATE_HOME"),
    ],
)
def test_variables(user_sandbox, name, value, expected):
    assert_refused(user_sandbox, user_sandbox.run("touch", "ran", env={name: value}), expected)


@pytest.mark.parametrize(
    ("folder", "expected"),
    [("home", "is your home"), (".", "holds your home"), ("/", "whole"), ("/dev/shm", "shared")],
)
def test_worktrees(sandbox, folder, expected):
    assert_refused(sandbox, sandbox.run("touch", "ran", cwd=sandbox.root / folder), expected)


def test_a_fifo_in_place_of_the_projects_profile_does_not_hang(user_sandbox):
    os.mkfifo(user_sandbox.repo / "sandboxer.toml")
    assert_refused(user_sandbox, user_sandbox.run("touch", "ran"), "not a plain file")


@pytest.mark.parametrize("arguments", ["run", "run --", "rnu", "logs last", "trust", "runs x"])
def test_commands(user_sandbox, arguments):
    assert_refused(user_sandbox, user_sandbox.cli(*arguments.split()))
