"""Makes the run's CA, and what clients inside need in order to trust it."""

from __future__ import annotations

import marshal
import os

from sandboxer import routes
from sandboxer.gateway.company import all_roots, roots_inside
from sandboxer.messages import Refusal
from sandboxer.plan import Mount, Plan, Variable

_LAYER = "gateway"
_JAVA_STORE = f"{routes.INSIDE_FOLDER}/roots.p12"
_JAVA_PASSWORD = "changeit"  # what Java's own store has


def new_authority(plan: Plan) -> tuple[bytes, tuple[Mount, ...], tuple[Variable, ...]]:
    company = plan.network.company
    key, certificate, java_store = _create_in_child(all_roots(company))
    mounts, variables = roots_inside(company, certificate, _LAYER)
    mounts.append(Mount("file", _JAVA_STORE, _LAYER, content=java_store))
    options = [each.value for each in plan.environment if each.name == "JAVA_TOOL_OPTIONS"]
    options.append(f"-Djavax.net.ssl.trustStore={_JAVA_STORE}")
    options.append(f"-Djavax.net.ssl.trustStorePassword={_JAVA_PASSWORD}")
    variables.append(Variable("JAVA_TOOL_OPTIONS", " ".join(options), _LAYER, printable=False))
    return key + certificate, tuple(mounts), tuple(variables)


def _create_in_child(roots: bytes) -> tuple[bytes, bytes, bytes]:
    """So that the launcher does not carry the cryptography package for the rest of the run."""
    reader, writer = os.pipe()
    if not (pid := os.fork()):
        try:
            from sandboxer.gateway import certificates

            key, certificate = certificates.create_authority()
            store = certificates.java_trust_store(certificate + roots, _JAVA_PASSWORD)
            with open(writer, "wb") as pipe:
                marshal.dump((key, certificate, store), pipe)
        finally:
            os._exit(0)
    os.close(writer)
    with open(reader, "rb") as pipe:
        answer = pipe.read()
    os.waitpid(pid, 0)
    if not answer:
        raise Refusal("the run's CA could not be made; reinstall the cryptography package")
    created: tuple[bytes, bytes, bytes] = marshal.loads(answer)
    return created
