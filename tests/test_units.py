import pytest
from hypothesis import given
from hypothesis import strategies as st

from sandboxer import units

PARSERS = [getattr(units, name) for name in dir(units) if name.startswith("parse_")]


@pytest.mark.parametrize(
    ("parse", "text", "value"),
    [
        (units.parse_size, "2G", 2 << 30),
        (units.parse_size, " 512 mib", 512 << 20),
        (units.parse_size, "1.5gb", 3 << 29),
        (units.parse_size, 1 << 30, 1 << 30),
        (units.parse_duration, "90", 90),
        (units.parse_duration, "15M", 900),
        (units.parse_duration, "1h 30m", 5400),
        (units.parse_duration, "250ms", 0.25),
        (units.parse_cpus, "0.5", 0.5),
        (units.parse_pids, 512, 512),
        (units.parse_dollars, "$5", 5),
        (units.parse_tokens, "2M", 2_000_000),
    ],
)
def test_amounts_are_read_as_people_write_them(parse, text, value):
    assert parse(text) == value


@pytest.mark.parametrize("parse", PARSERS)
@pytest.mark.parametrize("text", ["", "lots", "0", "-1", "nan", "inf", "1e9", "1,5", "1.2.3", True])
def test_anything_else_is_refused_with_an_example(parse, text):
    with pytest.raises(ValueError, match="write one like"):
        parse(text)


@given(st.sampled_from(PARSERS), st.text() | st.text("0123456789.gmhs "))
def test_any_text_gives_a_positive_amount_or_a_refusal(parse, text):
    try:
        outcome = parse(text) > 0
    except ValueError as error:
        outcome = "write one like" in str(error)
    assert outcome


@given(st.integers(4 << 20, 1 << 50))
def test_a_printed_size_reads_back(size):
    assert units.parse_size(units.format_size(size)) == pytest.approx(size, rel=0.05)
