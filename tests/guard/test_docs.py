import re
import tomllib
from pathlib import Path

from sandboxer.policy.guard_schema import Guard

PAGE = (Path(__file__).parents[2] / "docs/guards.md").read_text()


def example(language):
    return re.search(f"```{language}\n(.*?)```", PAGE, re.DOTALL)[1]


def test_the_library_example_runs():
    names = {}
    exec(example("python"), names)
    assert names["rail"].stats()["blocked"] == 1


def test_the_profile_example_is_valid_and_every_key_is_described():
    assert Guard.model_validate(tomllib.loads(example("toml"))["guard"]).handoff == "HANDOFF.md"
    assert [key for key in Guard.model_fields if f"`{key}`" not in PAGE] == []
