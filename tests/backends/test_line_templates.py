"""A template must print just what formatting each metric by itself does."""

from datetime import datetime, timedelta, timezone

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tf_perfhooks.backends import StdOutBackend
from tf_perfhooks.backends.stdout import default_metric_format

NOW = datetime(2025, 1, 2, 3, 4, 5, 60)
NUMBERS = st.none() | st.integers() | st.floats() | st.floats(-1e-3, 1e-3)
WORDS = st.text("ab%s{}\n é", max_size=3)
FORMATS = st.sampled_from(["", ":.3f", ":>8.2e", ":d", ":c", "!r", ":,", "0", ":{}", None])
METADATA = st.fixed_dictionaries({}, optional={"unit": WORDS | st.none(), "format": FORMATS})


@settings(max_examples=200)
@given(st.dictionaries(WORDS | st.integers(0, 1), st.tuples(NUMBERS, st.just({}) | METADATA), max_size=4))
@example({str(n): (value, {}) for n, value in enumerate([1e-4, 9e-5, 1e-7, 1e15, 1e16, -0.0, 10**30, None])})
def test_a_line_is_the_same_with_a_template_and_without(metrics):
    quick = StdOutBackend(1)
    plain = StdOutBackend(1, metric_format=lambda *arguments: default_metric_format(*arguments))
    data = {name: value for name, (value, _) in metrics.items()}
    assert quick.format(NOW, 1, data) == plain.format(NOW, 1, data)
    for name, (_, metadata) in metrics.items():
        quick.metadata(NOW, 0, name, metadata)
        plain.metadata(NOW, 0, name, metadata)
    assert quick.format(NOW, 1, data) == plain.format(NOW, 1, data)


@pytest.mark.parametrize("microseconds", [1, 999_939, 999_940, 999_941, -60, -61, 10**11])
@pytest.mark.parametrize("zone", [None, timezone.utc])
def test_the_time_is_spelled_as_python_does(microseconds, zone):
    backend = StdOutBackend(1)
    for time in (NOW, NOW.replace(tzinfo=zone) + timedelta(microseconds=microseconds)):
        assert backend.format(time, 1, {"a": 1}) == f"DLL {time} - 1 a : 1 "
