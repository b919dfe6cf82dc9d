"""Validated profiles, stacked. Every answer comes with the layer that gave it."""

from __future__ import annotations

from sandboxer.value import Value

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any


class Layer(Value):
    name: str
    values: dict[str, Any]  # only the keys that it sets, in the shape of schema.Profile
    file: str = ""  # where it was read, unless that is a place that no sandbox can write
    digest: str = ""  # of that file's content


class Settings(Value):
    """Keys are dotted, as in "limits.memory"."""

    layers: tuple[Layer, ...]

    def over(self, learned: list[Layer]) -> Settings:
        """With what we learned from the host put beneath all that the user wrote."""
        return Settings((self.layers[0], *learned, *self.layers[1:]))

    def last(self, key: str, default: Any = None) -> tuple[Any, str]:
        """A single value: the latest layer wins."""
        return [(default, "default"), *self._given(key)][-1]

    def every(self, key: str) -> list[tuple[Any, str]]:
        """A list: each layer adds to it."""
        return [(item, layer) for items, layer in self._given(key) for item in items]

    def table(self, key: str) -> dict[str, tuple[Any, str]]:
        """A table: the latest layer wins, entry by entry."""
        return {
            name: (value, layer)
            for table, layer in self._given(key)
            for name, value in table.items()
        }

    def _given(self, key: str) -> Iterator[tuple[Any, str]]:
        *sections, name = key.split(".")
        for layer in self.layers:
            values = layer.values
            for section in sections:
                values = values.get(section, {})
            if name in values:
                yield values[name], layer.name
