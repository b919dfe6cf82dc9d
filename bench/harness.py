"""A scratch home and repository, the command lines of the contestants, and fair timing."""

import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

SANDBOXER = str(Path(sys.executable).with_name("sandboxer"))


class Bench:
    def __init__(self, root):
        self.root, self.home, self.repo = root, root / "home", root / "repo"
        self.peers = os.environ["PEERS"]
        self.env = {
            "HOME": str(self.home),
            "PATH": "/usr/local/bin:/usr/bin:/bin",
            "LANG": "C.UTF-8",
        }
        self.home.mkdir()
        self.repo.mkdir()
        (self.home / ".gitconfig").write_text("[user]\nname = Bench\nemail = bench@example.test\n")
        for number in range(50):
            (self.repo / f"file{number}.txt").write_text(f"{number}\n")
        self.run(["sh", "-c", "git init -q -b main && git add -A && git commit -q -m first"])

    def sandboxer(self, *options):
        """The start of a command line; the command follows."""
        return [SANDBOXER, "run", *map(str, options), "--"]

    def srt(self, allow=()):
        settings = self.root / f"srt-{os.urandom(4).hex()}.json"
        network = {"allowedDomains": list(allow), "deniedDomains": []}
        filesystem = {"denyRead": [], "allowWrite": ["."], "denyWrite": []}
        settings.write_text(json.dumps({"network": network, "filesystem": filesystem}))
        return [f"{self.peers}/node", f"{self.peers}/srt", "--settings", str(settings)]

    def run(self, argv, **how):
        """Returns the output. A failure ends the benchmark, since its time would mean nothing."""
        how = {"cwd": self.repo, "env": self.env, "stdin": subprocess.DEVNULL, **how}
        done = subprocess.run(argv, capture_output=True, text=True, check=False, **how)
        if done.returncode:
            sys.exit(f"{argv} gave {done.returncode}: {done.stdout[-2000:]}{done.stderr[-2000:]}")
        return done.stdout

    def seconds(self, argv, **how):
        began = time.perf_counter()
        self.run(argv, **how)
        return time.perf_counter() - began


def medians(contestants, rounds):
    """Each contestant is a function that gives one figure. They take turns, after a warm-up."""
    figures = [{name: once() for name, once in contestants.items()} for _ in range(rounds + 1)]
    return {name: statistics.median(row[name] for row in figures[1:]) for name in contestants}


def report(work, figures, unit, scale=1):
    """One line: each figure, and the ratio of sandboxer's to it."""
    ours = figures["sandboxer"]
    peers = [
        f"{name} {figure * scale:,.1f} ({ours / figure:.3f}x)"
        for name, figure in figures.items()
        if name != "sandboxer"
    ]
    print(f"{work}, {unit}: sandboxer {ours * scale:,.1f}; {'; '.join(peers)}", flush=True)


def proportional_memory(pid, but=()):
    """The PSS in bytes of a process and its descendants, leaving out the programs in `but`."""
    proc = Path(f"/proc/{pid}")
    if (proc / "comm").read_text().strip() in but:
        return 0
    rollup = (proc / "smaps_rollup").read_text()
    children = [kid for task in proc.glob("task/*/children") for kid in task.read_text().split()]
    own = int(rollup.split("Pss:")[1].split()[0]) * 1024
    return own + sum(proportional_memory(child, but) for child in children)
