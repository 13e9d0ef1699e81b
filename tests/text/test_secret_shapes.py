"""Secrets in the syntaxes of settings, and the placeholders that stand there in their place."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from carnet.errors import CarnetError
from carnet.text import secrets
from carnet.text.secrets import find_secret, find_secrets, refuse_secret

PASSWORD = "Marm4lade" + "!72"
KEY = "q7Zr2" + "Kd9Vb" + "4Lm8T" + "w3Hn6" + "Jc5Pf"

# Each has one place for a value. The first release stored a secret in any of them.
SETTINGS = [
    "<server><username>ci</username><password>VALUE</password></server>",
    '<wsse:Password Type="text">\n  VALUE\n</wsse:Password>',
    "<keyStorePassword><![CDATA[VALUE]]></keyStorePassword>",
    "<apiKey>VALUE</apiKey>",
    '<add key="ClearTextPassword" value="VALUE" />',
    "<add value='VALUE' key='Smtp:Password'/>",
    '<meta-data android:name="maps.API_KEY"\n  android:value="VALUE"/>',
    '<entry key="db.password">VALUE</entry>',
    '<setting name="Password" serializeAs="String">\n <value>VALUE</value>\n</setting>',
    "<key>Password</key>\n\t<string>VALUE</string>",
    "<name>fs.s3a.secret.key</name>\n<value>VALUE</value>",
    "<tr><th>Password</th><td><code>VALUE</code></td></tr>",
    "| Host | User | Password |\n|---|---|---|\n| db1 | app | VALUE |",
    "| Service | API key (prod) |\n|:--|--:|\n| maps | none |\n| mail | `VALUE` |",
    "| Setting | Value |\n|---|---|\n| **DB password** | VALUE |",
    "`db.password` | What the app logs in with | `VALUE`",
    "> | client_secret | VALUE |",
    "host,user,password\ndb1,app,VALUE",
    "user\tpassword\r\napp\tVALUE\r\n",
    "env:\n  - name: DB_PASSWORD\n    value: VALUE",
    '[{"name": "API_TOKEN", "value": "VALUE"}]',
    "ParameterKey=DBPassword,ParameterValue=VALUE",
    'variable "db_password" {\n  type = string\n  default = "VALUE"\n}',
    "password: >-\n  VALUE\nport: 5432",
    "smtp:\n  pass: VALUE",
    "[mail]\nsmtpPass = VALUE",
    "storage.secret.key=VALUE",
    'PASSWORD_ADMIN = "VALUE"',
    "Пароль: VALUE",
    "ENV DB_PASSWORD VALUE",
    "requirepass VALUE",
    "machine git.internal login ci password VALUE",
    "machine git.internal\n  login ci\n  password VALUE",
    "db.internal:5432:shop:app:VALUE",
    "define('DB_PASSWORD', 'VALUE');",
    'source.setPassword("VALUE");',
    "CREATE USER app IDENTIFIED BY 'VALUE';",
    "ALTER ROLE app WITH PASSWORD 'VALUE';",
    "jdbc:oracle:thin:app/VALUE@db:1521/shop",
    "app:VALUE@tcp(db:3306)/shop",
    "sshpass -p VALUE ssh db1",
    "docker login -u ci -p 'VALUE' registry.internal",
    "echo VALUE | docker login -u ci --password-stdin",
    "redis-cli -h cache \\\n  -a VALUE ping",
    "sqlcmd -S db -U sa -P VALUE",
    "ldapsearch -D cn=admin -w VALUE",
    "keytool -list -storepass VALUE -keystore app.jks",
    "openssl rsa -passin pass:VALUE",
    "htpasswd -bc users ana VALUE",
    "echo 'ana:VALUE' | sudo chpasswd",
    'dotnet user-secrets set "Db:Password" "VALUE"',
    "aws ssm put-parameter --name /shop/AUTH_SECRET --value VALUE",
    "Set the password of the admin account to `VALUE`.",
    "`VALUE` is the root password.",
]
ASSIGNMENTS = [
    'password = "VALUE"',
    "DB_PASSWORD=VALUE",
    "POSTGRES_PASSWORD: VALUE",
    "postgres://user:VALUE@host/shop",
    "Server=db;User Id=app;Password=VALUE;",
    '<Resource username="app" password="VALUE"/>',
    "//registry.internal/:_authToken=VALUE",
    "login --password VALUE",
]
PLACEHOLDERS = [
    *("changeme", "changeit", "CHANGE_ME", "<password>", "your-password-here", "${DB_PASSWORD}"),
    *("$PASSWORD", "{{password}}", "%PASSWORD%", "xxxx", "********", "password", "secret"),
    *("mysecretpassword", "my-secret-pw", "SuperSecret", "top-secret", "s3cr3t", "[REDACTED]"),
    *("strong-password", "EnterPasswordHere", "not-a-real-password", "password-goes-here"),
    *("__PASSWORD__", "@db.password@", "TODO", "fill-me-in", "password123", "TestPass123!"),
]


def found(text, **options):
    return [text[secret.start : secret.end] for secret in find_secrets(text, **options)]


@pytest.mark.parametrize("shape", SETTINGS + ASSIGNMENTS)
def test_a_secret_is_found_and_a_placeholder_is_not(shape):
    assert found(shape.replace("VALUE", KEY)) == [KEY]
    assert found(shape.replace("VALUE", PASSWORD)) == [PASSWORD]
    assert [value for value in PLACEHOLDERS if find_secret(shape.replace("VALUE", value))] == []


@pytest.mark.parametrize("shape", SETTINGS)
def test_a_stored_file_is_not_held_to_the_later_rules(shape):
    assert found(shape.replace("VALUE", PASSWORD), stored=True) == []


@pytest.mark.parametrize("shape", ASSIGNMENTS)
def test_a_stored_file_is_held_to_the_first_rules_but_may_have_placeholders(shape):
    assert found(shape.replace("VALUE", KEY), stored=True) == [KEY]
    assert not any(find_secret(shape.replace("VALUE", v), stored=True) for v in PLACEHOLDERS)


@pytest.mark.parametrize(
    "shape",
    [
        "<password>VALUE</password>",
        "| User | Password |\n|---|---|\n| app | VALUE |",
        "username: app\npassword: VALUE",
        "- name: DB_PASSWORD\n  value: VALUE",
        "machine git.internal login ci password VALUE",
    ],
)
def test_a_plain_word_counts_where_it_can_only_be_the_password(shape):
    assert found(shape.replace("VALUE", "swordfish")) == ["swordfish"]


@pytest.mark.parametrize(
    ("shape", "value"),
    [
        ("MAPS_KEY=VALUE", KEY),
        ('{"auths": {"registry.internal": {"auth": "VALUE"}}}', "Y2k6c3dv" + "cmRmaXNo"),
        ("_auth=VALUE", "Y2k6c3dv" + "cmRmaXNo"),
        ("https://files.internal/a?sv=2024&sig=VALUE&sp=r", KEY * 2),
        *[
            ("use VALUE there", prefix + rest)
            for prefixes, rest in [
                ("dop_v1_", "7c1e" * 16),
                ("shpat_ dapi", "7c1e" * 8),
                ("hvs. dckr_pat_ glsa_ sntrys_ sbp_ lin_api_ ATATT3 gsk_ sk-or-v1-", KEY * 2),
                ("discord.com/api/webhooks/", "1" * 18 + "/" + KEY * 3),
            ]
            for prefix in prefixes.split()
        ],
    ],
)
def test_more_keys_are_found_in_new_text_only(shape, value):
    text = shape.replace("VALUE", value)
    assert (found(text), found(text, stored=True)) == ([value], [])


@pytest.mark.parametrize(
    "text",
    [
        "The renderer runs <pass>shadow</pass> first",
        '<string name="password">Passwort</string>',
        '<label for="password">kennwort</label> <input type="password" name="password">',
        "<passwordFile>/run/secrets/db1</passwordFile>",
        "| Column | Type |\n|---|---|\n| password | varchar(255) |\n| token | char64 |",
        "| Field | Rule |\n|---|---|\n| password | mandatory |\n| pwd | 12-64 |",
        "| Name | Default |\n|---|---|\n| existingSecret | shop-db-v2 |\n| max_tokens | 128000 |",
        "| Test | Pass |\n|---|---|\n| login | 2024-05-01 |\n| search | 99.5% |",
        "| User | Password |\n|---|---|\n| app | in the team's vault |\n| ci | 1Password |",
        "- name: DB_PASSWORD\n  valueFrom:\n    secretKeyRef: {name: db-v2, key: password}",
        "password:\n  minLength: 12",
        "proxy_pass backend01;",
        "A session is identified by `context` alone.",
        "Pass `E2E_RETRIES=3` to the runner, or pass `utf8mb4`.\nPass ES2022",
        "All tests pass: 9fceb02d. Password hashing moved to `libsodium23`.",
        "docker login registry.internal && docker run -p 8080:80 shop",
        "ssh -p 2222 db1; mkdir -p build2024",
        "The password is hashed with `argon2id`, and the token is `base64url`.",
        "Version=6.0.0.0, Culture=neutral, PublicKeyToken=b77a5c561934e089",
        f"STRIPE_PUBLIC_KEY={KEY}",
    ],
)
def test_what_only_describes_a_secret_passes(text):
    assert found(text) == []


def test_every_secret_is_placed_in_order_despite_invisible_characters():
    text = f"\u200b<pwd>{PASSWORD}</pwd>\u200b\u200b\ntoken = {KEY}\n| pass\u00adword | {KEY}9 |"
    assert found(text) == [PASSWORD, KEY, KEY + "9"]


def test_an_edit_answers_only_for_the_secret_that_it_adds():
    was = f"<password>{PASSWORD}</password>"
    refuse_secret(f"On staging:\n{was}", was=was)
    with pytest.raises(CarnetError, match="line 2, column 8"):
        refuse_secret(f"{was}\n<token>{KEY}</token>", was=was)


LONG_LEADS = [
    " " * 40 + "a" * 60 + "subscription_key VALUE",
    '\\"' + "x" * 180 + 'VALUE\\" is our ' + "b" * 20 + " subscription key",
]


@given(
    st.lists(
        st.sampled_from([*SETTINGS, *LONG_LEADS, "a key, a pass", "authkey=VALUE"]),
        min_size=1,
        max_size=4,
    )
)
def test_looking_only_near_clues_finds_what_a_whole_search_does(settings):
    text = "\n".join([*settings, "." * 4000]).replace("VALUE", KEY)
    clues = secrets._clues(text.lower())
    for rule in filter(lambda rule: rule.reach, secrets.RULES + secrets.SHAPES):
        whole = secrets._matches(rule._replace(reach=0), text.lower(), text, clues)
        assert list(secrets._matches(rule, text.lower(), text, clues)) == list(whole)
