"""Whatever happens on the host during a run, or to the launcher, no commit is lost."""

import os
import signal
import time

import pytest

THEIRS = "echo 1 > theirs; git add theirs; git commit -q -m theirs"
OURS = "echo 1 > ours; git add ours; git commit -q -m ours"


def kept(project, name):
    return f"sandboxer/{project.record()['id']}-{name}"


def test_a_branch_that_both_moved_is_kept_twice(each_user):
    run = each_user.pause(THEIRS)
    each_user.check(OURS)
    closing = each_user.resume(run)
    assert kept(each_user, "main") in closing
    assert each_user.subjects("main") == ["ours", "first"]
    assert each_user.subjects(kept(each_user, "main")) == ["theirs", "first"]
    assert each_user.git("status -s") == "?? theirs"


def test_two_runs_on_one_branch_both_keep_their_commits(project):
    first, second = project.pause(OURS), project.pause(THEIRS)
    project.resume(first)
    assert kept(project, "main") in project.resume(second)
    assert set(project.subjects("--branches")) == {"first", "ours", "theirs"}


def test_a_branch_that_only_the_user_moved_stays(project):
    run = project.pause("git status -s; git branch side")
    project.check(OURS)
    assert project.resume(run) == ""
    assert (project.subjects(), project.git("status -s")) == (["ours", "first"], "")


def test_a_branch_that_the_user_moved_is_not_deleted(project):
    project.git("branch side")
    run = project.pause("git branch -qD side")
    project.check("git branch -f side $(git commit-tree -m ours HEAD^{tree})")
    assert "side" in project.resume(run)
    assert project.subjects("side") == ["ours"]


@pytest.mark.parametrize("switch", ["-c theirs", "--detach"])
def test_a_head_that_both_moved_stays_the_users(project, switch):
    run = project.pause(f"git switch -q {switch}; {THEIRS}")
    project.git("switch -qc mine")
    assert "HEAD" in project.resume(run)
    assert project.git("branch --show-current") == "mine"
    assert "theirs" in project.subjects("--branches")


def test_a_branch_of_another_worktree_does_not_move_under_it(project):
    project.git("worktree add -q -b side ../linked")
    project.inside(f"git switch -q side; {THEIRS}")
    assert project.git("status -s", cwd=project.root / "linked") == ""
    assert project.subjects(kept(project, "side"))[0] == "theirs"


def test_changes_to_different_paths_of_the_index_are_merged(project):
    run = project.pause("touch theirs; git add theirs")
    project.check("touch ours; git add ours")
    assert project.resume(run) == ""
    assert project.git("status -s") == "A  ours\nA  theirs"


def test_a_path_that_both_staged_is_kept_twice(project):
    run = project.pause("echo theirs > a; git add a")
    project.check("echo ours > a; git add a")
    closing = project.resume(run)
    assert kept(project, "index") in closing
    assert project.git(f"show :a {kept(project, 'index')}:a") == "ours\ntheirs"


def test_a_locked_index_is_left_and_the_runs_is_kept(project):
    run = project.pause("echo theirs > a; git add a")
    project.write(".git/index.lock", "")
    assert "index.lock" in project.resume(run)
    assert project.git(f"show {kept(project, 'index')}:a") == "theirs"


def test_both_stashes_and_tags_are_kept(project):
    run = project.pause(f"touch t; git stash -qu -m theirs; git switch -qc x; {THEIRS}; git tag v1")
    project.check("touch o; git stash push -qu -m ours -- o; git tag v1")
    project.resume(run)
    assert project.git("stash list --format=%gs") == "On main: theirs\nOn main: ours"
    assert project.subjects("v1") == ["first"]
    assert project.subjects(f"refs/sandboxer/kept/{project.record()['id']}/tags/v1")[0] == "theirs"


def test_what_the_run_borrowed_survives_a_prune(project):
    project.check(f"git switch -qc side; {OURS}; git tag -a -m t t; git switch -q main")
    project.check("git branch -qD side; echo staged > staged; git add staged")
    prune = "git reflog expire --expire=now --all; git gc -q --prune=now"
    run = project.pause(
        "git branch work t; git tag -d t", "git switch -q work; git commit -q -m theirs"
    )
    project.check(f"git tag -f t main; git reset -q; {prune}")
    project.resume(run)
    project.check(f"{prune}; git fsck")
    assert project.subjects("work") == ["theirs", "ours", "first"]
    assert project.git("show work:staged") == "staged"
    assert "keep" not in project.git("for-each-ref")


@pytest.mark.parametrize("then", [("run", "--", "true"), ("clean",)], ids=["launch", "clean"])
def test_the_commits_of_a_killed_launcher_are_imported_later(each_user, then):
    listing = each_user.check("ls -A")
    run = each_user.pause("git commit -q --allow-empty -m theirs; git branch side")
    assert each_user.check("ls -A") == listing
    each_user.kill(run)
    assert each_user.check("ls -A; find .git -name '*.lock'") == listing
    assert each_user.subjects() == ["first"]
    assert each_user.cli(*then).returncode == 0
    assert each_user.subjects() == each_user.subjects("side") == ["theirs", "first"]
    assert each_user.git("for-each-ref refs/sandboxer") == ""


def test_a_journal_lost_to_a_power_cut_costs_no_commit(project):
    project.kill(project.pause(THEIRS))
    [journal] = project.state.glob("workspaces/*/journal")
    journal.write_bytes(b"")
    place = project.inside("true").stderr.split()[-1]
    project.git(f"fetch -q {place} main")
    assert project.subjects("FETCH_HEAD") == ["theirs", "first"]


def test_a_kill_at_any_moment_of_the_import_loses_nothing(project):
    for step in range(12):
        script = (
            f"echo {step} > a; git add a; git commit -qm {step}; touch s; git stash -qu -m {step}"
        )
        run = project.pause(script)
        run.stdin.write("\n")
        run.stdin.flush()
        time.sleep(step * 0.012)
        run.send_signal(signal.SIGKILL)
        run.communicate()
        assert project.cli("clean").returncode == 0
        assert project.subjects()[0] == str(step)
        assert project.git("status -s") == ""
    assert len(project.git("stash list").split("\n")) == 12
    assert project.git("for-each-ref --format='%(refname)'") == "refs/heads/main\nrefs/stash"


def test_a_kill_at_any_moment_of_the_start_leaves_nothing(project):
    before = project.check("git for-each-ref; git status -s")
    for step in range(15):
        earlier = set(project.state.glob("workspaces/*"))
        run = project.start("read _")
        while not set(project.state.glob("workspaces/*")) - earlier:
            assert run.poll() is None
        time.sleep(step * 0.0003)
        project.kill(run)
    assert project.cli("clean").returncode == 0
    assert project.check("git for-each-ref; git status -s; find .git -name '*.lock'") == before
    assert os.listdir(project.state / "workspaces") == []


def test_commits_outlive_a_repository_that_was_moved_away(project):
    project.kill(project.pause(THEIRS))
    project.check("mv repo moved", cwd=project.root)
    place = project.cli("clean", cwd=project.root).stderr.split()[-1]
    moved = project.root / "moved"
    project.check(f"echo {moved}/.git/objects > {place}/objects/info/alternates", cwd=moved)
    project.git(f"fetch -q {place} main", cwd=moved)
    assert project.subjects("FETCH_HEAD", cwd=moved) == ["theirs", "first"]


@pytest.mark.parametrize("then", ["true", f"git init -q -b main; {THEIRS}"])
def test_wiping_the_private_directory_leaves_the_real_one(project, then):
    project.git("branch side")
    assert "wiped" in project.inside(f"rm -rf .git 2>/dev/null || :; {then}").stderr
    assert project.subjects("main") == project.subjects("side") == ["first"]
    assert project.git("ls-files") == "README.md"
    assert ("theirs" in project.subjects("--branches")) == (then != "true")


def test_a_submodule_that_both_initialised_is_kept_twice(project):
    project.add_submodule()
    project.git("submodule -q deinit sub")
    run = project.pause("echo theirs > sub/lib")
    project.git("-c protocol.file.allow=always submodule -q update --init")
    place = project.resume(run).split()[-1]
    assert project.check(f"git status -s; cat sub/lib {place}/lib") == "1\ntheirs\n"


def test_a_commit_graph_written_during_the_run_stays_valid(project):
    project.check(f"git switch -qc side; {OURS}")
    objects = project.git("count-objects")
    project.inside("true")
    assert project.git("count-objects") == objects
    for how in ("--split", ""):
        run = project.pause("")
        project.git(f"commit-graph write --reachable {how}")
        project.resume(run)
        project.git("commit-graph verify")


def test_a_repository_that_the_user_moves_meanwhile_keeps_its_hooks(project):
    project.check("git init -q mine; touch mine/.git/hooks/pre-commit")
    run = project.pause("", "git init -q new; touch new/.git/hooks/pre-commit")
    project.check("mv mine moved")
    project.resume(run)
    assert project.check("ls */.git/hooks/pre-commit") == "moved/.git/hooks/pre-commit\n"


@pytest.mark.parametrize("where", [".", "../linked"])
def test_a_branch_does_not_move_under_the_users_rebase(project, where):
    project.check(f"{OURS}; git branch side; git worktree add -q ../linked side")
    branch, cwd = "main" if where == "." else "side", project.repo / where
    run = project.pause("", f"git switch -q {branch}; git commit -q --allow-empty -m theirs")
    project.check("GIT_SEQUENCE_EDITOR='sed -i 1ibreak' git rebase -qi HEAD~", cwd=cwd)
    assert "both sides are kept" in project.resume(run)
    project.git("rebase --continue", cwd=cwd)
    assert project.subjects(branch) == ["ours", "first"]
    assert project.subjects(f"sandboxer/{project.record()['id']}-{branch}")[0] == "theirs"
