"""How long a sandbox takes to start, and what the launcher's processes weigh."""

import itertools
import shutil
import subprocess
import sys
import time

from bench.harness import medians, proportional_memory, report


def main(bench):
    ours, srt = bench.sandboxer(), bench.srt()
    plain = bench.root / "plain"
    plain.mkdir()
    for work, folder in (
        ("Warm start in a repository", bench.repo),
        ("The same without git", plain),
    ):
        contestants = {
            name: lambda argv=argv, folder=folder: bench.seconds(argv, cwd=folder)
            for name, argv in {
                "sandboxer": [*ours, "true"],
                "srt": [*srt, "true"],
                "bare Python": [sys.executable, "-I", "-c", ""],
            }.items()
        }
        report(work, medians(contestants, 30), "ms", 1000)

    numbers = itertools.count(100)

    def new_profile():
        profile = bench.root / "new.toml"
        profile.write_text(f"[limits]\npids = {next(numbers)}\n")
        return bench.seconds([*bench.sandboxer("--profile", profile), "true"])

    def empty_cache():
        shutil.rmtree(bench.home / ".cache/sandboxer")
        return bench.seconds([*ours, "true"])

    for work, once in (("First launch of a profile", new_profile), ("Empty cache", empty_cache)):
        contestants = {"sandboxer": once, "srt": lambda: bench.seconds([*srt, "true"])}
        report(work, medians(contestants, 7), "ms", 1000)

    contestants = {"sandboxer": lambda: memory(bench, ours), "srt": lambda: memory(bench, srt)}
    report("Memory of the launcher's processes (PSS)", medians(contestants, 3), "MiB", 2**-20)


def memory(bench, launcher):
    """Taken after one refused request, so that each proxy is fully loaded."""
    script = bench.repo / "wait.sh"
    script.write_text("curl -s http://refused.test >/dev/null; echo ready; exec cat")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([*launcher, "sh", script], cwd=bench.repo, env=bench.env, **pipes) as run:
        run.stdout.readline()
        time.sleep(0.5)
        return proportional_memory(run.pid, but=["cat"])
