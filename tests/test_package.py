import ast
import doctest
import pkgutil
import re
import tomllib
from graphlib import TopologicalSorter
from importlib import import_module
from importlib.util import resolve_name
from pathlib import Path

import pytest

import qrc_circuits
import qrc_circuits.backends

ROOT = Path(__file__).resolve().parent.parent
MODULES = sorted(
    {
        module.name
        for package in (qrc_circuits, qrc_circuits.backends)
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}.")
    }
)
WITH_EXAMPLES = [
    name for name in MODULES if ">>>" in Path(import_module(name).__file__).read_text("utf-8")
]


@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_docstring_examples(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = doctest.testmod(import_module(name))
    assert result.attempted > 0
    assert result.failed == 0


@pytest.mark.parametrize("name", qrc_circuits.__all__)
def test_each_public_name_loads_and_is_in_the_reference(name):
    assert getattr(qrc_circuits, name).__doc__
    assert f"`{name}" in (ROOT / "docs" / "api.md").read_text("utf-8")
    assert f"::: qrc_circuits.{name}\n" in (ROOT / "docs" / "reference.md").read_text("utf-8")


def imported_by(name):
    """The modules of ours that one imports anywhere: in functions and under TYPE_CHECKING too."""
    ours = {"qrc_circuits", *MODULES}
    module, found = import_module(name), set()
    for node in ast.walk(ast.parse(Path(module.__file__).read_text("utf-8"))):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            source = resolve_name("." * node.level + (node.module or ""), module.__package__)
            members = [f"{source}.{alias.name}" for alias in node.names]
            found |= {member if member in ours else source for member in members}
    return found & ours


def test_imports_have_no_cycle():
    graph = {name: imported_by(name) for name in ["qrc_circuits", *MODULES]}
    assert "qrc_circuits.backends.aer" in graph["qrc_circuits.backends.select"]  # in a function
    TopologicalSorter(graph).prepare()  # raises CycleError, naming the modules


def test_each_page_is_in_the_site_and_in_its_index():
    site = tomllib.loads((ROOT / "zensical.toml").read_text("utf-8"))
    pages = {page.name for page in ROOT.glob("docs/*.md")}
    assert set(re.findall(r"[\w-]+\.md", str(site["project"]["nav"]))) == pages
    index = (ROOT / "docs" / "index.md").read_text("utf-8")
    assert set(re.findall(r"\(([\w-]+\.md)\)", index)) == pages - {"index.md"}


def test_links_between_pages_lead_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
