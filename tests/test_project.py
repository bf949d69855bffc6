"""The manual runs and is complete, and the package keeps its shape."""

import ast
import re
import subprocess
import sys
import warnings
from pathlib import Path

import pytest

import synpmx_frames as spx
from synpmx_frames.accessor import Accessor

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
LAYERS = "table schema wrangle io simulate generate privacy evaluate remediation report accessor"


def text_of(page):
    return page.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "page", [p for p in PAGES if EXAMPLE.search(text_of(p))], ids=lambda p: p.name
)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", spx.PmxWarning)
            for example in EXAMPLE.findall(text_of(page)):
                exec(compile(example, page.name, "exec"), namespace)
    finally:
        spx.disable_dp_engines()


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text_of(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", text_of(target), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]


def test_the_readme_lists_every_page():
    assert [p.name for p in PAGES[1:] if f"(docs/{p.name})" not in text_of(PAGES[0])] == []


def test_the_api_page_lists_every_public_name():
    public = {name for name in (*vars(Accessor), *spx.__all__) if not name.startswith("_")}
    assert public - set(re.findall(r"`(\w+)`", text_of(ROOT / "docs/api.md"))) == set()
    assert all(getattr(spx, name) for name in spx.__all__)


def test_imports_run_one_way():
    layers, upward = LAYERS.split(), []
    for file in (ROOT / "synpmx_frames").glob("*/**/*.py"):
        own = layers.index(file.relative_to(ROOT).parts[1])
        for node in ast.walk(ast.parse(text_of(file))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("synpmx_frames."):
                upward += [(file.name, node.module)] * (
                    node.module.split(".")[1] in layers[own + 1 :]
                )
    assert upward == []


def test_heavy_libraries_wait_until_they_are_needed():
    code = "import sys, synpmx_frames.accessor; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).split()
    heavy = {"scipy", "pandera", "opendp", "matplotlib", "statsmodels", "jinja2"}
    assert heavy.isdisjoint(loaded)


def test_the_first_regression_shows_no_warning_of_statsmodels():
    code = (
        "import pandas as pd, synpmx_frames as spx;"
        "parted = pd.DataFrame({'x': range(40), 'y': [0] * 20 + [1] * 20});"
        "spx.metrics.regression(parted, parted, outcome='y', predictors=['x'])"
    )
    run = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (0, "")
