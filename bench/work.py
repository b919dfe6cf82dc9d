"""Real work, start-up included, against the same work with no sandbox."""

import os
import shutil
import sys
from pathlib import Path

from bench.harness import medians, report

JOBS = {
    "brotli": ("Compiling brotli", "ls c/*/*.c | xargs -n1 -P2 cc -O1 -Ic/include -c && rm ./*.o"),
    "click": ("Click's test suite", "PYTHONPATH=src python -m pytest -q -W default; [ $? -le 1 ]"),
}


def main(bench):
    env = {**bench.env, "PATH": f"{Path(sys.executable).parent}:{bench.env['PATH']}"}
    for project, (work, script) in JOBS.items():
        how = {"cwd": bench.root / project, "env": env}
        shutil.copytree(f"{os.environ['SOURCES']}/{project}", how["cwd"])
        bench.run(["sh", "-c", "git init -q && git add -A && git commit -q -m first"], **how)
        contestants = {
            name: lambda argv=(*start, "sh", "-c", script), how=how: bench.seconds(argv, **how)
            for name, start in (("sandboxer", bench.sandboxer()), ("native", ()))
        }
        report(work, medians(contestants, 7), "ms", 1000)
