"""Runs a survey, and reduces it to plain data that holds no secret and so can be cached."""

import importlib
import os
from typing import Any

from sandboxer import hosts
from sandboxer.messages import Refusal
from sandboxer.registries.downloads import download_origin
from sandboxer.registries.survey import Survey


def learn(preset: str, environ: dict[str, str], addresses: dict[str, str]) -> dict[str, Any]:
    found = _survey(preset, environ)
    found.addresses = addresses
    origins, unreached = list(found.urls), []
    for sample in dict.fromkeys(found.samples):
        registry = _parse(preset, sample)
        try:
            origin = hosts.Url.parse(download_origin(found, sample))
            if _may_send_us(registry, origin):
                origins.append(str(origin))
        except (OSError, ValueError):
            unreached.append(registry.authority)
    places = [_parse(preset, origin) for origin in origins]
    return {
        "hosts": list(dict.fromkeys(hosts.authority(url.host, url.port) for url in places)),
        "logins": [(url, login.user, login.template) for url, login in found.logins.items()],
        "unreached": unreached,
        "local": found.local,
        "authorities": found.authorities,
        "files": found.files,
        "variables": found.variables,
    }


def print_secret(preset: str, url: str, *names: str) -> None:
    """The gateway's command for a registry's login. `names` are the variables it may read."""
    environ = {name: os.environ[name] for name in names if name in os.environ}
    print(_survey(preset, environ).logins[url].secret)


def _survey(preset: str, environ: dict[str, str]) -> Survey:
    found = Survey(environ)
    try:
        importlib.import_module(f"sandboxer.registries.{preset}").survey(found)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise Refusal(
            f"the settings of your {preset} package manager have a shape that we cannot read"
            f" ({type(error).__name__}); use --allow with its hosts in place of the preset"
        ) from None
    return found


def _parse(preset: str, url: str) -> hosts.Url:
    try:
        return hosts.Url.parse(url)
    except ValueError as error:
        raise Refusal(f"a {preset} registry cannot be used, as {error}; correct it") from None


def _may_send_us(registry: hosts.Url, origin: hosts.Url) -> bool:
    """An address or localhost would pass the gateway's guard of this machine and its link."""
    is_literal = hosts.is_address(origin.host) or origin.host in hosts.LOCALHOST
    return not is_literal or hosts.same_host(registry.host, origin.host)
