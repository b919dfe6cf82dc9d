"""Turns the kernel's bare refusal of a namespace into a cause and a fix."""

from __future__ import annotations

import errno
import os

from sandboxer.engines.namespace.root import STAGING
from sandboxer.linux.proc import read_control, read_counters
from sandboxer.linux.syscall import MACHINE, MACHINES
from sandboxer.messages import Refusal, explain

_OLDEST_KERNEL = (5, 14)  # the first to count processes per user namespace


def require_supported_host() -> None:
    if os.path.isdir(STAGING):  # which exists only inside
        raise Refusal("this is already a sandbox, and they do not nest; run the command directly")
    release = os.uname().release
    major, minor = release.replace("-", ".").split(".")[:2]
    if (int(major), int(minor)) < _OLDEST_KERNEL or MACHINE not in MACHINES:
        raise Refusal(
            f"Linux {release} on {MACHINE} cannot hold a sandbox;"
            " use Linux 5.14 or later on x86-64 or arm64"
        )


def explain_no_namespaces(error: OSError) -> str:
    if error.errno == errno.ENOSPC:
        return (
            "user namespaces are switched off or used up;"
            " raise the sysctl user.max_user_namespaces (and any other user.max_* that is 0)"
        )
    if _sysctl("unprivileged_userns_clone") == "0":
        return "user namespaces are switched off; set the sysctl kernel.unprivileged_userns_clone=1"
    if _sysctl("apparmor_restrict_unprivileged_userns") == "1":
        return (
            "AppArmor keeps this program from using user namespaces;"
            " give it the profile in docs/isolation.md, under AppArmor"
        )
    if error.filename == "proc":
        return (
            "this container masks parts of /proc, so a fresh one cannot be mounted;"
            " start it with --security-opt systempaths=unconfined (Podman: unmask=/proc/*)"
        )
    if read_counters("/proc/self/status").get("Seccomp"):
        return (
            "a seccomp filter, such as a container's, forbids user namespaces; start the container"
            " with --security-opt seccomp=unconfined --security-opt systempaths=unconfined"
        )
    return f"the kernel refused user namespaces ({explain(error)}); run outside any chroot or jail"


def _sysctl(name: str) -> str:
    path = f"/proc/sys/kernel/{name}"
    return read_control(path).strip() if os.path.exists(path) else ""
