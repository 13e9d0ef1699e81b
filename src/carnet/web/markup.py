"""Rendering users' text as Markdown or as a diff. Everywhere else it is only HTML-escaped."""

import re
from collections.abc import Sequence
from difflib import SequenceMatcher
from itertools import takewhile
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.renderer import RendererHTML
from markdown_it.token import Token
from markupsafe import Markup, escape

from carnet.model.memory import BOLD
from carnet.text.plain import printable

_MOST_COMPARED_WORDS = 1500
_CONTEXT_WORDS = 30


class _Markdown(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return re.match(r"https?://|mailto:", url, re.IGNORECASE) is not None


# Memories are mostly plain text, so rules that would swallow a character of a path or a command are
# off. So are images, which would tell another host that a memory is being read.
_LOSSY = ["emphasis", "escape", "entity", "newline", "reference", "lheading", "blockquote", "image"]
_MARKDOWN = _Markdown("commonmark", {"html": False}).enable("table").disable(_LOSSY)


def _text(_: object, tokens: Sequence[Token], at: int, *__: object) -> str:
    text = tokens[at].content
    html = BOLD.sub(r"<strong>\1</strong>", str(escape(text)))
    return f'<span class="said">{html}</span>' if re.search(r"\s\s|\n", text) else html


def _with_its_mark(renderer: RendererHTML, tokens: Sequence[Token], at: int, *more: Any) -> str:
    """Render a Markdown heading or list item with its `#`, `+`, `-` or number still visible.

    In a memory, that marker may really be part of a comment, a diff or a version number.
    """
    token = tokens[at]
    if token.type == "heading_open":
        return f'<p class="heading"><span class="faint">{token.markup}</span> '
    if token.type == "heading_close":
        return "</p>\n"
    if token.info:
        token.attrSet("value", int(token.info))
    else:
        token.attrSet("class", {"+": "plus", "-": "minus"}.get(token.markup, "star"))
    return renderer.renderToken(tokens, at, *more)


def _fence(_: object, tokens: Sequence[Token], at: int, *__: object) -> str:
    """Render a code block with its info string, which is sometimes a command and not a language."""
    info, code = escape(tokens[at].info.strip()), escape(tokens[at].content)
    label = f'<span class="faint">{info}</span>\n' if info else ""
    return f"<pre>{label}<code>{code}</code></pre>\n"


_MARKDOWN.add_render_rule("text", _text)
_MARKDOWN.add_render_rule("fence", _fence)
for _rule in ("heading_open", "heading_close", "list_item_open"):
    _MARKDOWN.add_render_rule(_rule, _with_its_mark)


def markdown(text: str) -> Markup:
    text = printable(text)
    tokens = _MARKDOWN.parse(text)
    if not _keeps_all(text, tokens):
        return Markup('<p class="said">{}</p>').format(text)
    html = _MARKDOWN.renderer.render(tokens, _MARKDOWN.options, {})
    # The content security policy allows no style attribute.
    return Markup(re.sub(r'<(t[hd]) style="text-align:(\w+)"', r'<\1 class="\2"', html))


def inline(text: str) -> Markup:
    """Render only bold and code, for a line that may be inside a link or cut short."""
    parts = re.split(r"`([^`\n]+)`", str(escape(printable(text))))
    # Bold may have code in it, and code may have asterisks. `printable` has left no NUL.
    bold = BOLD.sub(r"<strong>\1</strong>", "\0".join(parts[::2])).split("\0")
    spans = [*(f"<code>{code}</code>" for code in parts[1::2]), ""]
    return Markup("".join(map(str.__add__, bold, spans)))


def _keeps_all(text: str, tokens: Sequence[Token]) -> bool:
    """Whether the parsed Markdown still has every word and line break of `text`.

    It may not, since tables drop extra cells and code spans join their lines.
    """
    kept = " ".join(f"{token.info} {token.content}" for token in tokens)
    return re.findall(r"\w+", kept) == re.findall(r"\w+", text) and all(
        token.content.count("\n") == sum(part.content.count("\n") for part in token.children)
        for token in tokens
        if token.children
    )


def difference(old: str, new: str) -> Markup:
    before, after = (re.findall(r"\S+\s*", f"{text} ") for text in (old, new))
    # Comparing takes quadratic time, and most edits of a long text touch one place.
    head = _alike(before, after)
    tail = _alike(before[head:][::-1], after[head:][::-1])
    removed, added = before[head : len(before) - tail], after[head : len(after) - tail]
    changes = [("replace", 0, len(removed), 0, len(added))]
    if max(len(removed), len(added)) <= _MOST_COMPARED_WORDS:
        changes = list(SequenceMatcher(None, removed, added).get_opcodes())
    html = _unchanged(before[:head])
    for change, a, b, c, d in changes:
        if change == "equal":
            html += _unchanged(added[c:d])
            continue
        for tag, words in (("del", removed[a:b]), ("ins", added[c:d])):
            text = printable("".join(words))
            marked = Markup("<{0}>{1}</{0}>{2}")
            html += marked.format(tag, text.rstrip(), text[len(text.rstrip()) :]) if text else ""
    return html + _unchanged(after[len(after) - tail :])


def _alike(one: list[str], other: list[str]) -> int:
    """The number of leading words that two lists have in common."""
    return sum(takewhile(bool, map(str.__eq__, one, other)))


def _unchanged(words: list[str]) -> Markup:
    if len(words) > 3 * _CONTEXT_WORDS:
        skipped = f"[{len(words) - 2 * _CONTEXT_WORDS:,} words unchanged] "
        words = [*words[:_CONTEXT_WORDS], skipped, *words[-_CONTEXT_WORDS:]]
    return escape(printable("".join(words)))
