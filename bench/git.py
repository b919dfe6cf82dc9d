"""What the private git directory costs: in a large repository, and in a job that is all git."""

import time

from bench.harness import medians, report

FILES, REFS = 100_000, 5_000
JOB = """
set -e
start=$(git rev-parse HEAD)
for round in $(seq 40); do
    git switch -q -c topic main
    for n in 1 2 3 4 5; do
        echo "$round $n" >> 0/$n/file$n.txt
        git status --short
        git add -A
        git commit -q -m "$round $n"
    done
    git switch -q main
    echo "$round" >> 0/0/file0.txt
    git stash -q; git stash pop -q; git commit -q -a -m "$round"
    git rebase -q main topic
    git switch -q main; git merge -q --no-ff -m merge topic; git branch -q -d topic
    git log --stat "$start.."; git diff "$start"
done
"""


def main(bench):
    ours = bench.sandboxer()
    large = repository(bench, "large", FILES, REFS)
    commit = ["sh", "-c", "date +%N >> 0/0/file0.txt && git commit -q -a -m more"]

    def seconds(argv):
        return bench.seconds(argv, cwd=large)

    def beyond_usual_start(command):
        return seconds([*ours, *command]) - bench.seconds([*ours, "true"])

    contestants = {
        "sandboxer": lambda: beyond_usual_start(["true"]),
        "two of git status": lambda: 2 * seconds(["git", "status"]),
    }
    work = f"{FILES:,} files and {REFS:,} refs, beyond the usual start"
    report(work, medians(contestants, 7), "ms", 1000)
    contestants["sandboxer"] = lambda: beyond_usual_start(commit) - seconds(commit)
    report("The same with a commit to import", medians(contestants, 5), "ms", 1000)

    folders = {name: repository(bench, name, 2_000, 20) for name in ("sandboxer", "native")}
    contestants = {
        name: lambda name=name, start=start: bench.seconds(
            [*start, "sh", "-c", JOB], cwd=fresh_copy(bench, folders[name])
        )
        for name, start in (("sandboxer", ours), ("native", []))
    }
    report("A git-heavy job", medians(contestants, 5), "ms", 1000)


def repository(bench, name, files, refs):
    folder = bench.root / name
    paths = [f"{n // 2500}/{n // 50 % 50}/file{n % 50}.txt" for n in range(files)]

    def commit(branch, changes):
        return (
            f"commit refs/heads/{branch}\ncommitter B <b@example.test> 1 +0000\ndata 0\n{changes}"
        )

    def file(path, text):
        return f"M 644 inline {path}\ndata {len(text)}\n{text}\n"

    history = [commit("main", "".join(file(path, path) for path in paths))]
    history += [
        commit(f"branch{n}", f"from refs/heads/main\n{file('version', str(n))}")
        for n in range(refs // 2)
    ]
    history += [f"reset refs/tags/v{n}\nfrom refs/heads/branch{n}\n" for n in range(refs // 2)]
    bench.run(["git", "init", "-q", "-b", "main", folder])
    bench.run(["git", "fast-import", "--quiet"], cwd=folder, input="".join(history), stdin=None)
    bench.run(["sh", "-c", "git pack-refs --all && git reset -q --hard"], cwd=folder)
    settle(bench, folder)
    return folder


def fresh_copy(bench, folder):
    copy = folder.with_suffix(".copy")
    bench.run(["sh", "-c", 'rm -rf "$2" && cp -a "$1" "$2"', "sh", folder, copy])
    settle(bench, copy)
    return copy


def settle(bench, folder):
    """Git rereads every file that is as new as its index."""
    time.sleep(1.1)
    bench.run(["sh", "-c", "git update-index --refresh --force-write-index && sync"], cwd=folder)
