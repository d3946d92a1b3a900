import numpy as np
from hypothesis import given
from hypothesis.extra.numpy import array_shapes, arrays
from hypothesis.strategies import sampled_from

from tf_perfhooks.measure.histograms import histogram


def test_a_large_weight_has_numpys_bins():
    weight = np.random.default_rng(0).normal(size=(300, 500)).astype(np.float32)
    counts, edges = np.histogram(wide := weight.astype(np.float64), 30)
    found = histogram(weight)
    assert (found["counts"], found["edges"]) == (counts.tolist(), edges.tolist())
    np.testing.assert_allclose([found["sum"], found["sum_squares"]], [wide.sum(), (wide**2).sum()])


def test_constant_empty_and_non_finite_weights():
    assert histogram([2, 2]) == {"edges": [2, 2], "counts": [2], "sum": 4, "sum_squares": 8}
    assert histogram([]) == {"edges": [], "counts": [], "sum": 0, "sum_squares": 0}
    assert histogram([np.nan, 2, np.inf, 2]) == {**histogram([2, 2]), "non_finite": 2}


@given(arrays(sampled_from(["f2", "f4", "f8", "i8", "?"]), array_shapes(min_dims=0, min_side=0)))
def test_every_value_of_any_weight_is_counted_once(weight):
    found = histogram(weight)
    assert sum(found["counts"]) + found.get("non_finite", 0) == weight.size
    assert found["edges"] == sorted(found["edges"])
    assert len(found["edges"][1:]) == len(found["counts"])
