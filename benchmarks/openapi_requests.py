"""Whether the requests that come out of published OpenAPI files are what those files ask for.

Each operation is imported, given a value for every parameter, and its request is read back by
openapi-core, which shares no code with Carnet. It must be valid, and hold the values that went in.
It cannot read the style deepObject as Stripe uses it, so npm's `qs` reads those parameters back.

    python benchmarks/openapi_requests.py FILE.json...

The published figures are of `api.github.com.json` in npm's `@octokit/openapi` 24.0.0, `spec3.json`
of stripe/openapi at `e0123a38`, and `twilio_api_v2010.json` of twilio/twilio-oai at `d50069b4`.
"""

import json
import re
import subprocess
import sys
import warnings
from collections import Counter
from pathlib import Path
from urllib.parse import parse_qsl, unquote

from hypothesis import find, settings
from hypothesis import strategies as st
from openapi_core import Config, OpenAPI
from openapi_core.testing import MockRequest
from werkzeug.datastructures import MultiDict

from carnet import CarnetError
from carnet.broker.http import build_request, encode_query
from carnet.broker.openapi import ImportOptions, from_openapi
from carnet.model.capability import read_capability

FORMATS = {
    "date": "2026-03-01",
    "date-time": "2026-03-01T10:00:00Z",
    "uri": "https://example.com/a?b=c&d",
    "email": "a@example.com",
    "uuid": "123e4567-e89b-12d3-a456-426614174000",
}
MATCHING = {}
QS = Path(__file__).resolve().parents[1] / "tests/servers/node_modules/qs"
PARSE = "console.log(JSON.stringify(require(process.argv[1]).parse(process.argv[2], {depth: 20})))"


def resolved(root, schema):
    while "$ref" in schema:
        names, schema = schema["$ref"].split("/")[1:], root
        for name in names:
            schema = schema[name]
    return schema


def example(root, schema, text, depth=0):
    """A value that fits, made from the document's own schema and not from Carnet's reading."""
    schema = resolved(root, schema)
    if ways := schema.get("oneOf") or schema.get("anyOf"):
        rest = {key: own for key, own in schema.items() if key not in ("oneOf", "anyOf")}
        first = resolved(root, ways[0])
        merged = {"properties": rest.get("properties", {}) | first.get("properties", {})}
        merged["required"] = rest.get("required", []) + first.get("required", [])
        return example(
            root,
            rest | first | merged | {"lean": "oneOf" in schema and merged["required"]},
            text,
            depth,
        )
    if "allOf" in schema:
        parts = [example(root, part, text, depth) for part in schema["allOf"]]
        return (
            {k: v for p in parts for k, v in p.items()} if isinstance(parts[0], dict) else parts[0]
        )
    kind = schema.get("type") or ("object" if schema.get("properties") else "string")
    if "enum" in schema:
        return next(choice for choice in schema["enum"] if choice is not None)
    if kind == "array":
        item = example(root, schema.get("items", {}), text, depth + 1)
        return [item] * (1 if schema.get("uniqueItems") else min(2, schema.get("maxItems", 2)))
    if kind == "object":
        is_lean = depth > 1 or schema.get("lean") or "maxProperties" in schema
        return {
            name: example(root, part, text, depth + 1)
            for name, part in schema.get("properties", {}).items()
            if name in schema.get("required", ())
            or not (is_lean or resolved(root, part).get("readOnly"))
        }
    if kind != "string":
        return True if kind == "boolean" else int(max(schema.get("minimum", 1), 1))
    if pattern := schema.get("pattern"):
        if pattern not in MATCHING:
            texts = st.from_regex(
                pattern, fullmatch=True, alphabet=st.characters(min_codepoint=32, max_codepoint=122)
            )
            MATCHING[pattern] = find(
                texts, bool, settings=settings(database=None, derandomize=True)
            )
        return MATCHING[pattern]
    return (
        FORMATS.get(schema.get("format"))
        or text.ljust(schema.get("minLength", 0), "x")[: schema.get("maxLength")]
    )


def values_for(root, action):
    item = root["paths"][action.path]
    operation = item[action.method.lower()]
    made = {}
    for own in (
        resolved(root, p) for p in item.get("parameters", []) + operation.get("parameters", [])
    ):
        text = "a&b é=" if own["in"] == "query" else "a1"
        made[own["in"], own["name"]] = example(root, own["schema"], text, 1)
    if (
        content := resolved(root, operation.get("requestBody", {}))
        .get("content", {})
        .get(action.media)
    ):
        body = made["content", "body"] = example(root, content.get("schema", {}), "a&b é=")
        for place in ("body", "form") if isinstance(body, dict) else ():
            made |= {(place, name): value for name, value in body.items()}
    given = ((name, (p.place, p.sent_as)) for name, p in action.parameters.items())
    return {name: made[key] for name, key in given if key in made}


def read_back(api, capability, action, request):
    """The errors, and the values that the validator finds, by place and name."""
    host, path = re.fullmatch(r"(\w+://[^/]+)(.*)", request.url).groups()
    holes = re.findall(r"{(.*?)}", action.path)
    in_path = re.search(
        re.sub(r"\\{.*?\\}", "([^/]+)", re.escape(action.path)) + "$", path
    ).groups()
    mock = MockRequest(
        host,
        action.method,
        path,
        path_pattern=capability.base_url.removeprefix(host) + action.path,
        view_args=dict(zip(holes, map(unquote, in_path), strict=True)),
        args=MultiDict(parse_qsl(encode_query(request.query), keep_blank_values=True)),
        headers=request.headers,
        data=request.body,
        content_type=request.headers.get("Content-Type", ""),
    )
    result = api.unmarshal_request(mock)
    found = {("content", "body"): result.body}
    for place in ("path", "query", "header"):
        found |= {(place, name): value for name, value in getattr(result.parameters, place).items()}
    for place in ("body", "form") if isinstance(result.body, dict) else ():
        found |= {(place, name): value for name, value in result.body.items()}
    return list(result.errors), found


def deep_in(operation):
    styles = {own.get("name"): own for own in operation.get("parameters", [])}
    for content in operation.get("requestBody", {}).get("content", {}).values():
        styles |= content.get("encoding", {})
    return {name for name, how in styles.items() if how.get("style") == "deepObject"}


def drop_deep(operation):
    if not (deep := deep_in(operation)):
        return
    listed = operation.get("parameters", [])
    operation["parameters"] = [own for own in listed if own.get("name") not in deep]
    for content in operation.get("requestBody", {}).get("content", {}).values():
        schema, operation["requestBody"]["required"] = content["schema"], False
        schema["required"] = [name for name in schema.get("required", []) if name not in deep]
        for name in deep & content.get("encoding", {}).keys():
            del content["encoding"][name], schema["properties"][name]


def as_texts(value):
    if value and isinstance(value, dict):
        return {key: as_texts(part) for key, part in value.items()}
    if value and isinstance(value, list):
        return list(map(as_texts, value))
    return value if isinstance(value, str) else json.dumps(value) if value else ""


def deep_verdict(capability, action, values, deep):
    request = build_request(capability, action, action.checked(values))
    sent = f"{encode_query(request.query)}&{(request.body or b'').decode()}"
    found = json.loads(subprocess.check_output(["node", "-e", PARSE, QS, sent]))
    for name in deep:
        if (back := found.get(action.parameters[name].sent_as)) != as_texts(values[name]):
            return f"differs: {name} went in as {values[name]!r} and came back as {back!r}"
    return "right, with deepObject read by qs"


def validator(root):
    # The credential is added after the request is built.
    root.pop("security", None)
    for operation in (own for item in root["paths"].values() for own in item.values()):
        if isinstance(operation, dict):
            operation.pop("security", None)
            drop_deep(operation)
    # GitHub marks a path parameter as read-only, and the validator then refuses any value.
    for parameter in root.get("components", {}).get("parameters", {}).values():
        resolved(root, parameter["schema"]).pop("readOnly", None)
    formats = set(re.findall(r'"format": "([^"]+)"', json.dumps(root))) - {"binary"}
    as_text = dict.fromkeys(formats, lambda text: text)
    return OpenAPI.from_dict(
        root, Config(spec_validator_cls=None, extra_format_unmarshallers=as_text)
    )


def holds(found, given):
    """The validator fills in defaults."""
    if isinstance(given, dict) and isinstance(found, dict):
        return all(holds(found.get(key), part) for key, part in given.items())
    if isinstance(given, list) and isinstance(found, list):
        return len(given) == len(found) and all(map(holds, found, given))
    return found == given or found == str(given).encode()


def verdict(api, capability, action, values):
    try:
        request = build_request(capability, action, values)
    except CarnetError as error:
        return f"refused by Carnet: {error.message}"
    errors, found = read_back(api, capability, action, request)
    if errors:
        return f"invalid: {errors[0]} {errors[0].__cause__}"
    for name, value in values.items():
        own = action.parameters[name]
        if not holds(back := found.get((own.place, own.sent_as)), value):
            return f"differs: {name} went in as {value!r} and came back as {back!r}"
    return "right"


def measure(file):
    text = Path(file).read_text(encoding="utf-8")
    made, notes = from_openapi(text, ImportOptions(["*"], "TOKEN", user="me"))
    capability, root = read_capability("personal", "_capabilities/api.md", made), json.loads(text)
    api, counts = validator(json.loads(text)), Counter()
    for action in capability.actions.values():
        values = action.checked(values_for(root, action))
        deep = deep_in(root["paths"][action.path][action.method.lower()])
        flat = {n: value for n, value in values.items() if action.parameters[n].sent_as not in deep}
        said = verdict(api, capability, action, flat)
        if said == "right" and flat != values:
            said = deep_verdict(capability, action, values, values.keys() - flat)
        counts[said.partition(":")[0]] += 1
        if ":" in said:
            print(f"  {action.name} {said[:300]}")
    print(
        f"{Path(file).name}: {len(capability.actions)} imported, {dict(counts)}", *notes, sep="\n  "
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for file in sys.argv[1:]:
        measure(file)
