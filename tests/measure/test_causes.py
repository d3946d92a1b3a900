"""When traces are due, and how named costs are added up."""

from types import SimpleNamespace

import pytest

from tf_perfhooks.measure.causes.costs import CostWindows
from tf_perfhooks.measure.causes.schedule import Schedule
from tf_perfhooks.records.bookkeeping import read_bookkeeping
from tf_perfhooks.records.causes import Cost
from tf_perfhooks.records.step import Parts, Step


@pytest.mark.parametrize("seconds", [0.001, 0.05, 0.15])
@pytest.mark.parametrize("warmup", [4, 5, 7, 8, 10, 20, 200])
def test_the_first_trace_ends_late_in_warm_up(warmup, seconds):
    schedule, done = Schedule(), 1
    while not (length := schedule.length_due(warmup - done, 0.6)):
        schedule.add(seconds, is_measured=False)
        done += 1
    assert length >= 2 and warmup - 2 <= done + length < warmup


def traced_steps(times):
    schedule, found = Schedule(), []
    schedule.note_traced()
    for number, seconds in enumerate(times, 1):
        schedule.add(seconds, is_measured=True)
        if schedule.length_due(0, 0.6):
            found.append(number)
            schedule.note_traced()
    return found


def test_only_a_lasting_slowdown_is_traced_and_at_most_three():
    assert traced_steps([0.05, 0.05, 0.05, 2.0] * 100) == []
    assert traced_steps([0.05] * 50 + [0.1] * 10 + [0.05] * 50) == []
    assert traced_steps([0.05] * 50 + [0.07] * 500) == [70]
    assert traced_steps([0.05 * 2**stage for stage in range(9) for _ in range(50)]) == [70, 120, 170]


def windows_of(steps):
    """Each step is its seconds, its wait for input, its named costs and its shape."""
    found = []
    writer = SimpleNamespace(log=lambda _, data: found.append(read_bookkeeping(data)))
    segment = SimpleNamespace(writer=writer)
    windows = CostWindows(segment)
    for number, (seconds, waited, costs, shape) in enumerate(steps, 1):
        segment.costs, segment.shapes = dict(costs), {shape}
        windows.add(
            Step("train", 0, number, None, {}, 1, seconds, number <= 2, Parts(waited)), 1, number == 1
        )
    windows.close()
    return found


def test_a_new_shape_costs_what_it_takes_beyond_a_usual_step_that_comes_later():
    steps = [(9.0, 0, {}, 1), (2.125, 0, {}, 2), (3.125, 1, {}, 3), (0.125, 0, {}, 3), (0.125, 0, {}, 1)]
    assert [(x.first_step, x.last_step, x.is_warmup, x.costs) for x in windows_of(steps)] == [
        (1, 2, True, [Cost("recompiling", "XLA", 2.0, 1, 2.0, 2)]),
        (3, 5, False, [Cost("recompiling", "XLA", 2.0, 1, 2.0, 3)]),
    ]


def test_a_long_cost_ends_its_window_and_a_small_one_is_left_out():
    quick, save = {("hook", "Quick"): 1e-4}, {("hook", "Save"): 1.0}
    (window,) = windows_of([(0.1, 0, quick, 1)] * 5 + [(1.1, 0, save, 1)] + [(0.1, 0, quick, 1)] * 5)
    assert (window.first_step, window.last_step) == (3, 6)
    assert window.costs == [Cost("hook", "Save", 1.0, 1, 1.0, 6)]
