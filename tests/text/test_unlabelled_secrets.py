"""Secrets that are known by their values and by the words around them, and what resembles them."""

import random
import string

import pytest

from carnet.text.secrets import find_secret, find_secrets
from carnet.text.secrets.redaction import MARK, Redactor

VALUES = {
    "key": "q7Zr2" + "Kd9Vb" + "4Lm8T" + "w3Hn6" + "Jc5Pf",
    "hex": "8c1f5e7a" + "92b34d06" + "a1c7e94f" + "3b6d2058",
    "sha": "9fceb02d" + "0ae598e9" + "5dc970b7" + "4767f193" + "72d61af8",
    "uuid": "3f9c2a71-" + "5b7e-4d08-" + "9c1a-e27b60d4f853",
    "slashed": "Xy7/" + "kQ2+pLw9",
    "drawn": "k#9Vq" + "!2xLm$7Tz",
    "strong": "Falcon" + "1987!",
    "chosen": "harbour" + "1987",
    "phrase": "velvet-otter-" + "lantern-biscuit",
    "word": "copper" + "waffle",
    "words": "velvet otter " + "lantern biscuit",
    "grouped": "qzwj-" + "xkvb-" + "jfqz-" + "wvxk",
    "leet": "Marm!" + "t3Jam",
}

SECRETS = [
    "postgres://app:{slashed}@db.internal/shop",
    "APP_KEY=base64:{key}",
    "JWT_SALT={key}",
    "JWT_SALT={chosen}",
    "Cookie: theme=dark; sid={hex}",
    "echo {word} | carnet secret set TRACKER",
    "carnet secret set TRACKER <<< '{phrase}'",
    "Here you go: {key}",
    "Algolia: {hex}",
    "The token for the CI bot, valid until June: {sha}",
    "API key\n\n```\n{uuid}\n```",
    "POSTMARK_SERVER={uuid}",
    "https://api.example.org/weather?q=Oslo&appid={hex}",
    "The bastion takes {drawn} for now",
    "sure, {strong}",
    "Staging login is admin / {chosen}",
    "I changed the db password to {chosen} yesterday",
    "Use {chosen} as the password",
    "Password\n{chosen}",
    "Das Passwort für den Server ist {chosen}",
    "The wifi password at the office is {phrase}",
    "The sudo password on the Pi is {word}, as ever",
    "WEBHOOK_SECRET={word}",
    "Alerts go to https://chat.example.com/hooks/T01/{key} for now",
    "Run `tracker login {sha}` first",
    "upload -u ios@example.com -p {grouped}",
    'The backup unlocks with the passphrase "{words}".',
    "{leet}",
    "When it asks for the passphrase, type «{words}».",
    "cqlsh -u cassandra -p {chosen} db1",
    'requests.get(url, auth=("deploy", "{chosen}"))',
]
HARMLESS = [
    "Fixed the token refresh race in {sha}.",
    "Fixed the login page in {sha}.",
    "docker run -u node -p 8080:80 web",
    "journalctl -u nginx -p warning",
    "- {sha} add API key rotation",
    "uses: actions/checkout@{sha}",
    "BASE_COMMIT={sha}",
    "Session {uuid} was about the auth bug",
    "idempotency_key: {uuid}",
    "arn:aws:kms:eu-west-1:111122223333:key/{uuid}",
    "md5: {hex}",
    "{hex}  release.tar.gz",
    "The Notion database is {hex}",
    "https://docs.google.com/document/d/{key}/edit",
    "https://www.notion.so/acme/Token-rotation-{hex}",
    "Tool call toolu_{key} failed in request req_{key}",
    '"integrity": "sha512-{key}{key}=="',
    "![logo](data:image/png;base64,{key})",
    "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5{key} ana@laptop",
    "Firebase user {key} cannot log in",
    "dist/assets/{key}.js holds the key handler",
    "The password rule is in 7k3m9x2qfa0d",
    "Pod auth-service-7d9f8b6c5d-x2k4q keeps restarting",
    "The cipher is TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256, for Meta-Llama-3.1-8B-Instruct-Q4_K_M",
    "The admin page moved to Bootstrap5 with React@18, see issue#1234",
    "Sign in with Office365, or ssh into web01 as root",
    "The password is case-sensitive. The password is incorrect.",
    "classDef auth fill:#e8e0ff,stroke:#6b4fbb,color:#111",
    'echo "$TOKEN" | carnet secret set TRACKER',
    "JWT_SECRET=dev-secret-change-in-production",
    "http://localhost:3000/@ana/posts",
]


@pytest.mark.parametrize("shape", SECRETS)
def test_the_value_is_taken_out_whole(shape):
    redacted = Redactor().redacted(shape.format(**VALUES))
    assert MARK in redacted
    assert [value for value in VALUES.values() if value[:6] in redacted] == []
    assert [value for value in VALUES.values() if value[-6:] in redacted] == []


@pytest.mark.parametrize("shape", HARMLESS)
def test_ids_hashes_and_names_pass(shape):
    assert list(find_secrets(shape.format(**VALUES))) == []


@pytest.mark.parametrize("extra", ["", "-_", "+/"])
def test_nearly_every_generated_key_is_found_with_no_word_beside_it(extra):
    chance, alphabet = random.Random(0), string.ascii_letters + string.digits + extra
    keys = ["".join(chance.choices(alphabet, k=32)) for _ in range(300)]
    assert sum(not find_secret(f"Try {key} again") for key in keys) <= 6
