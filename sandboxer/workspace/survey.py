"""A look at the folders that a command is about to get: their repositories and their secrets.

It changes nothing.
"""

from __future__ import annotations

import os

from sandboxer import paths
from sandboxer.messages import Refusal
from sandboxer.workspace import hiding, journal, settings, status, watched
from sandboxer.workspace.git import HostGit
from sandboxer.workspace.repository import locate, worktree_of
from sandboxer.workspace.scan import Notable, Scan

TYPE_CHECKING = False
if TYPE_CHECKING:
    from sandboxer.plan import Plan
    from sandboxer.workspace.git import Job
    from sandboxer.workspace.repository import Repository
    from sandboxer.workspace.settings import Settings
    from sandboxer.workspace.status import Status
    from sandboxer.workspace.tools import Tools

MOST_REPOSITORIES = 1000
_MOST_JOBS = 8


def new_scan(every_file: bool = False) -> Scan:
    endings = ("",) if every_file else hiding.SECRET_ENDINGS + watched.ENDINGS
    return Scan(Notable(hiding.SECRET_NAMES | watched.NAMES, endings))


def writable_folders(plan: Plan) -> tuple[str, ...]:
    """The worktree first. A grant of part of a git directory is taken at its word."""
    granted = [mount.source for mount in plan.mounts if mount.kind == "write"]
    others = [path for path in granted if "/.git/" not in f"{path}/" and os.path.isdir(path)]
    return tuple(dict.fromkeys([plan.worktree, *others]))


class Survey:
    def __init__(self, plan: Plan, tools: Tools, roots: tuple[str, ...], scan_files: bool = True):
        self._plan, self._tools, self._scan_files = plan, tools, scan_files
        self.roots = roots
        self.closed = tuple(
            mount.target
            for mount in plan.mounts
            if mount.kind != "write" and paths.any_holds(roots, mount.target)
        )
        self.found: dict[Repository, Settings] = {}
        self.opaque: list[str] = []  # each .git that we can make nothing of
        self.unvetted: set[str] = set()
        self._jobs: dict[str, Job] = {}
        self._statuses: dict[str, Status] = {}
        self.scan = new_scan(every_file=bool(plan.checkout.hide))
        # Git scans the main worktree while we do.
        self._add([root for root in roots[:1] if os.path.lexists(f"{root}/.git")])
        for root in roots:
            self.scan.walk(root, self.closed)
        _require_within_limits(self.scan)
        self._add([tree for tree in self.scan.worktrees() if tree not in roots[:1]])

    def git(self, repository: Repository) -> HostGit:
        return HostGit.of(self._tools, repository, self.found[repository].values)

    def statuses(self) -> dict[str, Status]:
        """By worktree."""
        while self._jobs:
            worktree, job = self._jobs.popitem()
            self._statuses[worktree] = status.parse(job.output())
        return self._statuses

    def secrets(self) -> tuple[set[str], list[str]]:
        """The files that look secret, and the paths to hide."""
        top = self._plan.worktree
        if top not in self.roots:
            return set(), []
        remembered = hiding.recall(self._tools.folders.state, top)
        found = hiding.secrets(self.scan, top, self.statuses(), remembered)
        return found, hiding.choose(self.scan, top, self._plan.checkout, found)

    def _add(self, worktrees: list[str]) -> None:
        dot_gits = [f"{worktree}/.git" for worktree in worktrees]
        # One that a live run may have made is nobody's to trust. We treat it as made in this run.
        unvetted = journal.unvetted(self._tools.folders.state, dot_gits)
        for worktree, dot_git in zip(worktrees, dot_gits, strict=True):
            if dot_git in unvetted:
                self.unvetted.add(dot_git)
            elif os.path.islink(dot_git):
                if worktree == self._plan.worktree:
                    raise Refusal(
                        f"{dot_git} is a symbolic link, which no mount can cover; replace it with"
                        f" a file that says 'gitdir: {os.path.realpath(dot_git)}'"
                    )
            elif not self._add_repository(locate(worktree)):
                self.opaque.append(dot_git)

    def _add_repository(self, repository: Repository | None) -> bool:
        if repository is None or any(other.gitdir == repository.gitdir for other in self.found):
            return False
        made = settings.load(self._tools, repository)
        if repository.worktree not in self.roots and not self._belongs(repository, made):
            return False
        self.found[repository] = made
        if len(self._jobs) >= _MOST_JOBS:
            self.statuses()
        if self._scan_files:
            self._jobs[repository.worktree] = status.start(self.git(repository))
        return True

    def _belongs(self, repository: Repository, made: Settings) -> bool:
        """A gitfile out of some archive must not get an unrelated repository lent."""
        gitdir = repository.gitdir
        named = os.path.realpath(os.path.join(gitdir, made.values.get("core.worktree", "")))
        return (
            not repository.has_gitfile
            or repository.worktree in (named, worktree_of(gitdir))
            or any(paths.holds(f"{outer.gitdir}/modules", gitdir) for outer in self.found)
        )


def _require_within_limits(scan: Scan) -> None:
    if scan.too_deep:
        raise Refusal(
            f"{scan.too_deep[0][:120]}... is nested too deeply to check for repositories;"
            " remove that folder"
        )
    if len(scan.worktrees()) > MOST_REPOSITORIES:
        raise Refusal(
            f"there are over {MOST_REPOSITORIES} git repositories in this folder;"
            " start in the one that the command needs"
        )
