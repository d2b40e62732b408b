"""The manual's links lead somewhere, what it names exists, and a test runs each of its examples."""

import ast
import posixpath
import re
import textwrap
from urllib.parse import unquote, urlsplit

import pytest

from ckpt_provider._runtime.ssh_connection import _Extras
from scripts import reference
from tests.support.manual import PAGES, ROOT, example, examples, tokens

# tests/install tries what these do; they cannot run inside a test.
SETS_UP = re.compile(r"(make|pip|sudo apt-get|cd|docker|ckpt demo|ckpt init)\b")


def inline(page):
    return [child for token in tokens(page) for child in token.children or ()]


def anchors(page):
    found = tokens(page)
    titles = [found[index + 1].content for index, token in enumerate(found) if token.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def links(page):
    """The file and the anchor of each link or picture within the project."""
    for token in inline(page):
        if token.type in ("link_open", "image"):
            url = urlsplit(unquote(token.attrs.get("href") or token.attrs["src"]))
            path = posixpath.normpath(posixpath.join(posixpath.dirname(page), url.path)) if url.path else page
            if not url.scheme:
                yield path, url.fragment


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    broken = [
        f"{path}#{anchor}"
        for path, anchor in links(page)
        if not (ROOT / path).exists() or (anchor and anchor not in anchors(path))
    ]
    assert broken == []


def test_the_readme_leads_to_every_page():
    assert set(PAGES) - {path for path, _ in links("README.md")} == {"README.md"}


@pytest.mark.parametrize("page", PAGES)
def test_the_files_and_make_targets_that_a_page_names_exist(page):
    code = [token.content for token in inline(page) if token.type == "code_inline"]
    paths = [
        text for text in code if re.fullmatch(r"(ckpt_provider|plugins|tests|scripts|dags|examples)/[\w./]*", text)
    ]
    assert [path for path in paths if not (ROOT / path).exists()] == []
    named = re.findall(r"^make ([\w-]+)", "\n".join([*code, *examples(page)]), re.M)
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.M)
    assert set(named) - set(targets) == ({"test-dist"} if page == "docs/migrating.md" else set())  # LLM Foundry's


def test_every_example_is_used_by_a_test():
    used = {
        example(*(argument.value for argument in node.args))
        for path in ROOT.glob("tests/**/test_*.py")
        if "tests.support.manual" in (source := path.read_text())
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "example"
        if all(isinstance(argument, ast.Constant) for argument in node.args)
    }
    unused = [
        (page, text)
        for page in PAGES
        for text in set(examples(page)) - used
        if not all(SETS_UP.match(line) for line in text.replace("\\\n", "").splitlines())
    ]
    assert unused == []


def test_the_declared_argument_is_quoted_from_the_source():
    source = (ROOT / "ckpt_provider/_engine/checkpoints/retention/fields.py").read_text()
    assert textwrap.indent(example("docs/architecture.md", "keep_every"), "    ") in source


def test_the_reference_is_current():
    written = {str(path.relative_to(ROOT)): path.read_text("utf-8") for path in ROOT.glob("docs/reference/*")}
    assert written == reference.pages(), "run .venv/bin/python scripts/reference.py"


def test_every_extra_of_a_connection_is_explained():
    explained = {token.content for token in inline("docs/connecting.md")}
    assert _Extras.model_fields.keys() - explained == set()
