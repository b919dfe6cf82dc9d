"""The worktree and its git repositories, before and after a run. Start at workspace.py.

Before:      survey (scan, status, nested, hiding, watched), loan, vacancies, pin, journal
After:       closing; newcomers and inert; outcome and objects; importer, landing and index
--worktree:  fresh, dependencies, delivery
undo:        snapshot, undo, restore

Three rules hold throughout. Git on the host reads only the user's own git directories, and starts
no program. What a command wrote is read by git in a sandbox, or by us through no link. Whatever
follows a run can be cut short and done again.
"""
