"""Keeps the host's `git gc` from pruning what a running command has borrowed.

One ref, refs/sandboxer/keep/<id>, points to a commit whose parents are all the tips that were
lent and whose tree holds the staged blobs. We write it ourselves: git would take three processes.
"""

from __future__ import annotations

import os
import zlib

from sandboxer.workspace import files, refs

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from sandboxer.workspace.git import HostGit
    from sandboxer.workspace.loan import Loan


def commits_of(loan: Loan, git: HostGit) -> list[str]:
    """Git sees to it that a branch is a commit. Of any other ref we have to ask."""
    before = loan.before
    branches = {name: tip for name, tip in before.values.items() if name.startswith("refs/heads/")}
    certain = before.replace(values=branches).tips()
    others = "".join(f"{tip}^{{commit}}\n" for tip in before.tips() - certain)
    if others:
        answers = git.text(
            "cat-file", "--batch-check=%(objectname)", "--buffer", stdin=others.encode()
        )
        certain.update(answers.split("\n"))
    return sorted(tip for tip in certain if refs.is_object_id(tip, loan.settings.id_length))


def place(loan: Loan, git: HostGit, commits: Iterable[str], blobs: Iterable[str]) -> None:
    entries = (b"100644 %s\0%s" % (blob.encode(), bytes.fromhex(blob)) for blob in sorted(blobs))
    try:
        tree = _write_object(loan, b"tree", b"".join(entries))
        text = f"tree {tree}\n" + "".join(f"parent {commit}\n" for commit in commits)
        text += "author sandboxer <> 1 +0000\ncommitter sandboxer <> 1 +0000\n"
        commit = _write_object(loan, b"commit", f"{text}\nIn use by {_name(loan)}\n".encode())
        if loan.repository.has_reftable:
            git("update-ref", _name(loan), commit)
            return
        # Git passes over a name that ends in .lock, so it never sees half a ref.
        path = f"{loan.repository.common}/{_name(loan)}"
        files.create(f"{path}.lock", f"{commit}\n".encode())
        os.rename(f"{path}.lock", path)
    except OSError:
        if os.access(f"{loan.repository.common}/objects", os.W_OK):
            raise  # else it is not ours to prune either


def lift(loan: Loan, git: HostGit) -> None:
    common, name = loan.repository.common, _name(loan)
    if not os.path.isdir(common) or not os.access(common, os.W_OK):
        return
    commit = files.read_trusted(f"{common}/{name}").decode().strip()
    files.remove(f"{common}/{name}.lock")
    files.remove(f"{common}/{name}")
    if loan.repository.has_reftable or name.encode() in files.read_trusted(f"{common}/packed-refs"):
        git("update-ref", "-d", name)
    elif commit:
        files.remove(_object_path(loan, commit))  # it names this run, so nothing else uses it


def _name(loan: Loan) -> str:
    *_, run_id, number = loan.folder.split("/")
    return f"{refs.OURS}keep/{run_id}" + ("" if number == "0" else f"-{number}")


def _write_object(loan: Loan, kind: bytes, content: bytes) -> str:
    whole = b"%s %d\0%s" % (kind, len(content), content)
    name = _hash(loan.settings.hash_name, whole)
    path = _object_path(loan, name)
    if not os.path.exists(path):
        draft = f"{os.path.dirname(path)}/tmp_obj_{os.urandom(6).hex()}"
        files.create(draft, zlib.compress(whole, 1), 0o444)
        os.rename(draft, path)
    return name


def _object_path(loan: Loan, name: str) -> str:
    return f"{loan.repository.common}/objects/{name[:2]}/{name[2:]}"


def _hash(algorithm: str, content: bytes) -> str:
    try:
        module = __import__(f"_{algorithm}")  # hashlib would load OpenSSL
    except ImportError:
        module = __import__("hashlib")
    return str(getattr(module, algorithm)(content).hexdigest())
