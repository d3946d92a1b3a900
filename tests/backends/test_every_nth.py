import pytest

from tests.backends.recording import Recording
from tf_perfhooks.backends import CSVBackend, EveryNth
from tf_perfhooks.dllogger import Logger


@pytest.mark.parametrize(
    ("steps", "passed"),
    [
        ([(0, n) for n in range(1, 26)], [(0, 10), (0, 20)]),
        (range(1003, 1021), [1010, 1020]),
        ([1, 11, 15, 21], [11, 21]),
        ([9, 9, 11, 11, 12, 12], [11, 11]),
        ([(0, 10), (0, 11), (1, 1), (1, 10)], [(0, 10), (1, 10)]),
        ([(0, 9), (0, 9, 1), (0, 9, 10), (0, 10)], [(0, 9, 10), (0, 10)]),
        (["PARAMETER", (3,), "SYSTEM", (0, "avg"), ()], ["PARAMETER", (3,), "SYSTEM", (0, "avg"), ()]),
    ],
)
def test_only_every_tenth_step_passes(steps, passed):
    logger = Logger([EveryNth(backend := Recording(), 10)])
    for step in steps:
        logger.log(step, {"loss": 1})
    assert backend.steps == passed


def test_the_rest_of_the_interface_is_forwarded(tmp_path):
    logger = Logger([thinned := EveryNth(backend := Recording(verbosity=0), 2)])
    logger.metadata("loss", {})
    logger.close()
    assert backend.calls == ["loss", "flush", "close"]
    assert (thinned.verbosity, thinned.inline, EveryNth(CSVBackend(tmp_path), 2).inline) == (0, False, True)


@pytest.mark.parametrize("n", [0, 2.5, True])
def test_n_must_count_steps(n):
    with pytest.raises(ValueError, match="whole number"):
        EveryNth(Recording(), n)
