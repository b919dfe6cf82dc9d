"""Go modules."""

import json
import re

from sandboxer.registries.survey import Survey

_CHOICES = ("GOSUMDB", "GOPRIVATE", "GONOPROXY", "GONOSUMDB", "GOINSECURE")


def survey(found: Survey) -> None:
    answer = found.answer("go", "env", "-json", "GOPROXY", *_CHOICES, GOTOOLCHAIN="local")
    settings = json.loads(answer)
    settings["GOPROXY"] = re.sub(
        r"[^,|]+", lambda entry: _add(found, entry[0]), settings["GOPROXY"]
    )
    if settings["GOSUMDB"] not in ("", "off"):
        name, *url = settings["GOSUMDB"].split()  # its form is name+key, then perhaps a URL
        _add(found, url[0] if url else name.partition("+")[0])
    lines = [f"{name}={value}\n" for name, value in settings.items() if value]
    found.files["~/.config/go/env"] = "".join(lines)


def _add(found: Survey, proxy: str) -> str:
    if proxy in ("direct", "off"):
        return proxy
    return found.add(proxy if "://" in proxy else f"https://{proxy}")
