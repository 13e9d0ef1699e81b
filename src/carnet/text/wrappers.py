"""Escaping the markup with which a coding client or a model frames its own messages.

Clients put a hook's text and a tool's result between tags such as `<system-reminder>`. Stored text
that held such a tag could end that frame and speak as the client or the user. Other angle brackets
are left alone, because notes are full of code.
"""

import re
import unicodedata

_INVISIBLE = r"\u00ad\u200b-\u200f\u2060-\u2064\ufe00-\ufe0f\ufeff"
_TAG = re.compile(
    rf"[<\uff1c\ufe64][\s{_INVISIBLE}]{{0,20}}+(?P<closes>[/\uff0f][\s{_INVISIBLE}]{{0,20}}+)?"
    rf"(?P<name>[^\W\d][\w:{_INVISIBLE}-]{{0,80}}+)(?P<ends>\s{{0,20}}+/?[>\uff1e\ufe65])?"
)
# Names are compared in lower case, with an underscore for any separator.
_WRAPPER = re.compile(
    r"system|sys|human|assistant|instructions|thinking|function_(?:calls|results)|tool_use\w*"
    r"|system_(?:reminder|notifications?|notice|note|update|prompt|message)"
    r"|(?:hook|antml|local_command|subagent|teammate|untrusted)_(?!id$|name$)\w+"
    r"|(?:ide|bash)_(?:selection|opened_file|diagnostics|input|stdout|stderr|exit_code)"
    r"|(?:user|human|assistant|agent|developer|tool|command|cross_session|non_user)_(?:message"
    r"|input|query|request|action|command|shell_command|instructions|call|result|response|args)"
    r"|(?:environment|session)_context|task_notification|user_prompt_submit_hook|command_name"
    r"|turn_aborted|state_snapshot|persisted_output|pasted_content|(?:start|end)_of_turn"
)
# Clients keep adding wrappers, and name them with the same few words.
_LIKELY_WRAPPER = re.compile(
    r"system_\w+|\w+_(?:reminder|context|instructions?|notification|notice)"
)
# These names are also placeholders, as in `ssh <user>@host`, so they need a closing tag to count.
_WRAPPER_IF_CLOSED = re.compile(r"user|developer|channel|skill|task|feedback|invoke|\w+_\w+")
_CONTROL_TOKEN = re.compile(r"<(?=[|\uff5c][\w\u2581]{1,40}[|\uff5c]>)|\[(?=/?INST\])")
_SPEAKER = re.compile(r"^(?=(?:Human|Assistant|System|User):)", re.MULTILINE)


def escape_wrappers(text: str) -> str:
    """Escape wrapper tags, control tokens and speaker labels in text that an agent will read."""
    text = _CONTROL_TOKEN.sub(lambda mark: "&lt;" if mark[0] == "<" else "&#91;", text)
    return _SPEAKER.sub("  ", _escape_tags(text))


def escape_json_tags(encoded: str) -> str:
    """Escape every `<` in encoded JSON, so that the value is the same but shows no tag."""
    return re.sub("[<\uff1c\ufe64]", lambda mark: f"\\u{ord(mark[0]):04x}", encoded)


def _escape_tags(text: str) -> str:
    closed = {_name(tag) for tag in _TAG.finditer(text) if tag["closes"]}
    opened: set[str] = set()

    def escaped(tag: re.Match[str]) -> str:
        name = _name(tag)
        is_wrapper = _is_wrapper(tag, name, is_closed=name in closed, is_opened=name in opened)
        if not tag["closes"]:
            opened.add(name)
        return f"&lt;{tag[0][1:]}" if is_wrapper else tag[0]

    return _TAG.sub(escaped, text)


def _name(tag: re.Match[str]) -> str:
    return re.sub(f"[{_INVISIBLE}]", "", unicodedata.normalize("NFKC", tag["name"])).casefold()


def _is_wrapper(tag: re.Match[str], name: str, *, is_closed: bool, is_opened: bool) -> bool:
    follows_a_word = tag.string[max(tag.start() - 1, 0) : tag.start()].isalnum()
    may_be_type_argument = follows_a_word and not is_closed
    is_comparison = tag[0][1].isspace() and not (tag["closes"] or tag["ends"])
    if is_comparison or (may_be_type_argument and name.isalpha() and tag["name"].istitle()):
        return False
    plain_name = re.sub("[-:]", "_", name)
    return bool(
        _WRAPPER.fullmatch(plain_name)
        or (_LIKELY_WRAPPER.fullmatch(plain_name) and not may_be_type_argument)
        or (_WRAPPER_IF_CLOSED.fullmatch(name) and is_closed)
        # A name with a hyphen may be a web component's, but then the text opens it as well.
        or (tag["closes"] and "-" in name and not is_opened)
    )
