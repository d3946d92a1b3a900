import ast
import re
from graphlib import TopologicalSorter
from importlib.util import resolve_name

import pytest

from tests.support import ROOT

PACKAGE = ROOT / "tf_perfhooks"
# A folder may import itself, the shared ones, and those before it in its own half.
SHARED = ("core", "records")
HALVES = (
    ("backends", "dllogger", "measure", "nvlog", "frameworks", "autoattach"),
    ("logs", "analysis", "bench", "cli"),
)
FRAMEWORKS = {"tensorflow", "keras", "tf_keras", "horovod"}
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*/*.md")])
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
}


def imports(name):
    """Every module that a module imports, also inside a function or for typing alone."""
    package = name if MODULES[name].name == "__init__.py" else name.rpartition(".")[0]
    for node in ast.walk(ast.parse(MODULES[name].read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            source = resolve_name("." * node.level + (node.module or ""), package)
            yield from (
                f"{source}.{x.name}" if f"{source}.{x.name}" in MODULES else source for x in node.names
            )


@pytest.mark.parametrize("folder", [*SHARED, *HALVES[0], *HALVES[1]])
def test_imports_flow_one_way(folder):
    order = [*SHARED, *next((half for half in HALVES if folder in half), ())]
    allowed = {*order[: order.index(folder) + 1], *(FRAMEWORKS if folder == "frameworks" else ())}
    allowed |= {"autoattach"} if folder == "cli" else set()  # `perfhooks run` starts the training process
    forbidden = {*SHARED, *HALVES[0], *HALVES[1], *FRAMEWORKS} - allowed
    modules = [name for name in MODULES if name.split(".")[1:2] == [folder]]
    assert modules
    found = [(name, other.removeprefix("tf_perfhooks.")) for name in modules for other in imports(name)]
    assert [pair for pair in found if pair[1].partition(".")[0] in forbidden] == []


def test_no_import_is_in_a_cycle():
    graph = {name: MODULES.keys() & imports(name) for name in MODULES}
    assert sum(map(len, graph.values())) > len(graph)
    TopologicalSorter(graph).prepare()  # raises, and names the cycle


def test_private_names_of_the_frameworks_are_in_one_module():
    def is_private(node):
        return isinstance(node, ast.Attribute) and re.fullmatch(r"_[a-z]\w*|__internal__", node.attr)

    def is_ours(node):
        return ast.unparse(node.value) in ("self", "super()") or node.attr in ("_replace", "_asdict")

    found = [
        f"{name}: {ast.unparse(node)}"
        for name, path in MODULES.items()
        if name.startswith("tf_perfhooks.frameworks.") and path.name != "private.py"
        for node in ast.walk(ast.parse(path.read_text()))
        if is_private(node) and not is_ours(node)
    ]
    assert found == []


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_the_manuals_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), anchor
