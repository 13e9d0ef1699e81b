import pytest

from carnet.text.private import without_private


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("Ask Ana <private>she is leaving</private> first.", "Ask Ana first."),
        ("a<PRIVATE>x</Private>b", "ab"),
        ('a <private reason="health">x</private >b', "a b"),
        ("a\n<private>\nx\n\ny\n</private>\nb", "a\nb"),
        ("a\r\n<private>\r\nx\r\n</private>\r\nb", "a\r\nb"),
        ("a <private>x <private>y</private> z</private> b", "a b"),
        ("a <private>x</private> b <private>y</private> c", "a b c"),
        ("a\n<private>x\ny", "a\n"),
        ("<private>x</private>", ""),
        ("`a`<private>`x`</private>", "`a`"),
        ("Run `ssh <private>me@host</private>`", "Run `ssh `"),
        ("```\na\n<private>x</private>\n```", "```\na\n```"),
        ("<private>x `</private>` y</private> b", "b"),
    ],
)
def test_private_parts_are_taken_out(text, kept):
    assert without_private(text) == kept


@pytest.mark.parametrize(
    "text",
    [
        "Wrap it in `<private>` and `</private>`, and it is not stored.",
        "Text in `<private>…</private>` or ``<private>...</private>`` is dropped.",
        "ssh -i <private-key> or <privateKey>, <private/>, <private />",
        "It keeps a QScopedPointer<Private> d, as Qt does.",
        "A stray </private>  closes nothing. ",
    ],
)
def test_a_mention_of_the_tag_is_kept(text):
    assert without_private(text) == text
