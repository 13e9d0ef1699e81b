"""Calling a language model over an OpenAI-compatible API."""

import json
import time
from dataclasses import dataclass
from functools import partial
from typing import Any

import httpx2

from carnet.curator.model_replies import (
    ModelFailed,
    UnusableReply,
    Usage,
    tokens,
    without_reasoning,
)
from carnet.model.turns import at
from carnet.store.config import LanguageModelConfig
from carnet.system.environment import variables
from carnet.system.http import ResponseTooLarge, client_for, read_at_most, run_with_deadline
from carnet.system.locality import is_loopback

_TOKENS_TO_THINK = 14_500
_LIMITS = ("max_tokens", "max_completion_tokens")
_CAUSES = {401: ", so its key was refused", 429: ", so it is busy or out of quota"}


@dataclass(frozen=True)
class Limits:
    seconds: float
    tokens: int
    """Of the reply. A model that spends them on reasoning is asked again, with more."""
    response_bytes: int


def key_of(model: LanguageModelConfig) -> str:
    """The endpoint's key, or "" if it needs none. Raises if its settings are incomplete."""
    key = variables().get(model.api_key_env, "").strip() if model.api_key_env else ""
    if not model.base_url or not model.name:
        raise ModelFailed("needs both base_url and name under [model] in config.toml")
    if model.api_key_env and not key:
        raise ModelFailed("has no key, because the variable that api_key_env names is not set")
    return key


def describe_endpoint(model: LanguageModelConfig) -> str:
    key_of(model)
    try:
        host = httpx2.URL(model.base_url).netloc.decode()
    except httpx2.InvalidURL:
        host = ""
    if not host:
        raise ModelFailed("needs a base_url such as https://example.com/v1")
    return f"the model {model.name} at {host}"


def call_endpoint(
    model: LanguageModelConfig, instructions: str, given: str, shape: object, limits: Limits
) -> tuple[str, Usage]:
    """Return the text of the model's reply. `shape` is the request's `json_schema`."""
    messages = [{"role": "system", "content": instructions}, {"role": "user", "content": given}]
    # The body of each reply, since one that is asked for again has been paid for too.
    replies: list[bytes] = []
    post = partial(_post, model, key_of(model), messages, shape, limits, replies)
    what = ""
    try:
        run_with_deadline(limits.seconds, post)
    except ModelFailed as error:
        what = str(error)
    except ResponseTooLarge:
        what = "gave a reply that is too long"
    except TimeoutError:
        what = f"took over {limits.seconds:g} s"
    except Exception as error:  # noqa: BLE001
        # The error's message may quote a header, so report only its type.
        what = f"cannot be reached ({type(error).__name__})"
    spent = [_usage(data, instructions + given) for data in replies]
    usage = Usage(sum(sent for sent, _ in spent), sum(got for _, got in spent), None)
    if what:
        raise ModelFailed(what, usage)
    try:
        return _said(json.loads(replies[-1])["choices"][0]["message"]), usage
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise UnusableReply(usage=usage) from error


def _post(
    model: LanguageModelConfig,
    key: str,
    messages: object,
    shape: object,
    limits: Limits,
    replies: list[bytes],
    deadline: float,
) -> None:
    url = httpx2.URL(f"{model.base_url.rstrip('/')}/chat/completions")
    local = is_loopback(url.host)
    if url.userinfo or (key and url.scheme != "https" and not local):
        raise ModelFailed("takes a key only from api_key_env, and only over https or loopback")
    headers = {"Accept-Encoding": "identity"} | ({"Authorization": f"Bearer {key}"} if key else {})
    plain = {"model": model.name, "messages": messages}
    options: dict[str, object] = {
        "response_format": {"type": "json_schema", "json_schema": shape},
        "temperature": 0,
        "max_tokens": limits.tokens,
    }
    post = partial(client_for(str(url)).stream, "POST", url, headers=headers)
    # Small models need these options, but some endpoints reject them, so retry with fewer.
    while time.monotonic() < deadline:
        with post(json=plain | options, timeout=limits.seconds + 1) as response:
            if response.status_code not in (200, 400, 422):
                break
            data = read_at_most(response.iter_raw(), limits.response_bytes, deadline)
        limit = next((name for name in _LIMITS if options.get(name) == limits.tokens), None)
        if response.status_code == 200:
            replies.append(data)
            if not (limit and _ran_out_thinking(data)):
                return
            options[limit] = limits.tokens + _TOKENS_TO_THINK
        elif options:
            options = _without_refused(options, data.decode(errors="replace"))
        else:
            break
    else:
        raise TimeoutError
    status = response.status_code
    raise ModelFailed(f"answered with HTTP {status}{_CAUSES.get(status, '')}")


def _without_refused(options: dict[str, object], complaint: str) -> dict[str, object]:
    """Return the request options without the first one that the endpoint's error names.

    If the error names none, drop them all. A rejected `max_tokens` is sent under its newer name.
    """
    complaint = complaint.replace("json_schema", "response_format")
    if not (named := [name for name in options if name in complaint]):
        return {}
    refused = min(named, key=complaint.index)
    renamed = {_LIMITS[1]: options[refused]} if refused == _LIMITS[0] else {}
    return {name: value for name, value in options.items() if name != refused} | renamed


def _ran_out_thinking(data: bytes) -> bool:
    """Whether the reply hit the token limit because of reasoning, shown or hidden."""
    try:
        reply = json.loads(data)
        choice, usage = reply["choices"][0], reply.get("usage") or {}
        message, details = choice["message"], usage.get("completion_tokens_details") or {}
        thought = (
            message.get("reasoning_content")
            or message.get("reasoning")
            or details.get("reasoning_tokens")
        )
        is_thinker = thought or "think>" in str(message.get("content")) or not _said(message)
        return bool(choice.get("finish_reason") == "length" and is_thinker)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return False


def _said(message: dict[str, Any]) -> str:
    content = message.get("content") or ""
    if isinstance(content, list):
        content = "".join(part["text"] for part in content if part.get("type") == "text")
    return without_reasoning(content)


def _usage(data: bytes, sent: str) -> tuple[int, int]:
    try:
        reply = json.loads(data)
        counts, said = reply.get("usage"), _said(reply["choices"][0]["message"])
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        counts, said = None, ""
    return tokens(at(counts, "prompt_tokens"), sent), tokens(at(counts, "completion_tokens"), said)
