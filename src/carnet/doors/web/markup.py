"""The only two places where a user's text becomes HTML other than by being escaped."""

import re
from difflib import SequenceMatcher

from markdown_it import MarkdownIt
from markupsafe import Markup

from carnet.domain.text import printable

_MOST_COMPARED_WORDS = 1500


class _Markdown(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return re.match(r"https?://|mailto:", url, re.IGNORECASE) is not None


# Without images, which would tell another host that a memory is being read.
_MARKDOWN = _Markdown("commonmark", {"html": False}).enable("table").disable("image")


def markdown(text: str) -> Markup:
    html = _MARKDOWN.render(printable(text))
    # The policy of these pages allows no style attribute.
    return Markup(re.sub(r'<(t[hd]) style="text-align:(\w+)"', r'<\1 class="\2"', html))


def difference(old: str, new: str) -> Markup:
    before, after = (
        re.findall(r"\S+\s*", f"{text} ")[:_MOST_COMPARED_WORDS] for text in (old, new)
    )
    html = Markup()
    for change, a, b, c, d in SequenceMatcher(None, before, after).get_opcodes():
        removed, added = "".join(before[a:b]), "".join(after[c:d])
        if change == "equal":
            html += added
            continue
        html += Markup("<del>{}</del> ").format(removed.rstrip()) if removed else ""
        html += Markup("<ins>{}</ins> ").format(added.rstrip()) if added else ""
    return html
