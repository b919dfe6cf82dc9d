"""The `github` preset, against git's own http-backend."""

import os

import pytest

from tests.gateway.standins import CA, Forge, Site

PUSH = 'git.push = ["agent/*"]'


@pytest.fixture
def forge(serve):
    return serve(Site(Forge, name="github.com"))


def connect(sandbox, forge, more="", origin="https://github.com:{port}/me/app.git"):
    """Makes the stand-in this repository's origin. Returns the options for the preset."""
    forge.root, forge.url = sandbox.root / "forge", f"https://github.com:{forge.port}"
    sandbox.check(
        f"git branch agent/old; for name in app other; do"
        f" git clone -q --bare . {forge.root}/me/$name.git; done;"
        f"git remote add origin {origin.format(port=forge.port)}"
    )
    ca = sandbox.write(sandbox.root / "ca.pem", CA)
    sandbox.env.update(GH_TOKEN=Forge.TOKEN, SSL_CERT_FILE=ca, GIT_TERMINAL_PROMPT="0")
    return sandbox.profile(
        f'extends = ["github"]\nnetwork.hosts = {{ "github.com" = "127.0.0.1" }}\n{more}'
    )


def refs(sandbox, forge, name="app"):
    return sandbox.check(f"git -C {forge.root}/me/{name}.git show-ref")


def test_fetch_and_push_without_the_token_inside(sandbox, forge):
    options = connect(sandbox, forge, PUSH)
    sandbox.write("large", os.urandom(3_000_000))  # which git sends in chunks, after a probe
    result = sandbox.sh(
        "git fetch -q && git switch -qc agent/fix && git add -A && git commit -qm fix"
        " && git push -qu origin agent/fix && git rev-parse @{u} && env && git config -l",
        *options,
    )
    assert result.returncode == 0, result
    assert f"{result.stdout[:40]} refs/heads/agent/fix" in refs(sandbox, forge)
    assert Forge.TOKEN not in result.stdout + result.stderr


REFUSED = {
    "HEAD:main": "only agent/* may be pushed",
    "HEAD:refs/tags/agent/v1": "only branches may be pushed",
    ":agent/old": "deleting is not allowed",
    "HEAD:refs/heads/agent/new HEAD:main": "another ref of this push was refused",
}


def test_no_other_branch_tag_or_deletion(user_sandbox, forge):
    options = connect(user_sandbox, forge, PUSH)
    user_sandbox.check("git commit -q --allow-empty -m second")
    before = refs(user_sandbox, forge)
    for refspec, reason in REFUSED.items():
        result = user_sandbox.sh(f"git push origin {refspec}", *options)
        assert result.returncode == 1
        assert f"blocked by sandboxer: {reason}" in result.stderr
    assert refs(user_sandbox, forge) == before
    assert user_sandbox.record()["denied"][0]["target"] == "push refs/heads/main"
    # The forge itself would take every one of them.
    url = f"http://x-access-token:{Forge.TOKEN}@127.0.0.1:{forge.port}/me/app.git"
    for refspec in REFUSED:
        user_sandbox.check(f"git push -q {url} {refspec}")


def test_no_other_repository_or_page(user_sandbox, forge):
    options = connect(user_sandbox, forge, PUSH)
    other, refs_of = f"{forge.url}/me/other.git", "info/refs?service=git-upload-pack"
    result = user_sandbox.sh(
        f"git ls-remote {other} || git push {other} HEAD:refs/heads/agent/x ||"
        f" curl -sf --path-as-is {forge.url}/me/app.git/../other.git/{refs_of} ||"
        f" curl -sf {forge.url}/me/app/settings || echo none",
        *options,
    )
    assert (result.stdout, forge.seen) == ("none\n", [])
    assert "open only to git, and only for me/app.git" in result.stderr


def test_a_wider_grant_does_not_widen_the_token(user_sandbox, forge):
    options = connect(user_sandbox, forge, PUSH)
    allow = "--allow", f"github.com:{forge.port}"
    user_sandbox.sh(f"curl -s {forge.url}/me/other.git/HEAD", *options, *allow)
    assert [each.headers["authorization"] for each in forge.seen] == [None]


def test_a_wider_grant_with_its_own_token_opens_no_other_push(user_sandbox, forge):
    wider = f"""
        [[credentials]]
        url = "https://github.com:{forge.port}"
        env = "GH_TOKEN"
        user = "x-access-token"
    """
    options, other = connect(user_sandbox, forge, PUSH + wider), f"{forge.url}/me/other.git"
    result = user_sandbox.sh(
        f"git ls-remote {other}; git push {other} HEAD:refs/heads/x;"
        f"curl -s -d 0000 {forge.url}/me/app.git/git-%72eceive-pack",
        *options,
    )
    assert "refs/heads/main" in result.stdout
    assert "only me/app.git may be pushed to" in result.stdout
    assert "refs/heads/x" not in refs(user_sandbox, forge, "other")


def test_the_preset_alone_only_fetches(user_sandbox, forge):
    options = connect(user_sandbox, forge)
    result = user_sandbox.sh("git ls-remote && git push origin HEAD:refs/heads/agent/x", *options)
    assert "refs/heads/main" in result.stdout
    assert "[git] push lists no branches" in result.stderr
    assert "agent/x" not in refs(user_sandbox, forge)


def test_an_ssh_origin_is_reached_over_https_with_the_token_from_gh(user_sandbox, forge):
    more = f'git.forge = "https://github.com:{forge.port}"'
    options = connect(user_sandbox, forge, more, origin="git@github.com:me/app.git")
    gh = user_sandbox.write(user_sandbox.root / "bin/gh", f"#!/bin/sh\necho {Forge.TOKEN}\n", 0o755)
    env = {"GH_TOKEN": "", "PATH": f"{gh.parent}:{user_sandbox.env['PATH']}"}
    assert "refs/heads/main" in user_sandbox.sh("git ls-remote origin", *options, env=env).stdout


@pytest.mark.parametrize(
    "origin", ["https://other.test/me/app.git", "https://github.com@other.test/a"]
)
def test_the_token_follows_no_origin_to_another_host(user_sandbox, forge, origin):
    result = user_sandbox.sh("true", *connect(user_sandbox, forge, origin=origin))
    assert result.returncode == 125
    assert "has no origin at github.com" in result.stderr
