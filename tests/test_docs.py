"""The docs run as written, and describe the package as it is."""

import re
import tomllib
from pathlib import Path

import pytest

import bwcro_jax as bw
from bwcro_jax.spec.keys import make_spec
from docs import build_api

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
DATA_SETS = ("spambase", "davidson", "alpaca_eval", "hanna")


def blocks(page, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", (ROOT / page).read_text("utf-8"), re.DOTALL | re.MULTILINE
    )


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if page.name != "api.md" and blocks(page, "python")],
    ids=lambda page: page.name,
)
def test_python_examples_run(page, tmp_path, monkeypatch, request):
    """A page's blocks run as one program, in a folder that holds the data sets that they name."""
    program = "\n".join(blocks(page, "python"))
    for name in DATA_SETS:
        if f'"{name}/' in program:
            (tmp_path / name).symlink_to(request.getfixturevalue("shared") / "data" / name)
    monkeypatch.chdir(tmp_path)
    names = {"__name__": __name__}
    exec(program, names)
    if "results" in names:
        assert names["results"].labels.notnull().all()


def test_the_example_spec_is_valid():
    first, *tables = map(tomllib.loads, blocks("docs/reference/spec.md", "toml"))
    axes = [list(make_spec(first | table, ROOT).axes) for table in ({}, *tables)]
    assert axes == [
        ["horizon", "gap"],
        ["env", "horizon", "gap"],
        ["horizon", "gap", "delay", "crowd_flip"],
        ["horizon", "gap", "prior"],
    ]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#\s]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_source_files_that_the_docs_name_exist():
    files = [path.as_posix() for path in ROOT.glob("[bdt]*/**/*.py")]
    named = {
        name for page in PAGES for name in re.findall(r"`([\w/]+\.py)`", page.read_text("utf-8"))
    }
    assert named
    assert [name for name in named if not any(f.endswith(f"/{name}") for f in files)] == []


def test_every_kind_is_documented():
    text = "".join(page.read_text("utf-8") for page in PAGES)
    assert [kind for kind in bw.policies.KINDS | bw.envs.KINDS if f"`{kind}`" not in text] == []


def test_the_fitted_constants_have_the_documented_defaults():
    page = (ROOT / "docs/reference/policies.md").read_text("utf-8")
    table = page.partition("## Fitted constants")[2].partition("\n## ")[0]
    rows = re.findall(r"^\| `(\w+)` \| ([^|]+) \| ([−\d.]+) \|", table, re.MULTILINE)
    assert len(rows) == 16
    for name, kinds, default in rows:
        for kind in re.findall(r"`(\w+)`", kinds):
            assert getattr(bw.policies.KINDS[kind](), name) == float(default.replace("−", "-"))


def test_the_readme_shows_the_result_of_its_example(capsys):
    exec(blocks("README.md", "python")[0], {})
    printed, shown = capsys.readouterr().out, blocks("README.md", "text")[0]
    assert re.findall(r"[a-z_]+", printed) == re.findall(r"[a-z_]+", shown)
    # Another processor may settle a few near-ties differently.
    found, wanted = (list(map(float, re.findall(r"[\d.]+", text))) for text in (printed, shown))
    assert found == pytest.approx(wanted, rel=0.03)


def test_every_export_has_an_example_and_the_reference_is_current():
    assert [
        name for _, name, value in build_api.exports() if ">>>" not in (value.__doc__ or "")
    ] == []
    assert (ROOT / "docs" / "reference" / "api.md").read_text("utf-8") == build_api.render(), (
        "run `make api`"
    )
