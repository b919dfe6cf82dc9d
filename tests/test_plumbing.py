"""The small replacements for slow standard modules behave like what they replace."""

import json
import os
import tomllib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sandboxer import toml
from sandboxer.cache import Cache
from sandboxer.cli.arguments import Option, parse
from sandboxer.messages import Refusal, printable
from sandboxer.plan import Limit
from sandboxer.policy.links import follow
from sandboxer.record.record import to_json

SCALARS = (
    st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text()
)
OPTIONS = [Option("--value", "V", ""), Option("--switch", "", "")]


def nested(scalars):
    return st.recursive(
        scalars, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=10
    )


@given(nested(SCALARS | st.none()))
def test_records_are_json(value):
    assert to_json(value) == json.dumps(value)


@given(st.dictionaries(st.text(), nested(SCALARS), max_size=4))
def test_generated_toml_reads_back(table):
    assert tomllib.loads(toml.dumps(table)) == table


@given(st.text())
def test_no_text_can_steer_a_terminal(text):
    assert printable(text).isprintable()
    assert printable(text) == text or not text.isprintable()


@given(st.lists(st.text(min_size=1)), st.lists(st.text()))
def test_option_values_and_the_command_come_through_whole(values, command):
    argv = [*(f"--value={value}" for value in values), "--", *command]
    arguments = parse(argv, OPTIONS, takes_command=True)
    assert (arguments.values("--value"), arguments.words) == (values, command)


@given(st.lists(st.sampled_from(["--value", "--switch", "--", "-h", "--value=", "x"]) | st.text()))
def test_any_arguments_are_parsed_or_refused(argv):
    try:
        words = parse(argv, OPTIONS, takes_command=True).words
    except Refusal:
        return
    assert argv[len(argv) - len(words) :] == words


@pytest.fixture(scope="module")
def maze(tmp_path_factory):
    root = tmp_path_factory.mktemp("maze").resolve()
    (root / "a/b").mkdir(parents=True)
    for link, text in {"up": "..", "abs": root / "a", "loop": "loop", "a/c": "b/../../abs"}.items():
        (root / link).symlink_to(text)
    return root


@given(st.lists(st.sampled_from(["a", "b", "c", "up", "abs", "loop", "..", ".", ""]), max_size=6))
def test_links_are_followed_as_the_kernel_does(maze, steps):
    path = "/".join([str(maze), *steps])
    way = follow(path)
    assert (way and way.real) == (os.path.realpath(path) if os.path.exists(path) else None)


def test_values_are_immutable_and_checked():
    limit = Limit(1, layer="a")
    assert limit.replace(amount=2) == Limit(2, "a") != limit
    with pytest.raises(AttributeError):
        limit.amount = 2
    for wrong in (lambda: Limit(1), lambda: Limit(1, "a", 2), lambda: Limit(1, "a", other=2)):
        with pytest.raises(TypeError):
            wrong()


def test_the_cache_answers_for_the_same_inputs_only_and_survives_damage(tmp_path):
    cache = Cache(str(tmp_path))
    assert cache.remember("x", "a", lambda: [1]) == [1]
    assert cache.remember("x", "a", lambda: [2]) == [1]
    assert cache.remember("x", "b", lambda: [3]) == [3]
    for entry in tmp_path.glob("*/*"):
        entry.write_bytes(entry.read_bytes()[:-1] + b"\x07")
    assert cache.remember("x", "a", lambda: [4]) == [4]
    assert Cache("/dev/null/unwritable").remember("x", "a", lambda: [5]) == [5]
