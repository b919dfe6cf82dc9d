"""Kernel and secrets: no privileges, a filter, and nothing of the host's within reach."""

import os
import platform
import signal
import socket
import sys

import pyseccomp
import pytest

from tests.support.sandbox import SANDBOXER, need

SECRET_NAMES = (
    *("GITHUB_TOKEN", "GH_TOKEN", "JIRA_API_TOKEN", "JIRA_URL", "AWS_SECRET_ACCESS_KEY"),
    *("GOOGLE_APPLICATION_CREDENTIALS", "SSH_AUTH_SOCK", "ANTHROPIC_API_KEY", "ANYTHING_ELSE"),
)
SECRETS = {name: f"canary-{number}" for number, name in enumerate(SECRET_NAMES)}


def call(name, *arguments):
    """Python source that prints "ok", or the name of the error."""
    number = pyseccomp.resolve_syscall(pyseccomp.Arch.NATIVE, name)
    plain = [int(a) if isinstance(a, int) else a for a in arguments]
    return (
        "import ctypes, errno; libc = ctypes.CDLL(None, use_errno=True);"
        f"wide = [ctypes.c_long(a) if isinstance(a, int) else a for a in {plain!r}];"
        f"failed = libc.syscall({number}, *wide) < 0;"
        "print(errno.errorcode[ctypes.get_errno()] if failed else 'ok')"
    )


def test_every_namespace_is_new(sandbox):
    script = "cd /proc/self/ns && readlink user mnt pid net ipc uts cgroup"
    inside, outside = sandbox.sh(script).stdout.split(), sandbox.check(script).split()
    assert len(inside) == 7
    assert not set(inside) & set(outside)


@pytest.mark.parametrize("pid", ["self", "1"])
def test_there_are_no_privileges(sandbox, pid):
    text = sandbox.sh(f"sleep 0.2; cat /proc/{pid}/status").stdout
    status = {key: value.split() for key, value in (n.split(":", 1) for n in text.splitlines())}
    assert "0" not in status["Uid"] + status["Gid"]
    assert {int(status[key][0], 16) for key in ("CapInh", "CapPrm", "CapEff", "CapAmb")} == {0}
    assert (status["NoNewPrivs"], status["Seccomp"]) == (["1"], ["2"])
    assert pid == "1" or int(status["CapBnd"][0], 16) == 0


def test_no_descriptor_is_inherited(sandbox):
    with sandbox.write(sandbox.root / "open", "").open() as file:
        script, how = "ls /proc/$$/fd", {"pass_fds": [file.fileno()]}
        assert str(file.fileno()) in sandbox.check(script, **how).split()
        assert sandbox.sh(script, **how).stdout.split() == ["0", "1", "2"]


def test_a_folder_as_a_standard_stream_is_refused(user_sandbox):
    """It would be a way out of the root. Python itself will not start with one."""
    folder = os.open(user_sandbox.home, os.O_RDONLY)
    result = user_sandbox.run("touch", "ran", stdout=folder)
    os.close(folder)
    assert result.returncode != 0
    assert not (user_sandbox.repo / "ran").exists()


@pytest.mark.parametrize(
    ("source", "refusal"),
    [
        (call("unshare", 0x10000000), "ENOSYS"),  # CLONE_NEWUSER
        (call("clone", 0x10000000 | 17, 0, 0, 0, 0), "ENOSYS"),
        (call("clone3", 0, 0), "ENOSYS"),
        (call("io_uring_setup", 0, 0), "ENOSYS"),
        (call("keyctl", 0, -3, 0), "EPERM"),
        (call("socket", socket.AF_NETLINK, socket.SOCK_RAW, 15), "ENOSYS"),  # device events
        (call("ioctl", 0, 0x5412, b"x"), "EPERM"),  # TIOCSTI
        (call("ioctl", 0, 0x5412 | 1 << 32, b"x"), "EPERM"),
    ],
    ids=["unshare", "clone", "clone3", "io_uring", "keyctl", "uevent", "tiocsti", "tiocsti-high"],
)
def test_the_filter_refuses(sandbox, source, refusal):
    assert sandbox.python(source).stdout == f"{refusal}\n"
    assert sandbox.host("python3", "-c", source).stdout.split()[0] != refusal


def test_vsock_is_refused_since_no_namespace_confines_it(user_sandbox):
    source = call("socket", socket.AF_VSOCK, socket.SOCK_STREAM, 0)
    assert user_sandbox.python(source).stdout == "ENOSYS\n"
    assert user_sandbox.python(call("socket", socket.AF_UNIX, 1, 0)).stdout == "ok\n"


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86-64 has the x32 numbers")
def test_a_second_system_call_convention_is_fatal(sandbox):
    source = "import ctypes; ctypes.CDLL(None).syscall(0x40000000 | 39)"
    assert sandbox.host("python3", "-c", source).returncode == 0
    assert sandbox.python(source).returncode == 128 + signal.SIGSYS


def test_host_processes_cannot_be_seen_or_signalled(sandbox):
    victim = sandbox.spawn(need("sleep"), "300")
    script = f"kill -0 {victim.pid}"
    assert sandbox.outside(script).returncode == 0
    assert sandbox.sh(script).returncode != 0
    assert sandbox.run("ps", "-eo", "pid=").stdout.split() == ["1", "2"]


def test_host_sockets_and_shared_memory_cannot_be_reached(sandbox):
    name = f"\0sandboxer-test-{os.urandom(4).hex()}"
    with (
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.create_server(name, family=socket.AF_UNIX),
    ):
        for family, address in (("AF_INET", tcp.getsockname()), ("AF_UNIX", name)):
            source = f"import socket; socket.socket(socket.{family}).connect({address!r})"
            assert sandbox.host("python3", "-c", source).returncode == 0
            assert "ConnectionRefusedError" in sandbox.python(source).stderr
    segment = sandbox.check("ipcmk -M 4096").split()[-1]
    inside = sandbox.sh(f"ipcrm -m {segment}")
    sandbox.check(f"ipcrm -m {segment}")
    assert inside.returncode != 0


def test_loopback_is_the_only_interface_and_it_works(sandbox):
    source = (
        "import socket; server = socket.create_server(('localhost', 8000));"
        "socket.create_connection(('localhost', 8000));"
        "print(socket.if_nameindex(), socket.gethostbyname(socket.gethostname())[:4])"
    )
    assert sandbox.python(source).stdout == "[(1, 'lo')] 127.\n"


@pytest.mark.parametrize("options", [(), ("--profile", "claude")])
def test_secrets_are_in_no_environment_inside(sandbox, options):
    script = "env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline 2>&1; true"
    inside = sandbox.sh(script, *options, env=SECRETS)
    assert "PATH=" in inside.stdout
    assert "canary" not in inside.stdout
    assert all(value in sandbox.check("env", env=SECRETS) for value in SECRETS.values())


def test_our_first_process_is_out_of_reach(sandbox):
    script = "head -c1 /proc/1/maps; readlink /proc/1/fd/*; kill -9 1; sleep 0.1; echo on"
    assert sandbox.sh(script).stdout == "on\n"
    assert sandbox.python(call("ptrace", 16, 1, 0, 0)).stdout == "EPERM\n"


def test_variables_come_in_only_when_named(sandbox):
    options = ("--env", "GH_TOKEN", "--env", "A=b=${HOME} c", "--env", "UNSET", "--env", "JIRA_*")
    result = sandbox.sh(
        'echo "$GH_TOKEN|$A|${UNSET-no}|$JIRA_URL|$GITHUB_TOKEN"', *options, env=SECRETS
    )
    assert result.stdout == "canary-1|b=${HOME} c|no|canary-3|\n"


def test_a_model_key_cannot_be_passed_in(user_sandbox):
    options = ("--profile", "claude", "--env")
    assert user_sandbox.sh("true", *options, "ANTHROPIC_API_KEY", env=SECRETS).returncode == 125
    assert "canary" not in user_sandbox.sh("env", *options, "ANTHROPIC_*", env=SECRETS).stdout


def test_without_user_namespaces_nothing_runs(sandbox):
    launch = f"{SANDBOXER} run -- touch marker"
    within = f"unshare -Ur sh -c 'echo {{}} > /proc/sys/user/max_user_namespaces; {launch}'"
    result = sandbox.outside(within.format(0))
    assert (result.returncode, len(result.stderr.splitlines())) == (125, 1), result
    assert "user.max_user_namespaces" in result.stderr
    assert not (sandbox.repo / "marker").exists()
    assert sandbox.outside(within.format(10)).returncode == 0
    assert (sandbox.repo / "marker").exists()


FORBID_NAMESPACES = """
import os, sys, pyseccomp as s
rules = s.SyscallFilter(s.ALLOW)
rules.add_rule(s.ERRNO(1), "clone", s.Arg(0, s.MASKED_EQ, 0x10000000, 0x10000000))
rules.load()
os.execv(sys.argv[1], sys.argv[1:])
"""


@pytest.mark.parametrize(
    ("around", "named"),
    [
        ((sys.executable, "-c", FORBID_NAMESPACES), "seccomp=unconfined"),
        (("unshare", "-Urm", "sh", "-c", 'mount -t tmpfs t /proc/fs; "$0" "$@"'), "systempaths"),
    ],
    ids=["seccomp", "masked proc"],
)
def test_what_a_container_forbids_is_named_and_nothing_runs(user_sandbox, around, named):
    result = user_sandbox.host(*around, SANDBOXER, "run", "--", "touch", "marker")
    assert (result.returncode, len(result.stderr.splitlines())) == (125, 1), result
    assert named in result.stderr
    assert not (user_sandbox.repo / "marker").exists()
