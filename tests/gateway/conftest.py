import contextlib
import os

import pytest

from tests.conftest import new_sandbox
from tests.gateway import standins
from tests.support import mock_model_api


@pytest.fixture
def serve():
    """Starts a server, which ends with the test."""
    with contextlib.ExitStack() as stack:
        yield lambda server: stack.enter_context(standins.running(server))


@pytest.fixture
def site(serve):
    site = serve(standins.Site())
    site.http, site.https = (f"{each}://allowed.test:{site.port}" for each in ("http", "https"))
    yield site
    site.go_on.set()


@pytest.fixture
def allowing(site):
    """The options under which a sandbox reaches `site` as allowed.test, and trusts its CA."""

    def options(sandbox, more="", inspected=False, allow=()):
        sandbox.env["SSL_CERT_FILE"] = sandbox.write(sandbox.root / "company.pem", standins.CA)
        rules = '[[network.rules]]\nhost = "allowed.test"\n' if inspected else ""
        return sandbox.profile(f"""
            [network]
            allow = {[f"allowed.test:{site.port}", *allow]}
            hosts = {{ "allowed.test" = "127.0.0.1", "other.test" = "127.0.0.1" }}
            {more}
            {rules}
        """)

    return options


@pytest.fixture
def model_api(serve):
    """Starts the stand-in for both model APIs, and points a sandbox's launcher at it."""

    def start(sandbox, turns=(), key="sk-made-up-real-key"):
        api = serve(mock_model_api.Server(0, iter(turns), None, key))
        url = f"http://127.0.0.1:{api.server_port}"
        sandbox.env.update(ANTHROPIC_BASE_URL=url, ANTHROPIC_API_KEY=key)
        sandbox.env.update(OPENAI_BASE_URL=f"{url}/v1", OPENAI_API_KEY=key)
        return api

    return start


@pytest.fixture
def sandbox_of_this_user(caches):
    """For a test that needs an account, or a program installed in this user's home."""
    yield from new_sandbox(os.getuid(), caches)
