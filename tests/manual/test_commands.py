"""Each command in the manual is valid, and those that read logs run."""

import json
import re
import shlex
import subprocess
import sys

import click
import numpy as np
import pytest
from click.testing import CliRunner

from tests.collectives.test_timeline import EVENTS
from tests.logs.writing import RankFile
from tests.manual.pages import PAGES, blocks, inline_code
from tests.support import ROOT
from tf_perfhooks import CommLogger
from tf_perfhooks.bench import Sweep, load_spec
from tf_perfhooks.cli import perfhooks

# These start other programs or need a GPU, so here they are only parsed.
NOT_RUN = ("run", "bench", "scale", "watch", "check-gpu")
COMMAND = re.compile(r"(?:^|(?<= ))(?:perfhooks|-m tf_perfhooks) (.*)")


def shell_lines(page):
    return [line for block in blocks(page, "sh") for line in block.splitlines()]


def pages_with(pattern):
    found = [page for page in PAGES if re.search(pattern, page.read_text())]
    return pytest.mark.parametrize("page", found, ids=lambda page: str(page.relative_to(ROOT)))


def subcommand(name):
    command = perfhooks.get_command(click.Context(perfhooks), name)
    assert command, name
    return command


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Holds the files that the manual's commands read. Each run is faster than the one before."""
    root = tmp_path_factory.mktemp("manual")
    runs = ("", "-before", "-after", "/unet", "/base", "/slow", "/cached", "/fewer-saves", "/fast")
    for number, name in enumerate(runs, 1):
        file = RankFile(root / f"out{name}").train(np.full(60, 1 / number), loss=0.5)
        file.log("PARAMETER", {"run_final": True}).log([], {})
    (root / "out" / "timeline.json").write_text(json.dumps(EVENTS))
    with CommLogger(root / "out" / "collectives", backends=[]) as comm:
        for _ in comm.iterations(range(3)):
            with comm.collective("allreduce", 1024, group_size=2):
                pass
    (root / "echo.yml").write_text("echo: {cmd: echo 5, data: {throughput: {regexp: '(5)'}}}")
    Sweep(load_spec(root / "echo.yml").variants, root / "out" / "sweep").run()
    (root / "examples").symlink_to(ROOT / "examples")
    return root


@pages_with("```sh")
def test_the_pages_commands_parse_and_those_that_read_logs_run(page, folder, monkeypatch):
    monkeypatch.chdir(folder)
    for line in shell_lines(page):
        if line.startswith("printf") and " > " in line:  # writes a file for the next line
            subprocess.run(line, shell=True, check=True)
        if not (found := COMMAND.search(line)):
            continue
        name, *arguments = shlex.split(found[1].replace("$job", "1"), comments=True)
        subcommand(name).make_context(name, list(arguments))
        if line[: found.start()].endswith("| "):
            as_module = line.replace("| perfhooks", f"| {shlex.quote(sys.executable)} -m tf_perfhooks")
            subprocess.run(as_module, shell=True, check=True)
        elif name not in NOT_RUN or "--dry-run" in arguments:
            done = CliRunner().invoke(
                perfhooks, [name, *arguments], standalone_mode=False, catch_exceptions=False
            )
            assert not done.return_value, line


@pages_with("`perfhooks ")
def test_a_command_in_the_text_has_the_options_that_it_is_given(page):
    for code in inline_code(page):
        if found := re.search(r"(?:^| )perfhooks ([a-z][\w-]*)(.*)", code):
            known = {
                flag for each in subcommand(found[1]).params for flag in (*each.opts, *each.secondary_opts)
            }
            assert set(re.findall(r" (--?[a-z][\w-]*)", found[2])) - known == set(), code


@pages_with(r"examples/\w+/\w+\.py")
def test_an_example_has_the_options_that_it_is_given(page):
    for script, rest in re.findall(r"(examples/\S+\.py)(.*)", "\n".join(shell_lines(page))):
        assert (ROOT / script).is_file()
        source = "".join(path.read_text() for path in (ROOT / script).parent.glob("*.py"))
        assert [flag for flag in re.findall(r"--[\w-]+", rest) if f'"{flag}"' not in source] == []
