"""Plans credentials and model routes: where each secret is found, and what stands for it inside."""

from __future__ import annotations

from sandboxer import hosts, routes
from sandboxer.agents import logins
from sandboxer.messages import Refusal
from sandboxer.plan import Mount, Variable
from sandboxer.policy.host import Host
from sandboxer.policy.settings import Layer, Settings
from sandboxer.routes import Credential, ModelRoute, Secret

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Table = dict[str, Any]

COMMAND_LIFETIME = 300.0
_OFF = ("", "0", "false", "no", "off")


class Inside:
    """What the sandbox is given in place of secrets, and the variables that it must not get."""

    def __init__(self) -> None:
        self.mounts: list[Mount] = []
        self.variables: list[Variable] = []
        self.secret_variables: set[str] = set()


def placeholder(name: str) -> str:
    return f"sandboxer-placeholder-{name.lower().replace('_', '-')}"


def plan_credentials(settings: Settings, inside: Inside) -> tuple[Credential, ...]:
    credentials = []
    for table, layer in settings.every("credentials"):
        credentials.append(_credential(table, hosts.Url.parse(table["url"]), layer))
        if name := table.get("env"):
            inside.secret_variables.add(name)
            inside.variables.append(Variable(name, placeholder(name), layer))
    return tuple(credentials)


def _credential(table: Table, url: hosts.Url, layer: str) -> Credential:
    if command := table.get("command"):
        secret = Secret("command", tuple(command), table.get("lifetime", COMMAND_LIFETIME))
    else:
        secret = Secret("variable", (table["env"],))
    stand_in = placeholder(table["env"]) if table.get("env") else ""
    header, template = table.get("header", "Authorization"), table.get("format", "")
    return Credential(url, header, secret, layer, stand_in, template, table.get("user", ""))


def plan_models(settings: Settings, host: Host, inside: Inside) -> tuple[ModelRoute, ...]:
    planned = []
    for name, (_, layer) in settings.table("model").items():
        parts = (
            Layer(part.name, part.values.get("model", {}).get(name, {})) for part in settings.layers
        )
        planned.append(_plan_model(name, Settings(tuple(parts)), layer, host, inside))
    return tuple(planned)


def _plan_model(name: str, model: Settings, layer: str, host: Host, inside: Inside) -> ModelRoute:
    wire, default_url = model.last("wire")[0], model.last("url")[0]
    if not wire or not default_url:
        raise Refusal(
            f"[model.{name}] in {layer} lacks wire or url; add them, or extend a profile with them"
        )
    _refuse_unsupported(model, host)
    ways: list[Table] = model.last("logins", [])[0]
    found = next(((way, file) for way in ways if (file := _find(way, host)) is not None), None)
    way, login_file = found or (ways[0] if ways else {}, "")
    url_variables = [variable for variable, _ in model.every("url_env")]
    url = _url_from(host.environ, url_variables) or hosts.Url.parse(way.get("url", default_url))

    inside_url, stand_in = f"{routes.GATEWAY_URL}/{name}", placeholder(way.get("env", name))
    inside.secret_variables.update(other["env"] for other in ways if "env" in other)
    inside.variables += [Variable(variable, inside_url, layer) for variable in url_variables]
    inside.variables += [Variable(way["env"], stand_in, layer)] if "env" in way else []
    for path, text in way.get("files", {}).items():
        content = text.replace("${URL}", inside_url).replace("${PLACEHOLDER}", stand_in).encode()
        target = host.folders.home + path[1:] if path.startswith("~/") else path
        inside.mounts.append(Mount("file", target, layer, content=content))

    # A server that the user pointed us at, such as a local one, may need no key.
    needs_login = ways and not found and url == hosts.Url.parse(default_url)
    return ModelRoute(
        name=name,
        wire=wire,
        url=url,
        provider=model.last("provider", wire)[0],
        credentials=_login_credentials(way, login_file, url, layer) if found else (),
        layer=layer,
        server_tools=tuple(tool for tool, _ in model.every("server_tools")),
        problem=_no_login(name, ways) if needs_login else "",
    )


def _find(way: Table, host: Host) -> str | None:
    """None if the host has no such login; else the file that holds it, if a file does."""
    if agent := way.get("subscription"):
        return logins.find_login(agent, host.environ, host.folders.home)
    return "" if "command" in way or host.environ.get(way["env"], "").strip() else None


def _login_credentials(way: Table, file: str, url: hosts.Url, layer: str) -> tuple[Credential, ...]:
    if not (agent := way.get("subscription")):
        return (_credential(way, url, layer),)
    headers = {"token": way.get("header", "Authorization"), **logins.FURTHER_HEADERS[agent]}
    return tuple(
        Credential(url, header, Secret("login", (agent, file, part)), layer)
        for part, header in headers.items()
    )


def _url_from(environ: dict[str, str], names: list[str]) -> hosts.Url | None:
    for name in filter(environ.get, names):
        try:
            return hosts.Url.parse(environ[name])
        except ValueError as error:
            raise Refusal(f"{name} cannot be used, as {error}; correct it or unset it") from None
    return None


def _no_login(name: str, ways: list[Table]) -> str:
    fixes = [
        f"log in with `{way['subscription']}`" if "subscription" in way else f"set {way['env']}"
        for way in ways
    ]
    return f"the host has no login for {name}; there, {' or '.join(fixes)}"


def _refuse_unsupported(model: Settings, host: Host) -> None:
    for variable, (provider, _) in model.table("unsupported").items():
        if host.environ.get(variable, "").lower() not in _OFF:
            raise Refusal(
                f"{variable} chooses {provider}, whose requests the gateway cannot sign yet; "
                "unset it and use an API key or a subscription login"
            )
