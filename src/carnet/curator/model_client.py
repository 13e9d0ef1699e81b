"""Calling a language model through the user's own coding client, and explaining its failures."""

import json
import os
import re
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from carnet.clients.base import Client
from carnet.clients.headless import HeadlessRun, OutputTooLarge
from carnet.clients.registry import all_clients, client_named
from carnet.curator.model_replies import (
    ModelFailed,
    UnusableReply,
    Usage,
    tokens,
    without_reasoning,
)
from carnet.store.config import LanguageModelConfig
from carnet.system.environment import variables
from carnet.system.processes import find_program, search_path, would_be_interpreted
from carnet.text.plain import clip, one_line
from carnet.text.secrets import find_secret

# The clients report a failure only in prose, some of it from their providers.
_TOO_OLD = r"unknown (?:option|feature|configuration field)|unexpected argument|unrecognized subc"
_SIGNED_OUT = r"not logged in|/login|(?:sign|log) in again|\b401\b|unauthorized|invalid api key"
_OUT_OF_QUOTA = r"quota|(?:usage|rate|spend)[ _]limit|(?:hit|reached) your .*limit|\b429\b|credit"


def describe_client(model: LanguageModelConfig) -> str:
    client, program = _installed(model)
    account = "on the account that it is signed in to"
    if provider := client.own_provider():
        account = f"through the provider that it is set up with ({provider})"
    if variables().get(client.billed_variable):
        billed = f"billed to the key in {client.billed_variable}"
        account = f"{account}, {billed}" if provider else f"{billed} and not to a subscription"
    chosen = f" with the model {model.name}" if model.name else ""
    return f"{client.headless_title} ({program}){chosen}, {account}"


def call_client(
    model: LanguageModelConfig,
    instructions: str,
    given: str,
    schema: dict[str, Any],
    seconds: float,
    *,
    strict: bool,
) -> tuple[str, Usage]:
    """Return the text of the client's reply. It can enforce `schema` only if that is `strict`."""
    client, program = _installed(model)
    title, deadline = client.headless_title, time.monotonic() + seconds
    # A batch file, which npm installs on Windows, cannot take JSON as an argument.
    enforced = schema if strict and not would_be_interpreted(program, json.dumps(schema)) else None
    if not enforced:
        instructions += f" Its schema: {json.dumps(schema)}"
    # A client that is stopped reports nothing, but its request has probably been paid for.
    unreported = Usage(tokens(None, instructions + given), 0, None)
    try:
        with TemporaryDirectory(prefix="carnet-model-", ignore_cleanup_errors=True) as folder:
            answer = client.answer(
                HeadlessRun(
                    program, model.name, instructions, given, enforced, Path(folder), deadline
                )
            )
    except TimeoutError:
        raise ModelFailed(f"took over {seconds:g} s, so {title} was stopped", unreported) from None
    except OutputTooLarge:
        raise UnusableReply("gave a reply that is too long", unreported) from None
    except OSError as error:
        raise ModelFailed(f"needs {title}, which cannot be started ({error.strerror})") from error
    if answer.error:
        usage = Usage(answer.input_tokens, answer.output_tokens, answer.dollars)
        raise ModelFailed(_cause(client, answer.error), usage)
    sent = tokens(answer.input_tokens, instructions + given)
    usage = Usage(sent, tokens(answer.output_tokens, answer.text), answer.dollars)
    return without_reasoning(answer.text), usage


def _installed(model: LanguageModelConfig) -> tuple[Client, str]:
    client = client_named(model.client)
    if not client.headless_title:
        able = " or ".join(c.name for c in all_clients() if c.headless_title)
        raise ModelFailed(f"can be the client {able}, but not {model.client}")
    name = client.program or client.name
    # A relative folder on the PATH would let a repository supply the program.
    folders = filter(os.path.isabs, search_path(variables()).split(os.pathsep))
    if not (program := find_program(name, os.pathsep.join(folders))):
        raise ModelFailed(f"needs {client.headless_title}, but `{name}` is not on the PATH")
    return client, program


def _cause(client: Client, error: str) -> str:
    title = client.headless_title
    said = "" if find_secret(error) else f" ({clip(one_line(error), 200)})"
    if re.search(_TOO_OLD, error, re.IGNORECASE):
        return f"needs a newer {title}, as this one cannot be run without its tools{said}"
    if re.search(_OUT_OF_QUOTA, error, re.IGNORECASE):
        return f"is out of quota in {title}{said}"
    if re.search(_SIGNED_OUT, error, re.IGNORECASE):
        # Not quoted, since a provider repeats a part of the key that it refuses.
        return f"needs {title} to be signed in (`{client.sign_in_command}`), or a key that is valid"
    return f"failed in {title}{said}"
