"""Caps hold over the whole tree: by cgroup where there is one, else by the next best thing."""

import os

import pytest

from tests.support.sandbox import SANDBOXER, need

HOGS = """
import subprocess, sys
own = b"x" * ({own} << 20)
hog = "import time; held = b'x' * (100 << 20); time.sleep(1.5)"
hogs = [subprocess.Popen([sys.executable, "-c", hog]) for _ in range(4)]
print(sorted({{hog.wait() for hog in hogs}}))
"""
FORKS = """
import os, time
made = 0
try:
    while made < 200:
        if os.fork() == 0:
            time.sleep(30)
        made += 1
except BlockingIOError:
    pass
print(made)
"""


def test_children_share_one_memory_cap_and_the_report_names_it(sandbox):
    assert sandbox.python(HOGS.format(own=0)).stdout == "[0]\n"
    result = sandbox.python(HOGS.format(own=0), "--memory", "256M")
    assert "-9" in result.stdout
    assert "more than 256M of memory" in result.stderr
    assert "--memory 512M" in result.stderr
    record = sandbox.record()
    assert [denial["kind"] for denial in record["denied"]] == ["memory"]
    assert record["caps"]["memory"] in ("cgroup v1", "cgroup v2", "sampled")


def test_the_hogs_die_before_a_larger_agent(sandbox):
    result = sandbox.python(HOGS.format(own=250), "--memory", "512M")
    assert result.returncode == 0, result
    assert "-9" in result.stdout


def test_a_command_that_is_itself_the_hog_is_killed(sandbox):
    source = "import time; held = b'x' * (300 << 20); time.sleep(20)"
    assert sandbox.python(source, "--memory", "100M").returncode == 137
    assert sandbox.record()["stop_reason"] == "memory"


def test_files_in_private_folders_count_as_memory(sandbox):
    script = "for f in /tmp/a /dev/shm/b ~/c; do head -c 60M /dev/zero > $f; done; sleep 1"
    assert sandbox.sh(script).returncode == 0
    sandbox.sh(script, "--memory", "100M")
    assert sandbox.record()["denied"][0]["kind"] == "memory"


def test_memory_that_forks_share_is_counted_once(sandbox):
    source = (
        "import os, time; held = b'x' * (100 << 20); [os.fork() for _ in range(3)]; time.sleep(1)"
    )
    result = sandbox.python(source, "--memory", "256M")
    assert (result.returncode, result.stderr) == (0, "")


def test_runtimes_that_reserve_much_and_use_little_start(sandbox):
    for program in ("go", "node", "java"):
        need(program)
    sandbox.write("Hi.java", "class Hi { public static void main(String[] a) {} }")
    script = "go version && node -e 'console.log(1)' && java Hi.java"
    assert sandbox.sh(script, "--memory", "256M").returncode == 0


def test_the_process_cap_counts_those_alive_at_once(sandbox):
    assert sandbox.python(FORKS).stdout == "200\n"
    assert sandbox.python(FORKS, "--pids", "64").stdout == "63\n"
    in_turn = sandbox.sh("for i in $(seq 1000); do /bin/true || exit; done", "--pids", "64")
    assert (in_turn.returncode, in_turn.stderr) == (0, "")


def test_a_fork_bomb_stays_under_the_cap_and_ends_at_the_time_limit(sandbox):
    source = "import os\nwhile True:\n    try: os.fork()\n    except OSError: os.sched_yield()"
    assert sandbox.python(source, "--pids", "20", "--timeout", "0.5s").returncode == 124


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs a core to withhold")
def test_the_cpu_cap_holds_for_all_processes_together(sandbox):
    source = """
import os, time
began = time.time()
for _ in range(4):
    if os.fork() == 0:
        while time.time() < began + 1.5: pass
        os._exit(0)
for _ in range(4): os.wait()
print(len(os.sched_getaffinity(0)), sum(os.times()[2:4]) / (time.time() - began))
"""
    cores, used = sandbox.python(source, "--cpus", "0.2").stdout.split()
    if sandbox.record()["caps"]["cpus"] == "affinity":
        assert cores == "1"
        assert sandbox.python(source).stdout.split()[0] != "1"
    else:
        assert float(used) < 0.3 < float(sandbox.python(source).stdout.split()[1])


def test_the_time_limit_asks_first_and_then_kills(sandbox):
    script = "trap 'echo saving' TERM; setsid sleep 300 & while :; do sleep 1 & wait; done"
    result = sandbox.sh(script, "--timeout", "0.5")
    assert (result.returncode, result.stdout) == (124, "saving\n")
    assert "--timeout" in result.stderr
    assert sandbox.record()["stop_reason"] == "timeout"


def test_a_command_cannot_outwait_its_time_limit_by_stopping_itself(sandbox):
    assert sandbox.sh("kill -STOP $$", "--timeout", "0.3").returncode == 124


def test_strict_refuses_a_cap_that_could_only_be_sampled(sandbox):
    sandbox.run("true")
    is_sampled = "sampled" in sandbox.record()["caps"].values()
    result = sandbox.sh("touch ran", *sandbox.profile("limits.strict = true"))
    assert result.returncode == (125 if is_sampled else 0)
    assert (sandbox.repo / "ran").exists() != is_sampled


@pytest.mark.skipif(os.getuid() != 0, reason="only root is not bound by RLIMIT_NPROC")
def test_root_without_cgroups_is_watched(own_sandbox):
    own_sandbox.write("forks.py", FORKS + "time.sleep(20)")
    launch = f"{SANDBOXER} run --pids 64 -- python3 forks.py"
    result = own_sandbox.outside(f"unshare -m sh -c 'umount -al -t cgroup,cgroup2 && {launch}'")
    assert result.returncode == 137, result
    record = own_sandbox.record()
    assert (record["stop_reason"], record["caps"]["pids"]) == ("pids", "sampled")


def test_reaching_the_process_cap_is_reported(sandbox):
    assert "--pids 128" in sandbox.python(FORKS + "time.sleep(1)", "--pids", "64").stderr


def test_a_runtime_sees_the_cap_of_its_cgroup(sandbox):
    need("node")
    result = sandbox.sh("node -p 'process.constrainedMemory() == 256 << 20'", "--memory", "256M")
    assert (result.stdout == "true\n") == sandbox.record()["caps"]["memory"].startswith("cgroup")
