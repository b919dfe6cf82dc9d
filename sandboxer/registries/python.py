"""pip and uv."""

import json
import os
import re
import sys
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from sandboxer import toml
from sandboxer.messages import Refusal
from sandboxer.registries.survey import Survey, read_text, read_toml

# Run by the user's Python, with its own pip or the one that it bundles for virtual environments.
# It starts without `site`, whose .pth files can put a worktree on the import path.
_ASK_PIP = """
import glob, importlib.util, json, os, site, sys
sys.path += [site.getusersitepackages(), *site.getsitepackages()]
if not importlib.util.find_spec("pip"):
    bundled = os.path.dirname(os.__file__) + "/ensurepip/_bundled", "/usr/share/python-wheels"
    sys.path += [wheel for folder in bundled for wheel in glob.glob(folder + "/pip-*.whl")][:1]
from pip._internal.commands import create_command
from pip._internal.models.index import PyPI
options = vars(create_command("install").parse_args([])[0])
json.dump([options, PyPI.simple_url, PyPI.file_storage_domain], sys.stdout, default=str)
"""
_PIP_LOCATIONS = {
    "extra-index-url": "extra_index_urls",
    "find-links": "find_links",
    "constraint": "constraints",
}
_UV_LOCATIONS = ("index-url", "extra-index-url", "find-links")
_UV_CHOICES = ("index-strategy", "no-index", "exclude-newer", "allow-insecure-host")


def survey(found: Survey) -> None:
    options, default_index, default_downloads = _ask_pip(found)
    _follow_pip(found, options)
    if found.has("uv") and not _follow_uv(found):
        found.add(default_index)
    found.local += [folder for path in found.local for folder in _files_beside(Path(path))]
    indexes = [url for url in found.urls if url != default_index]
    found.samples += [f"{url.rstrip('/')}/pip/" for url in indexes]
    if default_index in found.urls:
        found.add(f"https://{default_downloads}")


def _files_beside(index: Path) -> list[str]:
    """An index on disk may link to files in a folder next to it. Its first page tells which."""
    page = next(index.glob("*/index.html"), None)
    link = page and re.search(r"""href=["'](?:file://)?([^"'#]+)""", read_text(page))
    if not (page and link):
        return []
    file = Path(os.path.normpath(page.parent / unquote(link[1])))
    return [str(folder) for folder in file.parents if folder.parent == index.parent]


def _ask_pip(found: Survey) -> tuple[dict[str, Any], str, str]:
    for python in filter(found.has, ("python3", sys.executable)):
        if (done := found.ask(python, "-I", "-S", "-c", _ASK_PIP)).returncode == 0:
            options, index, downloads = json.loads(done.stdout)
            return options, index, downloads
    raise Refusal("pip is missing or cannot read its settings; see that `pip config list` works")


def _follow_pip(found: Survey, options: dict[str, Any]) -> None:
    if options["no_index"]:
        settings = {"no-index": "true"}
    else:
        settings = {"index-url": found.add(options["index_url"])}
    for key, option in _PIP_LOCATIONS.items():
        settings[key] = " ".join(map(found.add, options[option] or ()))
    settings["trusted-host"] = " ".join(options["trusted_hosts"])
    settings["disable-pip-version-check"] = "true"
    lines = [f"{key} = {value}\n" for key, value in settings.items() if value]
    found.files["~/.config/pip/pip.conf"] = "".join(["[global]\n", *lines])
    found.authorities += [options["cert"]] if options["cert"] else []


def _follow_uv(found: Survey) -> bool:
    """Returns whether the user has replaced its default index."""
    user_file = found.folder("XDG_CONFIG_HOME", ".config") / "uv/uv.toml"
    given = read_toml(Path("/etc/uv/uv.toml"))
    given |= read_toml(Path(found.environ.get("UV_CONFIG_FILE", user_file)))
    given = given.get("pip", {}) | given
    settings = {key: given[key] for key in _UV_CHOICES if key in given}
    for key in filter(given.get, _UV_LOCATIONS):
        value = given[key]
        settings[key] = found.add(value) if isinstance(value, str) else [*map(found.add, value)]
    settings["index"] = [
        {**index, "url": found.add(index["url"])} for index in given.get("index", ())
    ]
    found.files["~/.config/uv/uv.toml"] = toml.dumps(settings)

    for name in ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_INDEX", "UV_EXTRA_INDEX_URL"):
        if entries := found.environ.get(name, "").split():
            found.variables[name] = " ".join(_add_named(found, entry) for entry in entries)
    return bool(
        "index-url" in settings
        or any(index.get("default") for index in settings["index"])
        or {"UV_DEFAULT_INDEX", "UV_INDEX_URL"} & found.variables.keys()
    )


def _add_named(found: Survey, entry: str) -> str:
    name, equals, url = entry.partition("=")
    return f"{name}={found.add(url)}" if equals and "/" not in name else found.add(entry)
