"""`sandboxer undo` goes back to before a run, and can itself be undone."""

import pytest

from sandboxer.workspace.snapshot import LARGEST_FILE, MOST_SNAPSHOTS

STATE = (
    "git status --porcelain=v2 --branch; git ls-files -s; git for-each-ref;"
    "git stash list --format='%H %gs'; ls .git | grep -e MERGE_HEAD -e rebase-;"
    "find . -name .git -prune -o -printf '%p %M %l\\n' | sort;"
    "find . -name .git -prune -o -type f -exec cksum {} + | sort"
)
USERS_EDITS = """
git branch lone $(git commit-tree -m lone HEAD^{tree}); git tag -a -m v1 v1
for n in 1 2; do echo $n > README.md; git stash -q; done
echo staged > src/a; git add src/a; echo edited >> src/a; rm src/gone
echo mine > notes; chmod 600 notes; ln -s notes link; echo soon > later; git add -N later
"""
DAMAGE = {
    "nothing": "true",
    "edits": "echo x | tee README.md notes src/a src/gone new; chmod +x src/b",
    "deletions": "rm -rf ./*",
    "commits": (
        "git add -A; git commit -qm x; git switch -qc y; touch z; git add z; git commit -qm z"
    ),
    "reset": "git reset -q --hard HEAD~; git clean -qfd",
    "refs": "git branch -qD lone; git tag -d v1; git stash drop -q stash@{1}; git stash -qu || :",
    "kinds": (
        "rm -r src notes README.md; echo > src; mkdir notes README.md; touch notes/a README.md/b"
    ),
    "merge": "git add -A; git commit -qm x;"
    " git merge --no-commit --allow-unrelated-histories lone || :",
    "ignores": "echo notes > .gitignore; echo x > notes",
}


def undo(project, *run, **how):
    result = project.cli("undo", *run, **how)
    assert result.returncode == 0, result
    return result.stdout


@pytest.mark.parametrize("script", DAMAGE.values(), ids=DAMAGE)
def test_undo_and_its_undo(project, script):
    project.commit("source", {"src/a": "a", "src/b": "b", "src/gone": "g"})
    project.check(USERS_EDITS)
    before = project.check(STATE)
    project.inside(script)
    after = project.check(STATE)
    assert (after == before) == (script == "true")
    project.check("git reflog expire --expire=now HEAD main; git gc -q --prune=now")
    report = undo(project)
    assert project.check(STATE) == before
    undo(project, report.split()[-1])
    assert project.check(STATE) == after


def test_an_earlier_run_is_undone_by_its_id_and_later_branches_stay(each_user):
    each_user.inside("echo 1 > README.md; git commit -qam one")
    first = each_user.record()["id"]
    each_user.inside("echo 2 > README.md; git commit -qam two")
    each_user.check("git branch mine; echo later > README.md")
    undo(each_user, first[-7:], cwd=each_user.home)
    assert each_user.check("git log --format=%s; cat README.md") == "first\nhello\n"
    assert each_user.subjects("mine")[0] == "two"
    undo(each_user)
    assert (each_user.repo / "README.md").read_text() == "later\n"


def test_what_is_not_covered_is_named_and_left_alone(project):
    project.commit("ignore", {".gitignore": "build\n.env\n"})
    project.write("build/out", "old")
    project.write(".env", "secret")
    project.check(f"truncate -s {LARGEST_FILE + 1} huge")
    project.inside("git rm -q .gitignore; echo new | tee build/out huge; git init -q made")
    report = undo(project)
    assert all(word in report for word in ("ignored", "huge", "made"))
    assert project.check("cat build/out huge .env") == "new\nnew\nsecret"


def test_a_link_that_the_run_left_is_not_followed(project):
    project.commit("source", {"src/a": "a"})
    project.write("src/new", "mine")
    outside = project.write(project.root / "outside/a", "outside")
    project.inside(f"rm -r src; ln -s {outside.parent} src")
    undo(project)
    assert project.check("cat src/a src/new; cat ../outside/*") == "amineoutside"


def test_submodules_lfs_and_line_endings_are_put_back(project):
    project.add_submodule()
    project.check("git lfs install; git lfs track '*.bin'; echo '*.bat eol=crlf' >> .gitattributes")
    project.commit("kinds", {"a.bin": "large", "a.bat": b"one\r\n"})
    project.check("echo mine > sub/notes")
    before = project.check(f"{STATE}; cd sub; git log")
    project.inside("rm a.*; cd sub; rm *; git commit -qam x; cd ..; git commit -qam y")
    undo(project)
    assert project.check(f"{STATE}; cd sub; git log") == before


def test_in_a_repository_with_no_commit(project):
    project.check("rm -rf .git; git init -q")
    before = project.check(STATE)
    project.inside("echo x > README.md; git add -A; git commit -qm x")
    undo(project)
    assert project.check(STATE) == before


def test_a_killed_run_can_be_undone(project):
    project.kill(project.pause("git rm -q README.md; git commit -qm x"))
    undo(project)
    assert project.check("git log --format=%s; cat README.md") == "first\nhello\n"


def test_what_cannot_be_undone_is_refused_in_one_line(project):
    def refusal(*run):
        result = project.cli("undo", *run)
        assert (result.returncode, result.stderr.count("\n")) == (125, 1)
        return result.stderr

    assert "no run" in refusal()
    run = project.pause("echo 1 > a")
    assert "still at work" in refusal()
    project.resume(run)
    assert "not a run" in refusal("../nonsense")
    project.inside("true", "--worktree")
    assert "delete its branch" in refusal()
    project.check("rm -rf .git")
    project.inside("true")
    assert "no snapshot" in refusal()
    assert (project.repo / "a").exists()


def test_old_snapshots_are_dropped(project):
    for _ in range(MOST_SNAPSHOTS + 2):
        project.inside("true")
    assert len(list(project.state.glob("undo/*/*"))) == MOST_SNAPSHOTS
