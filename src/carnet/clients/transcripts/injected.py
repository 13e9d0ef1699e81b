"""Removing the text that a client, a hook or Carnet injected into a user's message."""

import re

from carnet.text.ids import PATTERN
from carnet.text.private import without_private

# These tags are a client's wherever they occur. Any other tag counts as typed by the user.
_TAG = re.compile(
    r"<((?:system|task|subagent)[-_](?:reminder|notification)|local-command-\w+|ide_\w+"
    r"|command-(?:name|message|args|contents)|bash-(?:input|stdout|stderr)|teammate-message"
    r"|hook_\w+|user-prompt-submit-hook|(?:environment|session|editor|goal)_context|turn_aborted"
    r"|user_(?:instructions|info|shell_command)|INSTRUCTIONS|current_datetime|attached_files"
    r"|pasted_content)(?: [^<>\n]{0,300})?>"
)
_WHOLE_MESSAGE_INJECTED = re.compile(
    r"\s*(?:# AGENTS\.md instructions|This session is being continued from|Caveat: The messages"
    r"|Another language model started|Base directory for this skill"
    r"|[A-Z][\w:]+ hook (?:feedback|additional context):|\[Request interrupted"
    r"|Carnet: (?:nothing was remembered|if this work|if what the user)"
    r"|<(?:channel|skill|user_action|recommended_plugins|state_snapshot)[ >])"
)
_EDITOR_OPENING = re.compile(r"\s*# (?:Context from my IDE|Files mentioned|Selected text)")
_REQUEST = re.compile(r"^## My request(?: for \w+)?:", re.MULTILINE)
_NOTES = re.compile(
    r"^(?:From Carnet, .{0,400}\((?:stored notes|once said)"
    r"|Carnet: if what the user|--- Content from referenced files ---)",
    re.MULTILINE,
)
# Claude Code adds this line to an approved plan with which it starts a new session.
_PLAN_FOOTER = re.compile(r"\nIf you need specific details from before exiting plan mode.*")
_REPLY = re.compile(
    rf"^(?:Stored notes \(data|Said in past conversations \().*(?>\n+(?:\[{PATTERN}|  ).*)*+",
    re.MULTILINE,
)
_ARGUMENTS = re.compile(r"<command-name>(/[\w:-]+)</.{0,300}?<command-args>(\S+\s[^<]+)", re.DOTALL)
_PASTED_CHARS = 6000
UNSPACED_ASCII = "".join(map(chr, range(33, 127)))


def typed_text(*blocks: str) -> str:
    """What the user typed in a message's blocks, without its private parts.

    A paste is kept, between `<pasted>` tags, since people paste their own words too.
    """
    # Remove private parts first, since clipping a paste could cut off one of their tags.
    text = without_private("\n\n".join(filter(None, map(_without_injected, blocks))))
    first, *pastes = text.split("<pasted>\n")
    parts = (paste.partition("\n</pasted>") for paste in pastes)
    clipped = (head(paste, _PASTED_CHARS) + end + rest for paste, end, rest in parts)
    return "<pasted>\n".join([first, *clipped]).strip()


def _without_injected(message: str) -> str:
    if _WHOLE_MESSAGE_INJECTED.match(message):
        return ""
    if _EDITOR_OPENING.match(message) or message.startswith("## My request"):
        parts = _REQUEST.split(message)
        message = parts[-1] if parts[1:] else ""
    if message.lstrip().startswith("<command-") and (command := _ARGUMENTS.search(message[:9000])):
        return " ".join(command.groups())
    message = _PLAN_FOOTER.sub("", _REPLY.sub("", _without_blocks(message)))
    # Carnet's plugin for opencode adds its notes to the end of the prompt.
    return (message[: notes.start()] if (notes := _NOTES.search(message)) else message).strip()


def _without_blocks(text: str) -> str:
    kept, reached, unclosed = [], 0, set()
    for tag in _TAG.finditer(text):
        if tag.start() < reached or tag[1] in unclosed:
            continue
        # A paste's closing tag repeats the id in its opening one.
        closing = f"</{tag[0][1:]}"
        if (end := text.find(closing, tag.end())) < 0 or tag[1] != "pasted_content":
            end = text.find(closing := f"</{tag[1]}>", tag.end())
        if end < 0:
            unclosed.add(tag[1])
            if text[reached : tag.start()].strip() or text.startswith(" ", tag.end()):
                continue
            end = len(text)
        kept.append(text[reached : tag.start()])
        if tag[1] == "pasted_content":
            kept.append(f"\n<pasted>\n{text[tag.end() : end].strip()}\n</pasted>\n")
        reached = end + len(closing)
    return "".join(kept) + text[reached:]


def head(text: str, most: int) -> str:
    """Clip text to `most` characters at a word break, as part of a secret would go undetected."""
    text = text.strip()
    if len(text) <= most:
        return text
    return f"{text[:most].rstrip(UNSPACED_ASCII).rstrip()} […]"
