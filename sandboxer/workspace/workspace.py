"""The worktree's part in a run. Git's own files are read-only inside."""

from __future__ import annotations

import os

from sandboxer.plan import Mount

TYPE_CHECKING = False
if TYPE_CHECKING:
    from sandboxer.plan import Plan
    from sandboxer.record.record import Record
    from sandboxer.workspace.tools import Tools


class Workspace:
    def __init__(self, plan: Plan, record: Record, tools: Tools) -> None:
        self._plan = plan

    def prepare(self) -> Plan:
        git = f"{self._plan.worktree}/.git"
        return self._plan.extended([Mount("read", git, "git", git)] if os.path.exists(git) else [])

    def finish(self) -> None:
        """Nothing was borrowed, so nothing comes back."""


def recover(record: Record, tools: Tools) -> None:
    """Finish for a run whose launcher died."""


def preview(plan: Plan, tools: Tools) -> list[tuple[str, str]]:
    return []
