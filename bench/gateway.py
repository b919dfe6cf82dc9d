"""The gateway beside srt, squid and tinyproxy. Traffic is curl against nginx, all on loopback."""

import contextlib
import functools
import shutil
import socket
import subprocess
import sys
import threading
import time

from bench.harness import medians, proportional_memory, report
from sandboxer.gateway import certificates

ROUNDS = 5
REQUESTS = 2000
GIGABYTE = 10**9
NGINX = """
daemon off; master_process off; pid {folder}/nginx.pid; events {{ worker_connections 4096; }}
http {{
  access_log off; sendfile on; keepalive_requests 1000000; root {folder};
  client_body_temp_path {folder}; proxy_temp_path {folder}; fastcgi_temp_path {folder};
  uwsgi_temp_path {folder}; scgi_temp_path {folder};
  server {{
    listen 127.0.0.1:{plain} backlog=4096; listen 127.0.0.1:{tls} ssl;
    ssl_certificate {folder}/site.pem; ssl_certificate_key {folder}/site.pem;
  }}
}}
"""
SQUID = """
http_port 127.0.0.1:{port}
http_access allow localhost
cache deny all
access_log none
cache_log /dev/null
pid_filename none
pinger_enable off
shutdown_lifetime 0 seconds
"""
TINYPROXY = "Listen 127.0.0.1\nPort {port}\nLogLevel Critical\n"
# Prints the nanoseconds that a command took, so that no sandbox's start is counted.
TIMED = 'began=$(date +%s%N); "$@" >/dev/null || exit; echo $(($(date +%s%N) - began))'
LISTENER = """
import http.client, os, statistics, sys, time
place, _, path = os.environ["ANTHROPIC_BASE_URL"].removeprefix("http://").partition("/")
client = http.client.HTTPConnection(place)
client.request("POST", f"/{path}/v1/messages", '{"model": "claude-sonnet-4-5"}')
lines = (line for line in client.getresponse() if line.strip())
delays = [-int(line.split(b'"')[-2]) + time.monotonic_ns() for line in lines]
print(statistics.median(delays), statistics.quantiles(delays, n=100)[-1])
"""
HOLDER = """
import os, resource, socket, subprocess, sys
resource.setrlimit(resource.RLIMIT_NOFILE, (2048, 2048))
site, proxy = sys.argv[1], int(os.environ["HTTP_PROXY"].rpartition(":")[2])
def open_tunnel():
    tunnel = socket.create_connection(("127.0.0.1", proxy))
    for request in (f"CONNECT {site}", "HEAD /small"):
        tunnel.sendall(f"{request} HTTP/1.1\\r\\nHost: {site}\\r\\n\\r\\n".encode())
        assert b" 200 " in tunnel.recv(999)
    return tunnel
tunnels = [open_tunnel()]
input("one connection\\n")
tunnels += [open_tunnel() for _ in range(999)]
input("1,000 connections\\n")
subprocess.run(["curl", "-sf", "--noproxy", "", "-po", os.devnull, f"{site}/huge"], check=True)
input("after 5 GB as well\\n")
"""


def main(bench):
    folder = bench.root / "www"
    folder.mkdir()
    plain, tls, squid, tinyproxy = (free_port() for _ in range(4))
    for name, size in (("small", 100), ("large", GIGABYTE), ("huge", 5 * GIGABYTE)):
        with (folder / name).open("wb") as file:
            file.truncate(size)
    key, authority = certificates.create_authority()
    (folder / "site.pem").write_bytes(certificates.issue(key + authority, "127.0.0.1"))
    (folder / "ca.pem").write_bytes(authority)
    (folder / "nginx").write_text(NGINX.format(folder=folder, plain=plain, tls=tls))
    (folder / "squid").write_text(SQUID.format(port=squid))
    (folder / "tinyproxy").write_text(TINYPROXY.format(port=tinyproxy))
    with (
        daemon(plain, "nginx", "-e", "stderr", "-c", folder / "nginx"),
        daemon(squid, "squid", "-N", "-f", folder / "squid"),
        daemon(tinyproxy, "tinyproxy", "-d", "-c", folder / "tinyproxy"),
    ):
        ways = {
            "sandboxer": bench.sandboxer("--allow", f"localhost:{plain}"),
            "srt": [*bench.srt([f"127.0.0.1:{plain}"]), "--"],
            "squid": ["env", f"http_proxy=127.0.0.1:{squid}"],
            "tinyproxy": ["env", f"http_proxy=127.0.0.1:{tinyproxy}"],
            "direct": [],
        }
        compare_proxies(bench, ways, f"http://127.0.0.1:{plain}")
        compare_opened_tls(bench, ways["srt"], folder, plain, tls)
        watch_memory(bench, ways["sandboxer"], f"127.0.0.1:{plain}")
    compare_event_delay(bench)


def curl(bench, way, *arguments):
    command = ["sh", "-c", TIMED, "sh", "curl", "-sSf", "--noproxy", "", *arguments]
    return int(bench.run([*way, *command])) / 1e9


def compare_proxies(bench, ways, site):
    def seconds(*arguments):
        once = {name: functools.partial(curl, bench, way, *arguments) for name, way in ways.items()}
        return medians(once, ROUNDS)

    speeds = {name: 1000 / time for name, time in seconds("-p", f"{site}/large").items()}
    report("Tunnel throughput", speeds, "MB/s")
    many = f"{site}/small?[1-{REQUESTS}]"
    report("Keep-alive request", seconds(many), "µs", 1e6 / REQUESTS)
    closing = seconds("-p", "-H", "Connection: close", many)
    report("New tunnel and one request", closing, "µs", 1e6 / REQUESTS)


def compare_opened_tls(bench, srt, folder, plain, tls):
    """With a credential, so that the answer is searched for the secret too."""
    profile = folder / "opened.toml"
    profile.write_text(
        f'network.authorities = ["{folder}/ca.pem"]\n'
        f'[[credentials]]\ncommand = ["echo", "made-up-secret"]\nurl = "https://127.0.0.1:{tls}"'
    )
    ours = bench.sandboxer("--profile", profile)
    speeds = {
        "sandboxer": lambda: 1000 / curl(bench, ours, f"https://127.0.0.1:{tls}/large"),
        "srt, plain tunnel": lambda: (
            1000 / curl(bench, srt, "-p", f"http://127.0.0.1:{plain}/large")
        ),
    }
    report("Opened TLS", medians(speeds, ROUNDS), "MB/s")


def watch_memory(bench, sandboxer, site):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    command = [*sandboxer, "python3", "-c", HOLDER, site]
    with subprocess.Popen(command, cwd=bench.repo, env=bench.env, **pipes) as launcher:
        for stage in launcher.stdout:
            used = proportional_memory(launcher.pid, but=["python3"]) / 2**20
            print(f"Memory of our processes, {stage.strip()}, MiB: {used:.1f}", flush=True)
            print(file=launcher.stdin, flush=True)
    if launcher.returncode:
        sys.exit("the connections could not be held")


def compare_event_delay(bench):
    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=stream_events, args=[server], daemon=True).start()
        url = f"http://127.0.0.1:{server.getsockname()[1]}"
        env = {**bench.env, "ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": "made-up-key"}
        ways = {
            "sandboxer": bench.sandboxer("--profile", "anthropic", "--max-cost", 9),
            "direct": [],
        }
        delays = {
            name: bench.run([*way, "python3", "-c", LISTENER], env=env).split()
            for name, way in ways.items()
        }
    for column, which in enumerate(("median", "99th percentile")):
        figures = {name: float(row[column]) for name, row in delays.items()}
        report(f"Delay of a metered model event, {which}", figures, "µs", 1e-3)


def stream_events(server):
    """Each event holds the time at which it was sent."""
    while True:
        with server.accept()[0] as client:
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            request = b""
            while not request.endswith(b"}"):
                request += client.recv(9999)
            client.sendall(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
            for _ in range(1000):
                time.sleep(0.002)
                event = b'data: {"delta": {"text": "%d"}}\n\n' % time.monotonic_ns()
                client.sendall(b"%x\r\n%s\r\n" % (len(event), event))
            client.sendall(b"0\r\n\r\n")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as sock:
        return sock.getsockname()[1]


@contextlib.contextmanager
def daemon(port, name, *arguments):
    program = shutil.which(name) or f"/usr/sbin/{name}"
    with subprocess.Popen([program, *arguments], stdout=subprocess.DEVNULL) as process:
        try:
            while not is_listening(port):
                if process.poll() is not None:
                    sys.exit(f"{name} did not start")
                time.sleep(0.05)
            yield
        finally:
            process.terminate()


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
