# Claude Code runs this inside the sandbox when it wants to stop. The argument names the handoff file.

# This script was put in place as the run began, so an earlier run's file is older than it.
file=$CLAUDE_PROJECT_DIR/$1
[ -s "$file" ] && [ "$file" -nt "$0" ] && exit 0
printf 'Before you stop, write %s: what is done, what is left, and what to try next.\n' "$file" >&2
exit 2
