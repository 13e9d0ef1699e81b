import json

import pytest

from carnet import CarnetError
from carnet.broker.openapi import ImportOptions, from_openapi
from carnet.text import frontmatter

DOCUMENT = """openapi: 3.0.3
security: [{key: []}]
components:
  securitySchemes: {key: {type: ApiKey, in: Header, name: X-Key}}
paths:
  /pets/{id}:
    parameters: [{name: land, in: Query, required: no, schema: {enum: [NO, on, 2024-01-15, 1.5]}}]
  /pets:
    get:
      parameters: [{$ref: "#/paths/~1pets~1%7Bid%7D/parameters/0"}]
"""
BOMB = "a0: &a0 x\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1},' * 9}]\n" for n in range(1, 30))


def fields(text):
    file, _ = from_openapi(
        text, ImportOptions(["GET /pets"], "KEY", base_url="https://pets.example.com")
    )
    return frontmatter.parse(file).fields


def test_values_stay_as_typed_and_keywords_have_any_case():
    read = fields(DOCUMENT)
    assert read["auth"] == {"secret": "KEY", "header": "X-Key"}
    assert read["actions"]["GET_pets"]["params"] == {
        "land": {"type": "string", "in": "query", "enum": ["NO", "on", "2024-01-15", 1.5]}
    }


def test_a_long_list_of_choices_is_not_cut_short():
    read = fields(DOCUMENT.replace("NO,", "NO," * 100))
    assert "enum" not in read["actions"]["GET_pets"]["params"]["land"]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "empty"),
        ('swagger: "2.0"', "another version"),
        ('{"openapi" 3}', "not JSON .* column 12"),
        (DOCUMENT.replace("  /pets:", "\t/pets:"), r"not YAML \(line 8 is indented with a tab\)"),
        (DOCUMENT.replace("#/paths", "#/routes"), "'routes' is missing"),
        (DOCUMENT.replace("Header", "cookie"), "credentials outside"),
        (
            DOCUMENT.replace("[{key: []}]", "[{key: [], app: []}]").replace(
                "{key: {type", "{app: {type: apiKey, in: header, name: X-App}, key: {type"
            ),
            "needs key and app at once",
        ),
        (
            DOCUMENT.replace("  /pets:", "  /pet:"),
            "No operation fits 'get /pets'. Close to it: GET /pet",
        ),
        (DOCUMENT + "a: " + "[" * 500 + "]" * 500, "100 levels"),
        (BOMB + "openapi: *a29", "1,000,000 values"),
    ],
    ids=lambda value: value[:12],
)
def test_a_refusal_names_its_cause(text, said):
    with pytest.raises(CarnetError, match=said):
        fields(text)


def test_with_no_choice_every_operation_is_listed(cli, tmp_path):
    paths = {f"/p{n}": {"get": {"operationId": f"p/get-{n}", "tags": ["pets"]}} for n in range(400)}
    (file := tmp_path / "api.json").write_text(json.dumps({"openapi": "3.1.0", "paths": paths}))
    assert "p/get-399 get /p399 tag:pets\n" in cli.run("capabilities", "add", file, code=1).stderr
    cli("capabilities", "add", file, "--operation", "p_get_7", "--base-url", "https://example.com")
