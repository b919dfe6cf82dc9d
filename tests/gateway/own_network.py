"""Run inside fresh user, mount and network namespaces, where every address below is our own.

Prints the status that each name gets through the gateway, and the names that reached our DNS.
"""

import json
import socket
import subprocess
import sys
import tempfile
import threading
from http.server import HTTPServer, SimpleHTTPRequestHandler

import dnslib
from pyroute2 import IPRoute

ADDRESSES = {"public": "11.0.0.1", "six": "2a00::1", "private": "10.0.0.1", "local": "127.0.0.1"}
NAMES = [f"{kind}.wild.test" for kind in (*ADDRESSES, "missing")]
NAMES += ["private.exact.test", "local.exact.test", "public.unlisted.test"]
looked_up = []


def serve_dns(sock):
    while True:
        packet, client = sock.recvfrom(512)
        query = dnslib.DNSRecord.parse(packet)
        looked_up.append(name := str(query.q.qname).rstrip("."))
        reply, address = query.reply(), ADDRESSES.get(name.partition(".")[0])
        if address and (kind := "AAAA" if ":" in address else "A") == dnslib.QTYPE[query.q.qtype]:
            reply.add_answer(*dnslib.RR.fromZone(f"{name} 60 {kind} {address}"))
        sock.sendto(reply.pack(), client)


class BothFamilies(HTTPServer):
    address_family = socket.AF_INET6

    def server_bind(self):
        self.socket.bind(self.server_address)


assert [name for _, name in socket.if_nameindex() if name.startswith(("eth", "en", "wl"))] == []
with IPRoute() as routes:
    routes.link("set", index=1, state="up")
    for kind in ("public", "six", "private"):
        routes.addr("add", index=1, address=ADDRESSES[kind], prefixlen=128 if kind == "six" else 32)
for path, text in (("resolv", "nameserver 127.0.0.1\n"), ("nsswitch", "hosts: dns\n")):
    with tempfile.NamedTemporaryFile("w") as file:
        print(text, file=file, flush=True)
        subprocess.run(["mount", "--bind", file.name, f"/etc/{path}.conf"], check=True)
dns = socket.socket(type=socket.SOCK_DGRAM)
dns.bind(("127.0.0.1", 53))
web = BothFamilies(("::", 80), SimpleHTTPRequestHandler)
threading.Thread(target=serve_dns, args=[dns], daemon=True).start()
threading.Thread(target=web.serve_forever, daemon=True).start()

script = "".join(
    f"getent hosts {n} >&2; curl -s -o /dev/null -w '%{{http_code}} ' {n};" for n in NAMES
)
allow = [f"--allow={host}" for host in ("*.wild.test", "private.exact.test", "local.exact.test")]
run = subprocess.run([sys.argv[1], "run", *allow, "--", "sh", "-c", script], stdout=subprocess.PIPE)
print(json.dumps([dict(zip(NAMES, run.stdout.decode().split(), strict=True)), looked_up]))
