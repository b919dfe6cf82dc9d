"""The worktree and its git repository, before and after a run."""
