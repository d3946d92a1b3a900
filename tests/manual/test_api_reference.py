import inspect
import re

import pytest

import tf_perfhooks
from tests.support import ROOT
from tf_perfhooks.cli import COMMANDS

REFERENCE = (ROOT / "docs" / "api.md").read_text()


def listed(text):
    """The names in the first column of the tables."""
    cells = " ".join(re.findall(r"^\| (`[^|]*)\|", text, re.MULTILINE))
    return set(re.findall(r"(?<= )`(?:with )?(\w+)", f" {cells}"))


def table(header):
    return REFERENCE.partition(f"\n| {header} |")[2].partition("\n\n")[0]


def test_it_lists_the_packages_names_and_no_others():
    assert listed(table("name")) == set(tf_perfhooks._HOMES)


@pytest.mark.parametrize("package", tf_perfhooks._PACKAGES)
def test_it_lists_a_subpackages_names_and_no_others(package):
    module, found = getattr(tf_perfhooks, package), listed(table(f"in `tf_perfhooks.{package}`"))
    assert set(module.__all__) - found == set()
    assert found - set(dir(module)) == set()


@pytest.mark.parametrize("name", ["Profiler", "NamedTimer"])
def test_it_lists_each_method(name):
    methods = inspect.getmembers(getattr(tf_perfhooks, name), inspect.isfunction)
    assert {method for method, _ in methods if not method.startswith("_")} - listed(REFERENCE) == set()


def test_it_lists_each_option_of_the_profiler():
    options = set(inspect.signature(tf_perfhooks.Profiler).parameters) - {"unknown"}
    assert options - listed(table("option")) == set()


def test_each_command_is_on_the_page_of_commands():
    rows = re.findall(r"^\| `([\w-]+)", (ROOT / "docs" / "commands.md").read_text(), re.MULTILINE)
    assert sorted(rows) == sorted(COMMANDS)
