import threading

import pytest

from tf_perfhooks.measure.health.hangs import HangRule
from tf_perfhooks.measure.health.threads import exception_message, thread_activity
from tf_perfhooks.records.stacks import Frame, activity_in, stack_text


def seconds_to_hang(rule, activity="train", modes=("train",), *, is_busy=False, most=5000):
    looks = (rule.is_hang(1, activity, list(modes), is_busy=is_busy) for _ in range(most))
    return next((second for second, is_hang in enumerate(looks, 1) if is_hang), None)


@pytest.mark.parametrize(
    ("hang_after", "activity", "modes", "is_busy", "seconds"),
    [
        (None, "train", ["train"], False, 60),
        (None, "train", ["train"], True, 60),
        (20, "train", ["train"], False, 20),
        (20, "predict", ["predict"], False, 20),
        (20, "eval", ["train", "eval"], False, 200),
        (20, "eval", [""], False, None),
        (20, "setup", [], False, 20),
        (20, "setup", ["train"], True, None),
        (None, "setup", ["train"], False, 300),
        (None, "setup", [], False, None),
        *((20, activity, ["train"], False, None) for activity in ("pause", "compile", "checkpoint", "idle")),
    ],
)
def test_how_long_a_wait_may_last(hang_after, activity, modes, is_busy, seconds):
    assert seconds_to_hang(HangRule(hang_after), activity, modes, is_busy=is_busy) == seconds


@pytest.mark.parametrize(("activity", "limit"), [("train", 200), ("setup", 200), ("pause", 60)])
def test_the_limit_follows_the_longest_gap_but_not_a_pause(activity, limit):
    rule = HangRule(None)
    assert seconds_to_hang(rule, activity, is_busy=True, most=40) is None
    rule.restart()
    assert seconds_to_hang(rule) == rule.limit == limit


def test_the_wait_starts_again_after_a_checkpoint_and_leaves_out_a_suspension():
    rule = HangRule(None)
    seconds_to_hang(rule, most=50)
    seconds_to_hang(rule, "checkpoint", most=1)
    assert not rule.is_hang(3600, "train", ["train"], is_busy=False)
    assert seconds_to_hang(rule) == 58


@pytest.mark.parametrize(
    ("file", "function", "activity"),
    [
        ("/lib/tensorflow/python/checkpoint/checkpoint.py", "write", "checkpoint"),
        ("/lib/keras/src/callbacks.py", "_save_model", "checkpoint"),
        ("/lib/tensorflow/python/framework/func_graph.py", "func_graph_from_py_func", "compile"),
        ("/lib/python3.11/bdb.py", "trace_dispatch", "pause"),
        ("/lib/keras/src/callbacks.py", "on_train_end", "idle"),
        ("/home/checkpoint/save.py", "train_and_save", None),
    ],
)
def test_a_stack_shows_what_may_take_long(file, function, activity):
    assert activity_in(stack_text([Frame(file, 1, function), Frame("a.py", 2, "wait")])) == activity


def test_a_prediction_that_the_program_has_put_aside_is_idle():
    stages = "predict", "train"
    assert [thread_activity(threading.current_thread(), each) for each in stages] == ["idle", "train"]


def test_a_message_keeps_both_ends_and_no_source_line():
    quoted = '  File "a.py", line 3, in read\n\n    connect("me", "hunter2")\n\n'
    message = exception_message(ValueError(f"first\n{quoted * 500}OSError: last"))
    assert message.startswith('first\n  File "a.py"')
    assert message.endswith("in read\nOSError: last")
    assert "hunter2" not in message
    assert len(message) < 4100
