"""What a tool call would do, whichever agent's tool it is: run scripts, and write files."""

import re
import shlex
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from sandboxer.guard import javascript
from sandboxer.guard.steps import Step

_SHELL_TOOL = re.compile(r"bash|shell|exec|terminal|command|monitor|write_stdin|(^|_)(sh|run|cmd)$")
_FILE_TOOL = re.compile(r"write|edit|patch|replace|create|insert|append|delete|remove|move|save")
SCRIPT_KEYS = ("command", "cmd", "commands", "script", "chars")
_FOLDER_KEYS = ("workdir", "cwd", "working_directory", "directory", "dir_path")
_PATH_KEYS = (
    *("file_path", "filePath", "notebook_path", "path", "file", "filename", "target_file"),
    "destination",
)
_PATCHED_FILE = re.compile(r"^[ \t]*\*\*\* (?:(?:Add|Update|Delete) File|Move to): (.+)", re.M)
_PATCH_MARK = "*** Begin Patch"


class Script(NamedTuple):
    text: str
    folder: str = ""  # where it starts, from the step's own cwd


def is_shell_tool(tool: str) -> bool:
    return bool(_SHELL_TOOL.search(tool.lower()))


def tools_called(step: Step) -> list[str]:
    return javascript.tools_called(_javascript(step)) or [step.tool]


def scripts(step: Step) -> Iterator[Script]:
    if source := _javascript(step):
        yield from (Script(*found) for found in javascript.commands(source))
    elif is_shell_tool(step.tool) or not step.tool:
        folder = next(_texts(step.args, _FOLDER_KEYS), "")
        given = [(key, step.args[key]) for key in SCRIPT_KEYS if step.args.get(key)]
        for key, value in given or [("", step.args.get("input") or step.content)]:
            if not isinstance(value, list | tuple):
                yield Script(str(value), folder)
            elif key == "commands":
                yield from (Script(str(line), folder) for line in value)
            else:
                yield Script(shlex.join(map(str, value)), folder)


def files_written(step: Step) -> Iterator[str]:
    """By a file tool or a patch. A script's own writes are the shell reader's to find."""
    if source := _javascript(step):
        patches = javascript.literals(source) if "apply_patch" in source else []
    elif _FILE_TOOL.search(step.tool.lower()) and step.args.get("command") != "view":
        # A tool of a remote service, such as a forge, names paths that are not on this machine.
        if not step.args.keys() & {"repo", "repository", "bucket", "url"}:
            yield from _texts(step.args, _PATH_KEYS)
        patches = [*_texts(step.args, ("input", "patch", "patchText")), step.content]
    else:
        patches = []
    for patch in patches:
        yield from patched_files(patch)


def patched_files(patch: str) -> list[str]:
    return [path.strip() for path in _PATCHED_FILE.findall(patch)] if _PATCH_MARK in patch else []


def _javascript(step: Step) -> str:
    """Codex's newer models have one tool, whose input is a program that calls the others."""
    source = step.args.get("input") if step.tool == "exec" else None
    return source if isinstance(source, str) and "tools" in source else ""


def _texts(args: Mapping[str, Any], keys: tuple[str, ...]) -> Iterator[str]:
    return (value for key in keys if (value := args.get(key)) and isinstance(value, str))
