"""The manual's links lead somewhere, and it has the flags that the commands have."""

import re
from pathlib import Path

import pytest

from opgrid.cli import run_options

CHECKOUT = Path(__file__).parents[2]
PAGES = sorted([*CHECKOUT.glob("*.md"), *CHECKOUT.glob("docs/*.md")])


def prose(page):
    return re.sub(r"(?s)```.*?```", "", page.read_text())


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w\- ]", "", each.lower()).replace(" ", "-") for each in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_link_leads_somewhere(page):
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^) ]+)\)", re.sub("`[^`]*`", "", prose(page))):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []


def test_the_readme_leads_to_each_page():
    readme = (CHECKOUT / "README.md").read_text()
    assert [x.name for x in CHECKOUT.glob("docs/*.md") if f"(docs/{x.name}" not in readme] == []


def test_each_flag_of_run_tests_is_in_the_manual():
    text = "".join(page.read_text() for page in PAGES)
    long = [flag for flag in run_options.flags() if flag.startswith("--")]
    # The manual has these by their short names, and Slurm's as settings.
    other_names = {"--help", "--include", "--exclude", "--jobs", "--numprocesses", "--quiet"}
    missing = [x for x in long if x not in text and not x.startswith("--slurm-")]
    assert set(missing) - other_names == set()
