"""From an OpenAPI document to a server on loopback, where openapi-core reads the request."""

import json
import threading
from pathlib import Path

import pytest
from openapi_core import OpenAPI
from openapi_core.contrib.werkzeug import WerkzeugOpenAPIRequest
from werkzeug import Request, Response
from werkzeug.serving import make_server

from helpers import refused
from upstreams import approve

pytestmark = pytest.mark.usefixtures("keywords_only")

TEXT, NUMBER = {"type": "string"}, {"type": "integer"}
TEXTS = {"type": "array", "items": TEXT}
FORM, MULTIPART = "application/x-www-form-urlencoded", "multipart/form-data"


def fields(**properties):
    return {"type": "object", "properties": properties}


def body(media, schema, **more):
    return {"requestBody": {"required": True, "content": {media: {"schema": schema, **more}}}}


def parameter(place, schema, **more):
    return {"parameters": [{"name": "v", "in": place, "schema": schema, **more}]}


@pytest.fixture
def imported(memory):
    seen, document = [], {"openapi": "3.0.3", "info": {"title": "Pets", "version": "1"}}

    @Request.application
    def app(request):
        read = OpenAPI.from_dict(document).unmarshal_request(WerkzeugOpenAPIRequest(request))
        seen.append((request.query_string.decode(), read))
        return Response("fine")

    def imported(operation):
        whole = {"operationId": "send", "responses": {"200": {"description": "Fine"}}} | operation
        document.update(servers=[{"url": f"http://127.0.0.1:{server.port}"}])
        document.update(paths={"/pets": {"post": whole}})
        Path("pets.json").write_text(json.dumps(document))
        notes = memory.add_capability("pets.json", operation=["send"]).notes
        approve(memory, "pets")

        def send(**params):
            assert memory.invoke("pets", "send", params).status == 200
            query, read = seen.pop()
            assert not [error.__cause__ or error for error in read.errors]
            return query, read

        return send, notes

    server = make_server("127.0.0.1", 0, app)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield imported
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize(
    ("how", "spelled"),
    [
        ({}, "v=a%26b&v=c"),
        ({"explode": False}, "v=a%26b,c"),
        ({"style": "pipeDelimited", "explode": False}, "v=a%26b%7Cc"),
    ],
)
def test_a_list_is_spelled_in_its_style(imported, how, spelled):
    send, _ = imported(parameter("query", TEXTS, **how))
    query, read = send(v=["a&b", "c"])
    assert (query, read.parameters.query) == (spelled, {"v": ["a&b", "c"]})


def test_a_header_is_one_line(imported):
    send, _ = imported(parameter("header", TEXT))
    assert send(v="a; b")[1].parameters.header == {"v": "a; b"}
    with refused("invalid"):
        send(v="a\r\nX-Other: b")


@pytest.mark.parametrize(
    ("operation", "params"),
    [
        (body(FORM, fields(To=TEXT, Tags=TEXTS)), {"To": "+1 é&=", "Tags": ["a", "b"]}),
        (body(MULTIPART, fields(title=TEXT, age=TEXT)), {"title": "--é\r\n", "age": "3"}),
        (body("application/json", fields(v={"anyOf": [NUMBER, TEXTS]})), {"v": ["a"]}),
        (body("application/json", fields(v={"anyOf": [NUMBER, TEXTS]})), {"v": 7}),
        (
            body("application/json", {"allOf": [fields(a=TEXT), fields(b=NUMBER)]}),
            {"a": "x", "b": 1},
        ),
    ],
    ids=["form", "multipart", "either list", "either number", "all of"],
)
def test_the_fields_of_a_body_arrive_as_given(imported, operation, params):
    assert imported(operation)[0](**params)[1].body == params


@pytest.mark.parametrize(
    ("media", "schema", "given", "arrives"),
    [
        ("application/json", TEXTS, ["a"], ["a"]),
        ("application/json", TEXT, "12", "12"),
        ("text/plain", TEXT, '# "Hi"', '# "Hi"'),
        ("application/octet-stream", TEXT | {"format": "binary"}, {"base64": "AP8="}, b"\0\xff"),
    ],
)
def test_a_body_need_not_be_an_object(imported, media, schema, given, arrives):
    assert imported(body(media, schema))[0](body=given)[1].body == arrives


def test_a_file_is_uploaded_from_its_contents(imported):
    send, _ = imported(body(MULTIPART, fields(photo=TEXT | {"format": "binary"})))
    assert send(photo={"text": "pets.json", "name": "a.txt"})[1].body == {"photo": b"pets.json"}


def test_what_cannot_be_expressed_is_named(imported):
    with refused("invalid", "send.* the cookie v"):
        imported(parameter("cookie", TEXT, required=True))
    assert "its cookie parameter v" in " ".join(imported(parameter("cookie", TEXT))[1])


def test_null_is_sent_only_where_it_is_a_value(imported):
    send, _ = imported(body("application/json", fields(a=NUMBER | {"nullable": True}, b=TEXT)))
    assert send(a=None, b=None)[1].body == send(a="null")[1].body == {"a": None}
