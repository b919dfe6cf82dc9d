"""The meter's readings, as the launcher keeps them for the record."""

from __future__ import annotations

# What the gateway reports for a model. Cost is in billionths of a dollar; the last three are calls.
COLUMNS = ("input", "output", "cache_read", "cache_write", "cost", "calls", "estimated", "unpriced")
_MOST_ROWS = 100
_MOST_DIGITS = 100  # well within a float


class Totals:
    def __init__(self) -> None:
        self._by_model: dict[str, dict[str, int]] = {}

    def update(self, words: list[str]) -> None:
        model, *numbers = words or [""]
        well_formed = all(each.isdecimal() and len(each) < _MOST_DIGITS for each in numbers)
        if well_formed and len(numbers) == len(COLUMNS) and len(self._by_model) < _MOST_ROWS:
            self._by_model[model] = dict(zip(COLUMNS, map(int, numbers), strict=True))
            if not self._by_model[model]["calls"]:  # all were refunded
                del self._by_model[model]

    def __bool__(self) -> bool:
        return bool(self._by_model)

    def as_record(self) -> dict[str, object]:
        models = {model: _fields(row) for model, row in self._by_model.items()}
        return {**_fields(self._sum()), "models": models}

    def closing_line(self) -> str:
        total = self._sum()
        cached = f" ({total['cache_read']:,} cached)" if total["cache_read"] else ""
        line = f"{total['input']:,} tokens in{cached}, {total['output']:,} out, "
        unpriced = ", ".join(model for model, row in self._by_model.items() if row["unpriced"])
        if total["unpriced"] < total["calls"]:
            line += dollars(total["cost"] / 1e9) + (" and " if unpriced else "")
        if unpriced:
            line += f"an unknown cost for {unpriced}"
        if total["estimated"]:
            line += (
                f"; {total['estimated']} of {total['calls']} calls gave no count and are estimated"
            )
        return line

    def _sum(self) -> dict[str, int]:
        return {column: sum(row[column] for row in self._by_model.values()) for column in COLUMNS}


def dollars(amount: float) -> str:
    return f"${amount:,.2f}" if amount >= 1 or amount == round(amount, 2) else f"${amount:.4f}"


def _fields(row: dict[str, int]) -> dict[str, object]:
    return {
        "input_tokens": row["input"],
        "output_tokens": row["output"],
        "cache_read_tokens": row["cache_read"],
        "cache_write_tokens": row["cache_write"],
        "cost_usd": row["cost"] / 1e9,
        "calls": row["calls"],
        "estimated_calls": row["estimated"],
        "unpriced_calls": row["unpriced"],
    }
