import socket

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sandboxer.hosts import Pattern, Url, canonical_host, is_address, split_authority


@pytest.mark.parametrize(
    ("written", "canonical"),
    [
        ("Example.ORG.", "example.org"),
        ("_dmarc.example.org", "_dmarc.example.org"),
        ("Bücher.example", "xn--bcher-kva.example"),
        ("faß.example", "xn--fa-hia.example"),
        ("example\u3002org", "example.org"),
        ("2001:DB8:0:0::1", "2001:db8::1"),
        ("::ffff:10.0.0.1", "10.0.0.1"),
    ],
)
def test_each_host_has_one_spelling(written, canonical):
    assert canonical_host(written) == canonical


@pytest.mark.parametrize(
    "text",
    [
        *("", ".", "a..b", "a.b..", "a b", "a\0.example.org", "a\n", "me@a", "a/b", "a%2eb", "-a"),
        *("0x7f.1", "0x7f000001", "2130706433", "127.1", "0177.0.0.1", "1.2.3.4.5", "fe80::1%lo"),
        *("a" * 64, "a." * 127 + "a", "*.a"),
    ],
)
def test_what_resolvers_might_read_differently_is_refused(text):
    with pytest.raises(ValueError, match="is not"):
        canonical_host(text)


@settings(derandomize=True, max_examples=500)
@given(st.text("0123456789abfxX.:-_ %\0ß。", max_size=16))
def test_a_name_is_never_an_address_to_the_c_library(text):
    try:
        host = canonical_host(text)
    except ValueError:
        return
    assert canonical_host(host) == host
    try:
        found = socket.getaddrinfo(host.encode(), None, flags=socket.AI_NUMERICHOST)[0][4][0]
    except socket.gaierror:
        found = None
    assert found == (host if is_address(host) else None)


def test_authorities():
    assert split_authority("a.example:8080") == ("a.example", 8080)
    assert split_authority("[::1]") == ("::1", None)
    assert split_authority("[::1]:1") == ("::1", 1)
    for text in ("::1", "[a.example]", "a:0", "a:65536", "a:", "a:+1", "a:\u0663", "a:1:2"):
        with pytest.raises(ValueError, match="is not"):
            split_authority(text)


def test_a_wildcard_matches_only_names_beneath_it():
    pattern = Pattern.parse("*.Example.org")
    assert pattern.grants("a.b.example.org", 443)
    for host in ("example.org", "badexample.org", "a.example.org.test"):
        assert not pattern.names(host)


def test_without_a_port_a_grant_is_narrow_and_a_restriction_wide():
    pattern = Pattern.parse("example.org")
    assert [port for port in (22, 80, 443) if pattern.grants("example.org", port)] == [80, 443]
    assert pattern.covers("example.org", 22)


@pytest.mark.parametrize("text", ["*", "a.*.org", "*.10.0.0.1", "https://a.example", "10.0.0.0/8"])
def test_a_bad_pattern_comes_with_an_example(text):
    with pytest.raises(ValueError, match="; write one like"):
        Pattern.parse(text)


def test_urls():
    assert Url.parse("HTTPS://A.example/v1/") == Url("https", "a.example", 443, "/v1")
    assert str(Url.parse("http://[::1]:81/@scope")) == "http://[::1]:81/@scope"


@pytest.mark.parametrize(
    "text", ["https://me:hunter2@a", "ftp://hunter2", "https://a/?hunter2", "http://me:hunter2/@a"]
)
def test_a_bad_url_is_not_repeated(text):
    with pytest.raises(ValueError, match="the URL") as raised:
        Url.parse(text)
    assert "hunter2" not in str(raised.value)
