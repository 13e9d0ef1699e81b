import pytest
from hypothesis import given
from hypothesis import strategies as st

from carnet.model.triggers.commands import begins_with, declared_command
from carnet.model.triggers.errors import Output, quoted_errors
from carnet.model.triggers.paths import named_paths
from carnet.text import globs
from carnet.text.prose import infer_type, passage_at
from carnet.text.shell import commands_in


@pytest.mark.parametrize(
    ("pattern", "yes", "no"),
    [
        ("*.py", "a/b/c.py", "a/c.pyc"),
        ("src/*.ts", "src/a.ts", "src/deep/a.ts"),
        ("src/**/*.{ts,tsx}", "src/a.tsx", "lib/src/a.ts"),
        ("./src/api", "src/api/v1/users.go", "src/apiary/users.go"),
        ("migrations/", "db/migrations/1.sql", "db/migrations.sql"),
        ("**/__tests__/e2e/**", "web/__tests__/e2e/a/b.ts", "web/__tests__/a.ts"),
        ("app/[id]/page.tsx", "app/[id]/page.tsx", "app/new/page.tsx"),
        ("Src\\Billing\\*.CS", "src/billing/Bill.cs", "src/Bill.cs"),
        ("src/*", "src/deep/a.ts", "lib/a.ts"),
        ("build/", "build/a.ts", "src/build"),
        ("/Makefile", "Makefile", "docs/Makefile"),
    ],
)
def test_globs(pattern, yes, no):
    assert (globs.matches(pattern, yes), globs.matches(pattern, no)) == (True, False)


names = st.sampled_from(["a", "b", "a.ts", "b.c.ts", ".env"])
parts = names | st.sampled_from(["*", "**", "*.ts", "a*", "?.ts", "[ab]", "*.c.ts"])


@given(st.lists(parts, min_size=1, max_size=3), st.lists(names, min_size=1, max_size=4))
def test_whatever_a_glob_matches_is_found_by_its_anchor(pattern, path):
    pattern, path = "/".join(pattern), "/".join(path)
    assert not globs.matches(pattern, path) or globs.anchor(pattern) in globs.anchors(path)


def test_the_paths_in_a_text():
    text = (
        "Edit **src/a.ts**, `./lib/{b,c}.py:12` and (app/(shop)/[id]/page.tsx). See @/utils/log, "
        "[the guide](docs/guide.md), the Dockerfile or .env, e.g. at https://example.com/x.html."
    )
    assert [named.path for named in named_paths(text)] == [
        *("src/a.ts", "lib/b.py", "lib/c.py", "app/(shop)/[id]/page.tsx", "utils/log"),
        *("docs/guide.md", "Dockerfile", ".env"),
    ]


@pytest.mark.parametrize(
    ("line", "is_it"),
    [
        ("terraform apply", True),
        ("cd infra && TF_LOG=1 sudo -E /usr/bin/terraform -chdir=prod apply -auto-approve", True),
        ("make plan; if true; then timeout 60 terraform apply | tee out; fi", True),
        ("bash -lc 'cd infra\nterraform \\\n apply'", True),
        ("echo $(terraform apply)", True),
        ('echo "$(terraform apply)"', True),
        ("echo `terraform apply`", True),
        ("2>/dev/null terraform apply", True),
        ("cd x && terraform 2>/dev/null apply", True),
        ("OUT=$(terraform apply)", True),
        ("diff <(terraform apply) old", True),
        ("echo '#' && terraform apply", True),
        ("echo $# ${#x} a#b; terraform apply", True),
        ("echo $((1 << 2))\nterraform apply", True),
        ("cat <<EOF\n$(terraform apply)\nEOF", True),
        ("cat <<EOF > a && terraform apply\ntext\nEOF", True),
        ("bash <<'EOF'\nterraform apply\nEOF", True),
        ("echo 'terraform apply' | sh", True),
        ("eval 'terraform apply'", True),
        ("bash -euo pipefail -c 'terraform apply'", True),
        ("for d in a b; do (cd $d; terraform apply); done", True),
        ("case $1 in go) terraform apply;; esac", True),
        ("\\terraform 'apply'", True),
        ('"terra"form apply\r\nls', True),
        ("env -u TF_LOG A=1 timeout -s KILL 1.5m terraform apply", True),
        ("ls | xargs -I {} terraform apply {}", True),
        ("find . -name main.tf -execdir terraform apply \\;", True),
        ("aws-vault exec prod -- terraform apply", True),
        pytest.param(
            "".join(f"ls {n}\n" for n in range(5000)) + "terraform apply", True, id="long"
        ),
        ("echo é{\U0010ffff \udcff; terraform apply", True),
        ("env spring.profile=a my-name=b terraform apply", True),
        ("env $(cat .env | xargs) terraform apply", True),
        ('env "${variables[@]}" $NAME=1 terraform apply', True),
        ("env -S 'A=1 terraform apply'", True),
        ("env -iu HOME A=/a/b terraform apply", True),
        ("sudo A=1 -Eu root terraform apply", True),
        ("sudo -upostgres terraform apply", True),
        ("$SUDO terraform apply", True),
        ("timeout $LIMIT terraform apply", True),
        ("npx cross-env A=1 terraform apply", True),
        ("flock -w 5 /tmp/state.lock terraform apply", True),
        ("flock state.lock -c 'terraform apply'", True),
        ("su - deploy -c 'terraform apply'", True),
        ("runuser -u deploy -- terraform apply", True),
        ("coproc terraform apply", True),
        ("dotenv -e .env -- terraform apply", True),
        ("watch -n 5 'terraform apply'", True),
        ("time { terraform apply; }", True),
        ("env A=terraform apply", False),
        ("ls # && terraform apply", False),
        ("echo '$(terraform apply)'", False),
        ('echo "a; terraform apply"', False),
        ("echo ';' terraform apply", False),
        ("cat <<'EOF'\n$(terraform apply)\nEOF", False),
        ("words=(terraform apply)", False),
        ("command -v terraform apply", False),
        ("terraform plan > apply", False),
        ("terraform plan", False),
        ("terraform applyx", False),
        ("echo terraform apply", False),
        ("git commit -m 'terraform apply; terraform apply'", False),
        ("cat <<'EOF' > notes\nterraform apply\nEOF", False),
        ("# terraform apply\nls 'unclosed", False),
    ],
)
def test_a_declared_command_is_found_anywhere_in_a_line(line, is_it):
    wanted = declared_command("terraform apply")
    assert any(begins_with(run, wanted) for run in commands_in(line)) == is_it


@pytest.mark.parametrize(
    ("text", "yes", "no"),
    [
        (
            "`No module named 'lxml'`: use the venv",
            "E  No module named 'lxml'",
            "No module named 'x'",
        ),
        ("On error QX4410, clear the cache", "\x1b[31mQX4410\x1b[0m: stale", "QX4411: stale"),
        ('It fails with "exit code 137"', "ended with exit code 137.", "ended with exit code 1."),
        ("Seeds fail with relation is missing in CI", "ERROR: relation is missing", "relation ok"),
        (
            "```\nError: lock held by pid 12 at /tmp/a\n```",
            "Error: lock held by pid 9 at /b",
            "Error",
        ),
        ("P2002 on seeding: reset the database", "code: 'P2002'", "code: 'P2003'"),
        ("Fix for `invalid_grant`: reconnect", "GaxiosError: invalid_grant", "invalid_scope"),
        (
            "Permission denied (publickey) on push: ssh-add",
            "Permission denied (publickey).",
            "Permission denied",
        ),
        (
            "JavaScript heap out of memory during builds",
            "JavaScript heap out of memory",
            "out of memory",
        ),
        ("The build fails with exit code 137 when starved", "exit code: 137", "exit code: 1"),
        ('"exec format error" is the ARM image', "exec /a/b: exec format error", "format error"),
        (
            "\"Cannot find module './env'\": copy it",
            "Cannot find module './env'",
            "Cannot find module 'x'",
        ),
        (
            "On ECONNREFUSED 127.0.0.1:5432, start it",
            "ECONNREFUSED ::1:5432",
            "ECONNREFUSED ::1:6379",
        ),
        ("Raise a ValueError if it fails", None, "ValueError: nope"),
        ('Name the button "Save changes"', None, "expected Save changes"),
    ],
)
def test_a_quoted_error(text, yes, no):
    def is_found(output):
        return any(map(Output(f"compiling\n{output}\n1 failed").has, quoted_errors(text)))

    assert (is_found(yes), is_found(no)) == (bool(yes), False)


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("Never squash commits on merge", "convention"),
        ("Commit 9f3c2ab introduced the slow query", "fact"),
        ("I am a backend engineer", "preference"),
        ("Release steps: tag and push", "procedure"),
        ("Check runs are stored in S3", "fact"),
        ("Start time is 9am", "fact"),
    ],
)
def test_a_type_is_guessed_from_the_wording(text, kind):
    assert infer_type(text) == kind


def test_a_passage_is_whole_sentences():
    text = (
        "First point.\n\n- The cache is in a.py, e.g. for tests. It is warm.\n- Next point. More."
    )
    at = text.index("a.py")
    assert passage_at(text, at, 45) == "The cache is in a.py, e.g. for tests."
    assert passage_at(text, at, 20) == ""


def test_an_assignment_after_env_is_neither_a_program_nor_a_part_of_a_declared_command():
    assert commands_in("env A=1 terraform apply") == [("terraform", "apply")]
    assert declared_command("env A=1 terraform apply") == ("terraform", "apply")
    assert commands_in("env A=1 B=2") == []
    assert commands_in("env | sort") == [("env",), ("sort",)]
