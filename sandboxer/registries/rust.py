"""Cargo."""

import re
import socket
import tempfile
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from sandboxer import toml
from sandboxer.messages import Refusal
from sandboxer.registries.survey import Login, Survey, read_toml

_SOURCE_KEYS = ("replace-with", "registry", "local-registry", "directory")


def survey(found: Survey) -> None:
    home = found.folder("CARGO_HOME", ".cargo")
    given = read_toml(home / "config") or read_toml(home / "config.toml")
    stored = read_toml(home / "credentials.toml").get("registries", {})
    registries = {name: dict(table) for name, table in given.get("registries", {}).items()}
    for variable, value in found.environ.items():
        if setting := re.fullmatch(r"CARGO_REGISTRIES_(\w+)_(INDEX|TOKEN)", variable):
            name = setting[1].lower().replace("_", "-")
            registries.setdefault(name, {})[setting[2].lower()] = value

    inside: dict[str, dict[str, Any]] = {"source": {}, "registries": {}}
    for name, table in registries.items():
        if "index" in table:
            token = table.get("token") or stored.get(name, {}).get("token")
            login = Login(token, template="{}") if token else None
            inside["registries"][name] = {"index": _add_index(found, table["index"], login)}
            if login:  # cargo will not ask a private registry without one; the gateway replaces it
                inside["registries"][name] |= {"token": "-", "credential-provider": "cargo:token"}
    for name, table in given.get("source", {}).items():
        source = inside["source"][name] = {key: table[key] for key in _SOURCE_KEYS if key in table}
        for key in source.keys() - {"replace-with"}:
            source[key] = _add_index(found, source[key], None)
    if "replace-with" not in inside["source"].get("crates-io", {}):
        _add_index(found, f"sparse+{_default_index(found)}", None)
    found.files["~/.cargo/config.toml"] = toml.dumps(inside)
    found.authorities += filter(None, [given.get("http", {}).get("cainfo")])


def _add_index(found: Survey, index: str, login: Login | None) -> str:
    if not index.startswith("sparse+"):
        return found.add(index, login)
    url = found.add(index.removeprefix("sparse+"), login)
    found.samples.append(f"{url.rstrip('/')}/config.json")
    return f"sparse+{url}"


def _default_index(found: Survey) -> str:
    """Cargo has no command that prints it. So we pose as its proxy, and see what it asks for."""
    with (
        socket.create_server(("127.0.0.1", 0)) as proxy,
        tempfile.TemporaryDirectory() as no_settings,
        ThreadPoolExecutor() as pool,
    ):
        request = pool.submit(_first_request, proxy)
        variables = {
            "CARGO_HOME": no_settings,
            "CARGO_NET_RETRY": "0",
            "no_proxy": "",
            "NO_PROXY": "",
        }
        try:
            address = f"127.0.0.1:{proxy.getsockname()[1]}"
            found.ask("cargo", "search", "any", CARGO_HTTP_PROXY=address, **variables)
        finally:
            proxy.shutdown(socket.SHUT_RDWR)
    if not request.exception() and (asked := re.match(r"CONNECT (\S+):443 ", request.result())):
        return f"https://{asked[1]}/"
    raise Refusal("cargo did not tell its registry; see that it works, or --allow its hosts")


def _first_request(proxy: socket.socket) -> str:
    with proxy.accept()[0] as client:
        return client.recv(4096).decode()
