import pytest

from tf_perfhooks.core.spreadsheet import text_cell


@pytest.mark.parametrize("text", ["=1+1", "+1", "-x", "@SUM(A1)", "\tx", "\rx", "  =1", "\uff1d1"])
def test_text_that_starts_like_a_formula_is_marked_as_text(text):
    assert text_cell(text) == f"'{text}"


@pytest.mark.parametrize("value", ["loss", "a=b", "", -1.5, None])
def test_other_values_pass(value):
    assert text_cell(value) is value
