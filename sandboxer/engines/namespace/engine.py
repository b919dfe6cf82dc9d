"""The launcher's handle on a sandbox made of namespaces."""

from __future__ import annotations

import os

from sandboxer.engines.namespace import init
from sandboxer.engines.namespace.command import landlock_abi
from sandboxer.engines.namespace.diagnosis import explain_no_namespaces
from sandboxer.linux import namespaces
from sandboxer.linux.descriptors import Channel
from sandboxer.linux.signals import signal
from sandboxer.messages import Refusal
from sandboxer.value import Value

TYPE_CHECKING = False
if TYPE_CHECKING:
    from sandboxer.engines.caps import Caps
    from sandboxer.engines.terminal import Terminal
    from sandboxer.plan import Plan

NAME = "namespace"
_NAMESPACES = {
    "user": namespaces.CLONE_NEWUSER,
    "mount": namespaces.CLONE_NEWNS,
    "pid": namespaces.CLONE_NEWPID,
    "network": namespaces.CLONE_NEWNET,
    "ipc": namespaces.CLONE_NEWIPC,
    "uts": namespaces.CLONE_NEWUTS,
}
_KILLED = "the sandbox's first process was killed from outside, which ended the run"


def describe_walls() -> dict[str, object]:
    return {"namespaces": [*_NAMESPACES, "cgroup"], "seccomp": True, "landlock": landlock_abi()}


class Handover(Value):
    """Descriptors that were made inside, for use outside."""

    proc: int
    namespaces: tuple[int, int]  # user and mount
    pty: int | None
    listeners: list[int]
    scratch: list[int]


class Sandbox:
    def __init__(
        self, plan: Plan, caps: Caps, streams: tuple[int, int, int], terminal: Terminal | None
    ) -> None:
        """Starts PID 1, which starts the command."""
        for mount in plan.mounts:
            if mount.kind == "kept":
                os.makedirs(mount.source, 0o700, exist_ok=True)
        orders = init.Orders(plan, caps, streams, terminal, (os.geteuid(), os.getegid()))
        self._channel, inner_end = Channel.pair()
        self.fd = self._channel.fd  # readable when `read_news` has something
        self.status: int | None = None
        self._killed = False
        try:
            self._pid = namespaces.fork_into_namespaces(sum(_NAMESPACES.values()))
        except OSError as error:
            raise Refusal(explain_no_namespaces(error)) from None
        if self._pid == 0:
            init.main(orders, inner_end)
        inner_end.close()

    def wait_until_ready(self) -> Handover:
        message, fds = self._receive()
        if not message:
            raise Refusal(_KILLED)
        _, ptys, listeners = message
        proc, user, mount, *rest = fds
        pty = rest.pop(0) if ptys else None
        return Handover(proc, (user, mount), pty, rest[:listeners], rest[listeners:])

    def read_news(self) -> bool:
        """Whether the command was suspended. The other news is the end, which sets `status`."""
        message, _ = self._receive()
        if not message and self._wait() < 0 and not self._killed:
            raise Refusal(_KILLED)
        return message == init.SUSPENDED

    def signal_command(self, number: int) -> None:
        self._channel.send(init.COMMAND + bytes([number]))

    def signal_job(self, number: int) -> None:
        self._channel.send(init.JOB + bytes([number]))

    def signal_everyone(self, number: int) -> None:
        self._channel.send(init.EVERYONE + bytes([number]))

    def kill(self) -> None:
        if self.status is None:
            self._killed = True
            os.kill(self._pid, signal.SIGKILL)

    def close(self) -> None:
        """When this returns, no process of the sandbox is left."""
        if self.status is None:
            self.kill()
            self._wait()
        self._channel.close()

    def _receive(self) -> tuple[bytes, list[int]]:
        message, fds = self._channel.receive()
        if message.startswith(init.REFUSED):
            raise Refusal(os.fsdecode(message[1:]))
        return message, fds

    def _wait(self) -> int:
        code = os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])
        self.status = code if code >= 0 else 128 - code
        return code
