"""`ltm publish` and `ltm unpublish`."""

import pytest

from hubs import Folder, packet

pytestmark = pytest.mark.slow

ROUTE = "/v1/packets/the-shown-packet"
SHOWN = packet("the-shown-packet", "Feed the <b>otter</b>")


def published(hub, person):
    answer = person.ok("POST", f"{ROUTE}/publish")
    assert answer["id"] == SHOWN["id"]
    return answer["public_url"].removeprefix(hub.url)


def status(hub, link):
    return hub.caller().ask("GET", link).status_code


def test_anyone_reads_a_packet_until_it_is_unpublished(hub, owner):
    owner.ok("POST", "/v1/packets", SHOWN)
    assert "X-LTM-Public-URL" not in owner.ask("GET", ROUTE).headers
    link = published(hub, owner)
    assert published(hub, owner) == link
    assert SHOWN["id"] not in link
    assert owner.ask("GET", ROUTE).headers["X-LTM-Public-URL"] == hub.url + link
    page = hub.caller().ask("GET", link)
    assert page.text.startswith("# Feed the <b>otter</b>")
    assert page.headers["content-type"].startswith("text/plain")
    assert hub.caller().ok("GET", f"{link}.json") == SHOWN

    for _ in range(2):
        assert owner.ok("DELETE", f"{ROUTE}/publish") is None
    assert (status(hub, link), owner.ok("GET", ROUTE)) == (404, SHOWN)
    assert published(hub, owner) != link
    assert link not in hub.folder.log.read_text()


def test_a_link_shows_only_what_was_published(hub, owner):
    owner.ok("POST", "/v1/packets", SHOWN)
    link = published(hub, owner)
    owner.with_token().ok("POST", "/v1/packets", SHOWN | {"goal": "Not for the world"})
    assert status(hub, link) == 404
    owner.ok("POST", "/v1/packets", SHOWN)
    assert status(hub, link) == 200
    owner.ok("DELETE", ROUTE)
    owner.ok("POST", "/v1/packets", SHOWN)
    assert status(hub, link) == 404


def test_a_team_s_packet_is_public_only_while_its_publisher_is_a_member(hub, owner, team):
    author = owner.invite(team)
    author.ok("POST", f"/v1/packets?team={team}", SHOWN)
    for token in (owner.with_token(), author.with_token(read_only=True)):
        assert token.ask("POST", f"{ROUTE}/publish").status_code == 403
    link = published(hub, author)
    owner.ok("DELETE", f"{ROUTE}/publish")
    assert status(hub, link) == 404
    link = published(hub, author)
    assert status(hub, link) == 200
    author.ok("POST", f"/v1/teams/{team}/leave")
    assert status(hub, link) == 404


def test_a_hub_can_do_without_public_links(tmp_path):
    with Folder(tmp_path).init("public_packets = false").served() as hub:
        hub.first.ok("POST", "/v1/packets", SHOWN)
        assert hub.first.ask("POST", f"{ROUTE}/publish").status_code == 403
