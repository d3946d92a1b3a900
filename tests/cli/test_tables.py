import pytest
from rich.console import Console

from tf_perfhooks.analysis.presentation.formatting import Grid, cell
from tf_perfhooks.cli import tables


@pytest.fixture
def shown(monkeypatch, capsys):
    def shown(grid, width=80):
        monkeypatch.setattr(tables, "console", lambda: Console(width=width))
        tables.show([], [grid])
        lines = capsys.readouterr().out.splitlines()
        assert max(map(len, lines)) <= width
        return lines

    return shown


@pytest.mark.parametrize("width", [40, 80])
@pytest.mark.parametrize("labels", [0, 1, 3, 9])
@pytest.mark.parametrize("figures", [0, 1, 4, 7, 19])
def test_a_wide_table_splits_no_number(shown, width, labels, figures):
    headers = [f"parameter_{n}" for n in range(labels)] + [f"images a second {n}" for n in range(figures + 1)]
    rows = [
        [f"rate=0.000{row}{n}5" for n in range(labels)] + [1234567.5 * row + n for n in range(figures + 1)]
        for row in (1, 2)
    ]
    words = " ".join(shown(Grid("Title", headers, rows, labels), width)).split()
    assert {cell(value) for row in rows for value in row} <= set(words)


def test_a_long_name_gives_way_to_the_figures(shown):
    name = "/".join(["decoder"] * 20)
    lines = shown(Grid("", ["op", "time", "change"], [[name, "12.3 ms", "+1.5% (+0.5% to +2.5%)"]]))
    assert lines[2].endswith("12.3 ms  +1.5% (+0.5% to +2.5%)")
    assert "".join(line.split()[0] for line in lines[2:]) == name


def test_a_continued_table_repeats_its_labels(shown):
    lines = shown(Grid("", ["metric", *"abcdefgh"], [["loss", *[1234567.5] * 8]]))
    assert [line.split() for line in lines if "loss" in line] == [
        ["loss", *["1,234,567.5"] * n] for n in (4, 4)
    ]
