# Claude Code runs this inside the sandbox after each edit, with the edit as JSON on standard input.
# Arguments: a glob and a command, as often as needed. The first glob that matches the file wins.

# A quote within a JSON string has a backslash before it, so only a real key can match.
file=$(grep -oE '"(file|notebook)_path": ?"([^"\\]|\\.)*"' |
    sed -nE '1{s/^"[a-z_]+": ?"//; s/"$//; s/\\(["\\])/\1/g; p;}')
case $file in /*) ;; *) file=$PWD/$file ;; esac
[ -f "$file" ] && cd "$CLAUDE_PROJECT_DIR" || exit 0

while [ $# -ge 2 ]; do
    case $file in
    "$CLAUDE_PROJECT_DIR"/$1)
        sh -c "$2"' "$1"' formatter "$file" >&2 || exit 2 # 2 shows the output to the agent
        exit 0
        ;;
    esac
    shift 2
done
