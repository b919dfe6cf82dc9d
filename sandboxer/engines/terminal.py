"""Relays between the user's terminal and the sandbox's own pty. The sandbox never holds the first.

With input and output both on the terminal, it is put in raw mode and the inner pty does all the
work, Ctrl-C and Ctrl-Z included. Otherwise we are part of a pipeline, whose other programs need
the terminal as it is: it is left alone, and whole lines are passed on.
"""

from __future__ import annotations

import os
import termios
import time

from sandboxer.engines.pump import Pump
from sandboxer.linux.descriptors import close_all_but
from sandboxer.linux.signals import signal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from sandboxer.reactor import Reactor

_IFLAG, _OFLAG, _LFLAG, _CC = 0, 1, 3, 6
_CHUNK = 65536
_RECHECK = 0.1  # seconds; no signal tells a running job that it is in the foreground again
_REACTION = 5.0  # seconds that a program may take to act on a key
_MODE_SWITCH = b"\x1b[?"
# Leaves the alternate screen; ends mouse, focus, paste and keyboard reports; shows the cursor.
_MODE_RESET = b"\x1b[?1047;1000;1002;1003;1004;1006;2004;1l\x1b[<u\x1b[>4m\x1b[?25h\x1b[m"


class Terminal:
    def __init__(self, streams: list[int], screen: int) -> None:
        """`streams` are those of the command's 0, 1 and 2 that are to be a terminal."""
        self.streams = streams
        self.interactive = 0 in streams and 1 in streams
        self._screen = screen
        self._usual = termios.tcgetattr(self._screen)
        self._size = termios.tcgetwinsize(self._screen)
        # While it is another program's, the terminal is in that program's mode.
        self._knows_usual = 0 not in streams or self._may_read()
        self._is_raw = False
        self._switched_modes = False
        self._keeper = 0
        self._last_typed = float("-inf")

    @classmethod
    def among(cls, streams: tuple[int, int, int]) -> Terminal | None:
        found = [number for number, fd in enumerate(streams) if os.isatty(fd)]
        return cls(found, streams[next(n for n in (1, 2, 0) if n in found)]) if found else None

    def prepare_pty(self, pty: int) -> None:
        """Make the inner pty behave as the user's terminal would."""
        mode = list(self._usual)
        if not self.interactive:  # the outer terminal still echoes and translates
            mode[_LFLAG] &= ~termios.ECHO
            mode[_OFLAG] &= ~termios.OPOST
        termios.tcsetattr(pty, termios.TCSANOW, mode)
        termios.tcsetwinsize(pty, self._size)

    def attach(self, master: int, reactor: Reactor) -> None:
        self._master, self._reactor = master, reactor
        self._first_inner_mode = termios.tcgetattr(master)
        os.set_blocking(master, False)
        self._input = Pump(reactor, 0, self._read_input, master)
        self._output = Pump(reactor, master, self._read_output, self._screen)
        self._output.start()
        if self.interactive:
            self._start_keeper()
        self.take()

    def take(self) -> None:
        """Start to read the keyboard, as soon as it is ours to read."""
        self.resize()
        if 0 not in self.streams:
            return
        if not self._may_read():
            self._reactor.after(_RECHECK, self.take)
            return
        if not self._knows_usual:
            self._learn_usual()
        if self.interactive:
            self._set_mode(_raw(self._usual))
            self._is_raw = True
        self._input.start()

    def release(self) -> None:
        self._input.stop()
        if self._is_raw:
            self._set_mode(self._usual)
            self._is_raw = False

    def was_just_typed_at(self) -> bool:
        return self.interactive and time.monotonic() - self._last_typed < _REACTION

    def resize(self) -> None:
        try:
            termios.tcsetwinsize(self._master, termios.tcgetwinsize(self._screen))
        except termios.error:
            pass  # hung up

    def close(self, *, abruptly: bool) -> None:
        """Show the last output. A command that ended `abruptly` did not tidy up, so we do."""
        rest = self._output.pending + b"".join(iter(self._read_output, b""))
        try:
            with open(self._screen, "wb", closefd=False) as screen:
                screen.write(rest + (_MODE_RESET if abruptly and self._switched_modes else b""))
        except OSError:
            pass  # hung up
        self.release()
        if self._keeper:
            os.kill(self._keeper, signal.SIGKILL)
            os.waitpid(self._keeper, 0)

    def _learn_usual(self) -> None:
        command_has_its_own = termios.tcgetattr(self._master) != self._first_inner_mode
        self._usual, self._knows_usual = termios.tcgetattr(0), True
        if not command_has_its_own:
            self.prepare_pty(self._master)

    def _may_read(self) -> bool:
        try:
            if os.tcgetpgrp(0) != os.getpgrp():
                return False
        except OSError:
            pass  # not our controlling terminal, so no job control applies
        try:
            # In a pipeline, a pager or a password prompt may have taken the keyboard.
            lines = termios.ICANON | termios.ECHO
            return self.interactive or termios.tcgetattr(0)[_LFLAG] & lines == lines
        except termios.error:
            return False

    def _read_input(self) -> bytes:
        if not self._may_read():
            self._reactor.after(_RECHECK, self.take)
            return b""
        try:
            typed = os.read(0, _CHUNK)
        except OSError:
            return b""  # hung up
        self._last_typed = time.monotonic()
        end_of_file: bytes = self._usual[_CC][termios.VEOF]
        return typed if typed or self.interactive else end_of_file

    def _read_output(self) -> bytes:
        try:
            output = os.read(self._master, _CHUNK)
        except OSError:
            return b""
        self._switched_modes |= _MODE_SWITCH in output
        return output

    def _set_mode(self, mode: list[Any]) -> None:
        try:
            termios.tcsetattr(0, termios.TCSANOW, mode)
        except termios.error:
            pass  # hung up

    def _start_keeper(self) -> None:
        """Leave a process behind that restores the terminal if the launcher is killed."""
        launcher_gone, _held_by_launcher = os.pipe()
        self._keeper = os.fork()
        if self._keeper:
            os.close(launcher_gone)
            return
        try:
            signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
            close_all_but([0, launcher_gone])
            os.read(launcher_gone, 1)
            if termios.tcgetattr(0)[:_CC] == _raw(self._usual)[:_CC]:  # no shell has stepped in
                self._set_mode(self._usual)
        finally:
            os._exit(0)


def _raw(usual: list[Any]) -> list[Any]:
    mode: list[Any] = [*usual[:_CC], list(usual[_CC])]
    mode[_IFLAG] &= ~(termios.BRKINT | termios.ICRNL | termios.INLCR | termios.IGNCR | termios.IXON)
    mode[_OFLAG] &= ~termios.OPOST
    mode[_LFLAG] &= ~(termios.ECHO | termios.ICANON | termios.IEXTEN | termios.ISIG)
    mode[_CC][termios.VMIN], mode[_CC][termios.VTIME] = 1, 0
    return mode
