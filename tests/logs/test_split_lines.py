"""Output that an MPI launcher passed on in pieces, each with its rank's tag."""

import random

import pytest

from tests.logs.writing import save
from tf_perfhooks import read_log

DLL = "DLL 2022-06-09 09:15:32.489218 - "
RECORDS = {
    "stdout": DLL + "(0, {n}) loss : {loss}  dice : 0.5 \n",
    "stream": 'DLLL {{"type": "LOG", "step": [0, {n}], "data": {{"loss": {loss}}}}}\n',
    "nvlog": ':::NVLOGv0.3.1 UNet 1621936399.69 (hook.py:71) loss: "{loss}"\n',
}
TAGS = ["[1,{}]<stdout>:", "Thu Jun  9 09:15:32 2022[1,{}]<stdout>:", "[{}] "]


def forwarded(texts, tag, seed):
    """The ranks take turns, and a piece ends anywhere."""
    chance, left, pieces = random.Random(seed), dict(enumerate(texts)), []
    while left:
        rank, size = chance.choice(list(left)), chance.randint(1, 200)
        pieces += [tag.format(rank) + line for line in left[rank][:size].splitlines(keepends=True)]
        left[rank] = left[rank][size:]
        if not left[rank]:
            del left[rank]
    return "".join(pieces)


@pytest.mark.parametrize("tag", TAGS)
@pytest.mark.parametrize("record", RECORDS.values(), ids=RECORDS)
@pytest.mark.parametrize("seed", range(2))
def test_every_record_reaches_its_rank_whole(tmp_path, record, tag, seed):
    losses = [[10_000 * rank + n + 0.125 for n in range(1500)] for rank in range(3)]
    texts = ["".join(record.format(n=n, loss=loss) for n, loss in enumerate(each)) for each in losses]
    text = forwarded(texts, tag, seed)
    run = read_log(save(tmp_path / "log", "\ufeff" + text.replace("\n", "\r\n") if seed else text))
    assert [run.series("loss", rank).tolist() for rank in range(3)] == losses
    assert not run.skipped


def test_a_record_whose_end_never_came_is_reported(tmp_path):
    first, second = "[1,0]<stdout>:", "[1,1]<stdout>:"
    text = f"{first}{DLL}1 loss : 1 \n{first}{DLL}2 loss : 2{second}{DLL}1 loss : 9 \n"
    run = read_log(save(tmp_path / "log", text))
    assert (run.series("loss").tolist(), run.series("loss", 1).tolist()) == ([1], [9])
    assert list(run.skipped.values()) == [[2]]


def test_a_records_own_brackets_are_no_tags_of_mpich(tmp_path):
    text = f"[0] {DLL}PARAMETER gpus : [0]  sizes : [1] \n[0] {DLL}[1] dice[0] : 0.5 \n"
    run = read_log(save(tmp_path / "log", text))
    assert run.parameters == {"gpus": [0], "sizes": [1]}
    assert [(record.step, record.data) for record in run.records()] == [([1], {"dice[0]": 0.5})]
