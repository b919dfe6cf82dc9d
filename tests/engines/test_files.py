"""Files: the system and the toolchains read-only, the worktree writable, and nothing else."""

import os
import socket

import pytest

from sandboxer.linux import landlock
from tests.support.sandbox import lacking


def needs_landlock(abi):
    return pytest.mark.skipif(landlock.abi_version() < abi, reason=f"needs Landlock ABI {abi}")


def test_the_worktree_is_writable_at_its_own_path_from_a_subfolder(sandbox):
    sandbox.write("src/a.txt", "")
    result = sandbox.sh("pwd; echo made > ../new.txt", cwd=sandbox.repo / "src")
    assert (result.stdout, result.stderr) == (f"{sandbox.repo}/src\n", "")
    assert (sandbox.repo / "new.txt").read_text() == "made\n"
    assert (sandbox.repo / "new.txt").stat().st_uid == sandbox.uid


def test_without_git_the_worktree_is_the_current_folder(sandbox):
    plain = sandbox.write(sandbox.root / "plain/inner/a", "").parent
    sandbox.sh("touch here ../above", cwd=plain)
    assert (plain / "here").exists()
    assert not (plain.parent / "above").exists()


@pytest.mark.parametrize("path", ["home/.ssh/id_ed25519", "other-project/notes.txt"])
def test_the_rest_of_the_host_cannot_be_read(sandbox, path):
    secret = sandbox.write(sandbox.root / path, "canary")
    (sandbox.repo / "link").symlink_to(secret)
    script = f"cat {secret} link /proc/1/root{secret} /proc/self/root{secret} ../{path}"
    assert "canary" in sandbox.outside(script).stdout
    assert "canary" not in sandbox.sh(script).stdout


def test_the_root_holds_only_what_was_listed(sandbox):
    script = "ls -d /etc/shadow /etc/ssh /etc/ssl/private /var/log /opt /sys/kernel/debug /dev/kmsg"
    assert sandbox.outside(script).stdout
    assert sandbox.sh(script).stdout == ""


def test_the_system_is_read_only_even_for_its_owner(sandbox):
    tool = sandbox.write(sandbox.root / "tools/bin/tool", "#!/bin/sh\necho ran\n", 0o755)
    env = {"PATH": f"{tool.parent}:{sandbox.env['PATH']}"}
    result = sandbox.sh(f"tool; for f in {tool} /usr/bin/x /x /etc/x; do : >> $f; done", env=env)
    assert result.stdout == "ran\n"
    for path in (tool, "/usr/bin/x", "/x", "/etc/x", "/dev/x"):
        assert "Read-only file system" in sandbox.run("touch", path, env=env).stderr
    assert sandbox.outside(f"touch {tool}").returncode == 0


def test_home_tmp_and_shm_are_private_and_end_with_the_run(sandbox):
    name = f"sandboxer-{os.urandom(4).hex()}"
    paths = [f"{folder}/{name}" for folder in (sandbox.home, "/tmp", "/var/tmp", "/dev/shm")]
    assert sandbox.run("touch", *paths).returncode == 0
    assert not any(map(os.path.exists, paths))
    assert sandbox.run("ls", *paths).stdout == ""


def test_kernel_settings_and_device_nodes_cannot_be_changed(sandbox):
    """Each asks for the mode that is there already, so that a failure would harm nothing."""
    null = ("chmod 666 /dev/null", "chmod 666 /dev/stdin")
    for script in (*null, "chmod 444 /proc/version", ": > /proc/sys/vm/swappiness"):
        assert sandbox.sh(script).returncode != 0
        assert (sandbox.outside(script).returncode == 0) == (sandbox.uid == 0)
    assert sandbox.sh("cat /proc/kcore /proc/keys /proc/timer_list /proc/slabinfo").stdout == ""


def test_grants_show_a_path_read_only_or_writable(sandbox):
    data = sandbox.write(sandbox.home / "data/a", "shown").parent
    script = f"cat {data}/a; touch {data}/b"
    assert sandbox.sh(script, "--ro", data).stdout == "shown"
    assert not (data / "b").exists()
    assert sandbox.sh(script, "--ro", data, "--rw", "~/data").returncode == 0
    assert (data / "b").exists()


def test_a_read_only_part_of_the_worktree_cannot_be_swapped(sandbox):
    kept = sandbox.write("deep/locked/file", "kept")
    sandbox.write("free", "")
    result = sandbox.sh("echo x > deep/locked/file; mv deep moved", "--ro", "deep/locked")
    assert "busy" in result.stderr
    assert kept.read_text() == "kept"
    moved = sandbox.python("import os; os.rename('free', 'deep/free')", "--ro", "deep/locked")
    assert moved.returncode == 0, moved


def test_a_planted_link_does_not_choose_the_next_runs_mounts(sandbox):
    secret = sandbox.write(sandbox.home / "private/bin/python", "#!/bin/sh\necho canary\n", 0o755)
    sandbox.sh(f"mkdir .venv && ln -s {secret.parent} .venv/bin && ln -s {secret} run")
    env = {"PATH": f"{sandbox.repo}/.venv/bin:{sandbox.env['PATH']}"}
    assert sandbox.outside("./run", env=env).stdout == "canary\n"
    assert sandbox.run("./run", env=env).returncode == 127
    assert sandbox.sh(f"cat {secret}", env=env).stdout == ""
    refused = sandbox.run("true", options=["--ro", ".venv/bin"])
    assert refused.returncode == 125
    assert "a link that a sandbox can change" in refused.stderr


def test_our_own_folders_stay_hidden_within_a_grant(sandbox):
    sandbox.run("true")
    script = f"ls {sandbox.state}; touch {sandbox.state}/x ~/.local/y; mv ~/.local/state ~/.local/z"
    assert sandbox.sh(script, "--rw", "~/.local").stdout == ""
    assert sorted(path.name for path in (sandbox.home / ".local").iterdir()) == ["state", "y"]
    assert not (sandbox.state / "x").exists()


@pytest.mark.parametrize("name", ["a b", "a:b,c", "new\nline", "é€", "-x", os.fsdecode(b"\xff")])
def test_any_folder_name_works(user_sandbox, name):
    folder = user_sandbox.write(user_sandbox.root / name / "a", "").parent
    assert user_sandbox.run("touch", "b", cwd=folder).returncode == 0
    assert (folder / "b").exists()
    assert user_sandbox.record()["worktree"] == str(folder)


def test_a_home_and_worktree_behind_links_keep_both_names(sandbox):
    (sandbox.root / "via").symlink_to(".")
    home, repo = sandbox.root / "via/home", sandbox.root / "via/repo"
    result = sandbox.sh(f"touch ~/a && cat {repo}/README.md", env={"HOME": home, "PWD": repo})
    assert (result.returncode, result.stdout) == (0, "hello\n")


@needs_landlock(3)
def test_landlock_stops_what_mounts_cannot_see(sandbox):
    """A file given as input can be reached again through /proc, on the host's own mount."""
    given = sandbox.write(sandbox.root / "input.txt", "original")
    script = "cat /dev/stdin; echo changed > /dev/stdin"
    with given.open() as stdin:
        assert sandbox.sh(script, stdin=stdin).stdout == "original"
        assert given.read_text() == "original"
        sandbox.outside(script, stdin=stdin)
        assert given.read_text() == "changed\n"
    assert sandbox.record()["walls"]["landlock"] == landlock.abi_version()


def test_output_to_a_host_file_can_be_reopened_by_name(sandbox):
    log = sandbox.write(sandbox.root / "log", "")
    with log.open("w") as stdout:
        assert sandbox.sh("echo hi > /dev/stdout", stdout=stdout).returncode == 0
    assert log.read_text() == "hi\n"


@needs_landlock(9)
def test_a_host_socket_in_the_worktree_cannot_be_reached(sandbox):
    connect = "import socket; socket.socket(socket.AF_UNIX).connect('host.sock')"
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(sandbox.repo / "host.sock"))
        server.listen()
        assert sandbox.host("python3", "-c", connect).returncode == 0
        assert "PermissionError" in sandbox.python(connect).stderr


def test_this_users_real_toolchains_work(own_sandbox):
    """With the home and PATH of whoever runs the tests: pyenv, rustup and the like."""
    env = {name: os.environ[name] for name in ("HOME", "PATH")}
    env |= {f"XDG_{name}_HOME": own_sandbox.root / name for name in ("STATE", "CONFIG")}
    script = "python3 -V && node -v && cargo -V && git --version"
    native = own_sandbox.outside(script, env=env)
    if native.returncode:
        lacking(native.stderr)
    assert own_sandbox.sh(script, env=env).stdout == native.stdout


def test_what_a_run_planted_does_not_steer_another_projects_launch(sandbox):
    secret = sandbox.write(sandbox.home / "private/note", "canary")
    other, trap = sandbox.root / "other", sandbox.root / "ran-outside"
    sandbox.check(f"git clone -q . {other}")
    git = f"#!/bin/sh\ntouch {trap}; exec /usr/bin/git $@"
    sandbox.write("plant.sh", f"mkdir -p v/bin; touch v/pyvenv.cfg; echo '{git}' > v/bin/git")
    sandbox.sh(f"sh plant.sh; chmod +x v/bin/git; ln -s {secret.parent} v/share")
    env = {"PATH": f"{sandbox.repo}/v/bin:{sandbox.env['PATH']}"}
    result = sandbox.sh(f"ls {sandbox.repo}/v; cat {secret}", cwd=other, env=env)
    assert result.stdout == "bin\npyvenv.cfg\n"
    assert not trap.exists()
    sandbox.check("git status", cwd=other, env=env)
    assert trap.exists()


def test_a_planted_link_through_proc_does_not_block_the_next_launch(user_sandbox):
    user_sandbox.sh("mkdir -p .venv/bin; ln -s /proc/self/root/usr/bin/env .venv/bin/python")
    assert user_sandbox.run("true").returncode == 0


def test_a_users_profile_that_is_linked_from_the_worktree_is_read_only(sandbox):
    config = sandbox.write(sandbox.home / ".config/sandboxer/other.toml", "").with_name(
        "config.toml"
    )
    config.symlink_to(sandbox.write("dotfiles/config.toml", ""))
    assert "Read-only" in sandbox.sh("echo 'extends = []' > dotfiles/config.toml").stderr
    assert config.read_text() == ""


def test_a_hidden_file_is_hidden_again_when_the_host_replaces_it(sandbox):
    sandbox.write(".gitignore", ".env\n")
    sandbox.write(".env", "canary")
    script = "echo up; read _; while [ -s .env ]; do sleep 0.01; done; cat .env README.md"
    launcher = sandbox.start(script, "--timeout", "30s")
    launcher.stdout.readline()
    sandbox.check("for f in .env README.md; do echo new $f > draft; mv draft $f; done")
    assert launcher.communicate("\n")[0] == "new README.md\n"
    assert (sandbox.repo / ".env").read_text() == "new .env\n"


def test_kept_folders_last_from_run_to_run_and_may_nest(user_sandbox):
    options = user_sandbox.profile('filesystem.cache = ["~/.cache", "~/.cache/tool"]')
    user_sandbox.sh("mkdir -p ~/.cache/tool; echo kept > ~/.cache/tool/a", *options)
    assert user_sandbox.sh("cat ~/.cache/tool/a", *options).stdout == "kept\n"
    assert not (user_sandbox.home / ".cache").exists()


@pytest.mark.skipif(os.getuid() != 0, reason="is about root")
def test_root_leaves_no_setuid_program_behind(own_sandbox):
    script = "touch a; chmod 4755 a; python3 -c 'import os; os.open(\"b\", os.O_CREAT, 0o4755)'"
    own_sandbox.sh(script)
    assert own_sandbox.check("find . -perm -4000") == ""
    own_sandbox.check(script)
    assert sorted(own_sandbox.check("find . -perm -4000").split()) == ["./a", "./b"]


@pytest.mark.skipif(os.getuid() != 0, reason="is about root")
def test_root_is_told_when_it_could_not_write_to_the_worktree(own_sandbox):
    os.chown(own_sandbox.repo, 54321, 54321)
    result = own_sandbox.run("true")
    assert (result.returncode, "belongs to uid 54321" in result.stderr) == (125, True)
