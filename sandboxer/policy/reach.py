"""What no sandbox may be shown, whoever asks."""

from __future__ import annotations

import os

from sandboxer import paths

TYPE_CHECKING = False
if TYPE_CHECKING:
    from sandboxer.policy.host import Host

PRIVATE_FOLDERS = ("/tmp", "/var/tmp", "/dev/shm")
_MADE_INSIDE = ("/dev/pts", "/etc/passwd", "/proc", "/run/sandboxer")
_SYSTEM = ("/usr/bin", "/usr/lib", "/sys/fs/cgroup")
_ENGINE_SOCKETS = (
    *("/run/docker.sock", "/run/docker/containerd/containerd.sock", "/run/crio/crio.sock"),
    *("/run/containerd/containerd.sock", "/run/k3s/containerd/containerd.sock"),
    *("/run/podman/podman.sock", "/run/buildkit/buildkitd.sock", "/var/lib/incus/unix.socket"),
    *("/var/lib/lxd/unix.socket", "/var/snap/lxd/common/lxd/unix.socket"),
    *("{runtime}/docker.sock", "{runtime}/podman/podman.sock"),
    *("{home}/.docker/run/docker.sock", "{home}/.docker/desktop/docker.sock"),
)


class Reach:
    def __init__(self, host: Host) -> None:
        folders, environ = host.folders, host.environ
        self._homes = {os.path.realpath(h) for h in (folders.home, paths.account_home()) if h} - {
            "/"
        }
        self._ours = {"CONFIG": folders.config, "STATE": folders.state, "CACHE": folders.cache}
        runtime = environ.get("XDG_RUNTIME_DIR") or f"/run/user/{os.getuid()}"
        named = [environ.get(name, "") for name in ("DOCKER_HOST", "CONTAINER_HOST")]
        self._sockets = [
            *(socket.format(runtime=runtime, home=folders.home) for socket in _ENGINE_SOCKETS),
            *(url.removeprefix("unix://") for url in named if url.startswith("unix://")),
        ]
        self._sockets = [os.path.realpath(path) for path in self._sockets if os.path.exists(path)]

    @property
    def ours(self) -> list[str]:
        """Our own folders. A grant may hold them: they are hidden within it."""
        return list(self._ours.values())

    def objection(self, path: str, *, writable: bool) -> str | None:
        """Why the real `path` cannot be shown, as the end of a sentence about it."""
        if path == "/":
            return "is the whole file system"
        for home in self._homes:
            if paths.holds(path, home):
                return "is your home folder" if path == home else "holds your home folder"
        for socket in self._sockets:
            if paths.holds(path, socket):
                return f"exposes {socket}, a container engine's socket and so the whole machine"
        if paths.any_holds(self._ours.values(), path):
            return "is in one of sandboxer's own folders"
        for special in (*_MADE_INSIDE, *(_SYSTEM if writable else ())):
            if paths.holds(path, special):
                return "is a system folder"
        return "is a system folder" if paths.holds("/proc", path) else None

    def objection_to_worktree(self, worktree: str) -> str | None:
        if objection := self.objection(worktree, writable=True):
            return f"{objection}; run sandboxer from a project's own folder"
        if worktree in PRIVATE_FOLDERS:
            return "is shared with other programs; run sandboxer from a folder of its own"
        for name in ("CONFIG", "STATE"):  # a repository could bring its own trust list
            if paths.holds(worktree, self._ours[name]):
                return f"holds {self._ours[name]}; set XDG_{name}_HOME to a folder outside it"
        return None
