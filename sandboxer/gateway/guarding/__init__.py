"""The guards in a run: on the model routes, and behind Claude Code's hooks."""
