from typing import Annotated, Literal

import pytest
from pydantic import Field, create_model

from wayside.config import Fraction, Positive, PositiveCount, Section, Seed
from wayside.keys import tables_of


@pytest.mark.parametrize(
    ("kind", "words"),
    [
        (Fraction, "0 to 1"),
        (Positive | None, "over 0"),
        (Seed, "from 0"),
        (Annotated[PositiveCount, Field(le=5000)], "1 to 5,000"),
        (tuple[Positive, Positive], "over 0"),
        (Annotated[list[Literal["a", "b"]], Field(max_length=2)], "`a`, `b`; up to 2 entries"),
        (bool, ""),
    ],
)
def test_the_reference_says_what_a_key_allows(kind, words):
    [table] = tables_of(create_model("File", __base__=Section, key=(kind, ...)))
    assert table.keys[0].allowed == words
