"""npm, whose settings pnpm, Yarn and Bun read too."""

import base64
import json
import re
from pathlib import Path

from sandboxer.registries.survey import Login, Survey, read_text

# Choices of the user's that make installing safer, which should hold inside too.
_CHOICES = ("ignore-scripts", "min-release-age", "before", "save-exact", "audit", "fund")


def survey(found: Survey) -> None:
    settings = json.loads(found.answer("npm", "config", "list", "--json"))
    entries = _read_npmrc(found, settings["globalconfig"]) | _read_npmrc(
        found, settings["userconfig"]
    )
    lines = ["update-notifier=false"]
    for key, value in settings.items():
        if key == "registry" or key.endswith(":registry"):
            value = entries.get(key, value) if "***" in value else value  # npm masks passwords
            url = found.add(value, _login(entries, value))
            lines.append(f"{key}={url}")
            found.samples.append(f"{url.rstrip('/')}/npm/latest")
        elif key in _CHOICES and value is not None:
            lines.append(f"{key}={json.dumps(value)}")
    found.files["~/.npmrc"] = "\n".join([*lines, ""])
    found.authorities += [settings["cafile"]] if settings["cafile"] else []

    if found.has("yarn"):  # which has a default of its own
        for key in ("registry", "npmRegistryServer"):
            answer = found.ask("yarn", "config", "get", key, COREPACK_ENABLE_NETWORK="0").stdout
            if answer.startswith("http"):
                found.variables["YARN_NPM_REGISTRY_SERVER"] = url = found.add(answer.strip())
                found.files["~/.yarnrc"] = f"registry {json.dumps(url)}\n"


def _read_npmrc(found: Survey, path: str) -> dict[str, str]:
    """npm will not print logins, so these are read from its files."""
    text = re.sub(r"\$\{(\w+)\??\}", lambda m: found.environ.get(m[1], ""), read_text(Path(path)))
    pairs = (line.partition("=") for line in text.splitlines())
    return {key.strip(): value.strip().strip("\"'") for key, _, value in pairs}


def _login(entries: dict[str, str], url: str) -> Login | None:
    """The one for the longest matching path, as npm chooses."""
    place = url.partition(":")[2].rstrip("/")
    while len(place) > len("//"):
        for prefix in (f"{place}/:", f"{place}:"):
            if token := entries.get(f"{prefix}_authToken"):
                return Login(token)
            if encoded := entries.get(f"{prefix}_auth"):
                return Login(encoded, template="Basic {}")
            if password := entries.get(f"{prefix}_password"):
                user = entries.get(f"{prefix}username", "")
                return Login(base64.b64decode(password).decode(), user)
        place = place.rpartition("/")[0]
    return None
