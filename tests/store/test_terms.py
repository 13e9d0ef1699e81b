import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from carnet.text.terms import name_terms, query_terms, symbol_terms, terms


def finds(query, text):
    wanted = set(query_terms(query))
    return bool(wanted) and wanted <= set(terms(text))


def test_terms_are_stemmed_and_keep_repeats():
    assert terms("Deploying the deploys") == ["deploy", "the", "deploy"]


def test_a_question_loses_stop_words_and_repeats():
    assert query_terms("How do we deploy what's deployed?") == ["deploy"]


def test_a_question_of_stop_words_keeps_them():
    assert query_terms("The Who") == ["the", "who"]


def test_an_identifier_gives_its_whole_and_its_parts():
    assert terms("max_pool_depth") == ["maxpooldepth", "max", "pool", "depth"]
    assert terms("HTTPClient") == ["httpclient", "http", "client"]


@pytest.mark.parametrize(
    ("query", "text"),
    [
        ("maxPoolDepth", "Raise MAX_POOL_DEPTH"),
        ("pool depth", "Raise maxPoolDepth"),
        ("job_queue.py", "See src/workers/job_queue.py."),
        ("workers", r"See src\workers\job_queue.py"),
        ("__init__", "Keep pkg/__init__.py empty"),
        ("vector", "Prefer std::vector"),
        ("github", "Hosted on GitHub"),
        ("C++", "Built as C++20"),
        ("c#", "Written in C#."),
        ("python", "Needs python3.11"),
        ("3.11", "Needs python3.11"),
        ("8443", "Listens on localhost:8443"),
        ("Ada", "Ada's laptop"),
        ("cafe", "Le café"),
        ("café", "The cafe"),
        ("cafe\u0301", "Le CAFÉ"),
        ("lodz", "Łódź"),
        ("strasse", "Straße"),
        ("istanbul", "İstanbul"),
        ("api", "\uff21\uff30\uff29"),
        ("数据", "我们的数据库很大"),
        ("库", "我们的数据库很大"),
        ("Redis", "缓存用Redis实现"),
        ("サーバー", "本番ｻｰﾊﾞｰを再起動する"),
        ("배포", "금요일에는 배포하지 않는다"),
        ("серверы", "Настройка сервера"),
        ("हिन्दी", "यह हिन्दी में है।"),
        ("ข้อมูล", "ฐานข้อมูลหลัก"),
        ("كتب", "كَتَبَ"),
    ],
)
def test_is_found(query, text):
    assert finds(query, text)


@pytest.mark.parametrize(
    ("query", "text"),
    [
        ("C++", "Written in C and C#"),
        ("C#", "Written in C and C++"),
        ("C", "Written in C++ and C#"),
        ("1.5", "Wait 15 seconds"),
        ("pool_depth", "The depth of the pool"),
        ("数据", "据说数量很大"),
        ("काम", "कम"),
        ("バス", "パス"),
    ],
)
def test_is_not_found(query, text):
    assert not finds(query, text)


@pytest.mark.parametrize("text", ["", " \n", '"*" -- (?)', "___", "\u0301", "\ud800"])
def test_text_without_words_has_no_terms(text):
    assert terms(text) == query_terms(text) == []


def test_only_words_written_like_code_are_identifiers():
    assert symbol_terms("Is max_depth read-only in BUG-204, e.g. today?") == [
        "maxdepth",
        "bug204",
    ]


def test_a_very_long_word_is_cut():
    assert terms("x" * 200_000) == ["x" * 80]


def test_sqlite_keeps_every_term_in_one_piece():
    text = " ".join(f"a{chr(code)}b {chr(code)}" for code in range(0x3400))
    expected = set(terms(text))
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute("CREATE VIRTUAL TABLE texts USING fts5(body, tokenize=ascii)")
        database.execute("CREATE VIRTUAL TABLE words USING fts5vocab(texts, row)")
        database.execute("INSERT INTO texts VALUES (?)", [" ".join(expected)])
        assert {term for (term,) in database.execute("SELECT term FROM words")} == expected


def test_keywords_need_no_numpy():
    program = (
        "import sys, carnet.store.index.embedder\n"
        "from carnet.store.index.scoring import Candidate, Question, score\n"
        "score(Question('x', {'x': 1}, 1, None), [Candidate('x', 'x', None)])\n"
        "assert 'numpy' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def test_names_are_capitalised_in_mid_sentence():
    assert name_terms("Can I run Vault on iOS? Tell me.") == ["vault", "io"]
