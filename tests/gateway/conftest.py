import pytest

from tests.gateway import standins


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
