"""The manual's pages and examples."""

import functools
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = sorted(str(path.relative_to(ROOT)) for path in (*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")))


@functools.cache
def tokens(page):
    return MarkdownIt().enable("table").parse((ROOT / page).read_text())


def examples(page):
    """A block with no language, or with ``text``, is output or a diagram."""
    return [token.content for token in tokens(page) if token.type == "fence" and token.info not in ("", "text")]


def example(page, words):
    """The page's one example that holds these words. Give both as literals: tests/docs looks for these calls."""
    found = [text for text in examples(page) if words in text]
    assert len(found) == 1, f"{len(found)} examples of {page} hold {words!r}"
    return found[0]
