"""What the sign-in page offers, and where it leads afterwards."""

import re
from dataclasses import dataclass
from urllib.parse import quote

from starlette.requests import Request

from carnet.doors.hub.access import Access
from carnet.doors.hub.sign_on_settings import SignOn
from carnet.doors.web.sessions import split_prefix


@dataclass(frozen=True)
class Entrance:
    """The gate leaves one in `request.state.entrance`."""

    request: Request
    sign_on: SignOn | None

    @property
    def onward(self) -> str:
        """The page that was asked for. For a form, that is the page which it was on."""
        scope = self.request.scope
        if self.request.method == "POST":
            page = re.sub(r"^https?://[^/]*", "", self.request.headers.get("referer", ""))
            return own_page(split_prefix(page)[1])
        query = scope["query_string"].decode("latin-1")
        return own_page(quote(scope["path"]) + (f"?{query}" if query else ""))


def lapse(request: Request, access: Access) -> str | None:
    """Why this user's tokens do not work for now, if they have not signed on for too long."""
    sign_on: SignOn | None = request.state.entrance.sign_on
    if not (sign_on and sign_on.has_lapsed(access.signed_on)):
        return None
    return f"Sign in with {sign_on.name} at {request.state.hub_url}, and this token works again."


def own_page(address: str) -> str:
    """Browsers read a backslash as a slash and skip tabs, so `/\\host` is another site too."""
    return address if re.fullmatch(r"/(?![/\\])[!-~]{0,2000}", address) else "/"
