import doctest
import pkgutil
import re
from importlib import import_module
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


def test_links_between_pages_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
