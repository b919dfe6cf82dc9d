"""Our PID 1. It furnishes the namespaces, starts the command, passes on signals and reaps.

When it ends, for whatever reason, the kernel kills every other process inside.
"""

from __future__ import annotations

import os
import stat

from sandboxer.engines.namespace import command
from sandboxer.engines.namespace.diagnosis import explain_no_namespaces
from sandboxer.engines.namespace.network import open_listeners
from sandboxer.engines.namespace.root import DEVICES, Root
from sandboxer.linux import namespaces, prctl, seccomp
from sandboxer.linux.descriptors import close_all_but
from sandboxer.linux.proc import retitle_self
from sandboxer.linux.signals import next_signal, signal, signalfd
from sandboxer.messages import Refusal, explain
from sandboxer.plan import HOSTNAME, OUR_ERROR
from sandboxer.reactor import Reactor
from sandboxer.value import Value

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

    from sandboxer.engines.caps import Caps
    from sandboxer.engines.terminal import Terminal
    from sandboxer.linux.descriptors import Channel
    from sandboxer.plan import Plan

# What PID 1 tells the launcher.
READY, REFUSED, SUSPENDED = b"R", b"!", b"Z"
# Whom the launcher wants signalled; the signal's number follows.
COMMAND, JOB, EVERYONE = b"c", b"j", b"e"


class Orders(Value):
    plan: Plan
    caps: Caps
    streams: tuple[int, int, int]
    terminal: Terminal | None
    host_identity: tuple[int, int]


def main(orders: Orders, launcher: Channel) -> NoReturn:
    """A copy of the launcher, with every capability in the new namespaces and none outside."""
    status = OUR_ERROR
    try:
        _furnish(orders, launcher)
        children = signalfd([signal.SIGCHLD, signal.SIGTTOU])  # blocked, so that tcsetpgrp works
        pid = orders.caps.fork()
        if pid == 0:
            _take_job(os.getpid(), orders.terminal)
            command.confine(orders.plan, orders.caps)
            status = command.execute(orders.plan)
        else:
            _take_job(pid, None)  # here too, so that no signal comes before the group exists
            prctl.drop_capabilities()
            prctl.forbid_new_privileges()
            seccomp.load_filters(orders.plan.seccomp)
            # Holding the pty open keeps it from hanging up when the command closes its streams.
            close_all_but([launcher.fd, children, *_terminal_streams(orders)])
            status = _Reaper(pid, launcher, children).run()
    except Refusal as refusal:
        launcher.send(REFUSED + os.fsencode(str(refusal)))
    except Exception as error:
        cause = explain(error) if isinstance(error, OSError) else repr(error)
        launcher.send(REFUSED + os.fsencode(f"cannot raise the walls ({cause}); nothing was run"))
    finally:
        os._exit(status)


def _furnish(orders: Orders, launcher: Channel) -> None:
    plan = orders.plan
    prctl.die_with_parent()
    os.setsid()
    for number, stream in enumerate(orders.streams):
        os.dup2(stream, number)
    close_all_but([0, 1, 2, launcher.fd, *orders.caps.descriptors])
    retitle_self("sandboxer-init")
    try:
        namespaces.map_identity((plan.uid, plan.gid), orders.host_identity)
        prctl.forbid_inspection()  # our heap still holds the launcher's environment
        namespaces.sethostname(HOSTNAME)
        root = Root(plan)
        root.build()
    except PermissionError as error:
        raise Refusal(explain_no_namespaces(error)) from None
    listeners = open_listeners(plan.network)
    proc = root.seal_proc(host_root=orders.host_identity[0] == 0)
    os.chdir(plan.workdir)
    _swap_host_devices()
    pty = [_open_pty(orders.terminal)] if orders.terminal else []
    own = [os.open(f"/proc/self/ns/{name}", os.O_RDONLY) for name in ("user", "mnt")]
    counts = bytes([len(pty), len(listeners)])
    launcher.send(READY + counts, [proc, *own, *pty, *listeners, *root.scratch])


def _swap_host_devices() -> None:
    """For a root launcher, a chmod through the host's own /dev/null would change it."""
    for stream in (0, 1, 2):
        given = os.fstat(stream)
        for path in (f"/dev/{name}" for name in DEVICES if stat.S_ISCHR(given.st_mode)):
            if path != "/dev/tty" and os.stat(path).st_rdev == given.st_rdev:
                os.dup2(os.open(path, os.O_RDWR), stream)


def _open_pty(terminal: Terminal) -> int:
    """Swap the user's terminal for one of the sandbox's own. Returns its master."""
    master, pty = os.openpty()
    terminal.prepare_pty(pty)
    os.close(os.open(os.ttyname(pty), os.O_RDWR))  # which makes it this session's own
    for stream in terminal.streams:
        os.dup2(pty, stream)
    return master


def _terminal_streams(orders: Orders) -> list[int]:
    return orders.terminal.streams if orders.terminal else []


def _take_job(pid: int, terminal: Terminal | None) -> None:
    """The command leads a process group, in the foreground, as it would under a shell."""
    try:
        os.setpgid(pid, pid)
    except PermissionError:
        pass  # it did so itself, and has gone on to execve
    if terminal:
        os.tcsetpgrp(terminal.streams[0], pid)


class _Reaper:
    def __init__(self, command_pid: int, launcher: Channel, children: int) -> None:
        self._command, self._launcher, self._children = command_pid, launcher, children
        self._status: int | None = None

    def run(self) -> int:
        reactor = Reactor()
        reactor.watch(self._children, self._reap)
        reactor.watch(self._launcher.fd, self._pass_signal)
        reactor.run_until(lambda: self._status is not None)
        return self._status or 0

    def _reap(self) -> None:
        next_signal(self._children)
        while self._status is None:
            pid, status = os.waitpid(-1, os.WNOHANG | os.WUNTRACED)
            if pid == 0:
                return
            if pid == self._command and os.WIFSTOPPED(status):
                self._launcher.send(SUSPENDED)
            elif pid == self._command:
                code = os.waitstatus_to_exitcode(status)
                self._status = code if code >= 0 else 128 - code

    def _pass_signal(self) -> None:
        message, _ = self._launcher.receive()
        if not message:  # the launcher died before die_with_parent took hold
            self._status = OUR_ERROR
            return
        whom = {COMMAND: self._command, JOB: -self._command, EVERYONE: -1}[message[:1]]
        try:
            os.kill(whom, message[1])
        except ProcessLookupError:
            pass
