"""Show the record of a run. RUN is an id from `sandboxer runs`, the end of one, or `last`.

sandboxer logs last
sandboxer logs RUN --json
"""

import json
import os
import shlex
from collections.abc import Iterator
from typing import Any

from sandboxer import paths, units
from sandboxer.cli.arguments import Arguments, Option
from sandboxer.record import store

MOST_WORDS = 1
OPTIONS = (Option("--json", "", "print the whole record as JSON"),)


def main(given: Arguments) -> int:
    state = paths.find_folders(os.environ).state
    run_id = store.find_run(state, given.words[0] if given.words else "last")
    record = store.load_record(state, run_id).fields
    if given.has("--json"):
        print(json.dumps(record, indent=2))
    else:
        from sandboxer.cli.table import print_table

        print_table(_rows(record))
    return 0


def _rows(record: dict[str, Any]) -> Iterator[tuple[str, str]]:
    walls, usage = record["walls"], record["usage"]
    landlock = f"Landlock ABI {walls['landlock']}" if walls["landlock"] else "no Landlock"
    yield "run", record["id"]
    yield "command", shlex.join(record["command"])
    yield "worktree", record["worktree"]
    yield "time", f"{record['started']} to {record['ended'] or '...'}"
    yield "result", store.describe_result(record)
    yield "walls", f"{record['engine']} engine, seccomp, {landlock}"
    for name, amount in record["limits"].items():
        method = record.get("caps", {}).get(name)
        yield name, units.format_limit(name, amount) + (f" ({method})" if method else "")
    if usage["input_tokens"] or usage["output_tokens"]:
        cost = "" if usage["cost_usd"] is None else f", ${usage['cost_usd']:.4f}"
        yield "model", f"{usage['input_tokens']} tokens in, {usage['output_tokens']} out{cost}"
    for denial in record["denied"]:
        fix = f"; allow with {denial['fix']}" if denial["fix"] else ""
        yield "refused", f"{denial['target']} ({denial['kind']}, {denial['count']}x){fix}"
    for note in record["notes"]:
        yield "note", note
