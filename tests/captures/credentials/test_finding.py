"""Every value here is made up. The part that must not be readable is put in for {}."""

import json
import random
import sys

import pytest

from benchmarks.masking.__main__ import is_missed
from benchmarks.masking.repetitive import SHAPES
from benchmarks.masking.sets import common, later_output, tool_output
from captures.jsonio import shorten
from captures.masking import Masker, mask_keys

MARK = "MadeUp" + "42x"
SECRETS = [
    "DB_PASS={}Xk29fjs8",
    "MYSQL_PWD={}",
    "SECRET_KEY_BASE={}f3a9c1d2e4b5",
    "APP_KEY=base64:{}Zm9vYmFy==",
    "AZURE_OPENAI_KEY={}c0ffee12",
    "DJANGO_SECRET_KEY='django-insecure-8x&{}k2(v!z9q#w_e5r'",
    'ADMIN_PASSWORD="correct {} battery staple"',
    'password = "ab\\"cd{}"',
    "PASSWORD=a;b&c,d'e{}",
    "SENTRY_DSN=https://{}a1b2c3d4e5f60718@o1.ingest.example/42",
    "https://hooks.chat.example/services/T0000/B0000/{}xYz123AbC456dEf789",
    "mongodb://app:ab/{}+Zx9=@db.example/app",
    "postgres://app:p@ss{}@db.example/app",
    "Protocol=https;AccountName=acme;AccountKey={}Eby8vdM02x==;Suffix=example",
    "TELEGRAM_BOT_TOKEN=7123456789:AAH{}dqTcvCH1vGWJxf",
    "https://{}e1f2a3b4c5d6e7f8091a:x-oauth-basic@git.example/a/b.git",
    '{{"Credentials": {{"SecretAccessKey": "q7Lr2/{}/bPxRf"}}}}',
    "machine api.example login someone password {}",
    "db:\n  password: correct horse {}\n  port: 1",
    '{{"auths":{{"registry.example":{{"auth":"YWxpY2U6{}=="}}}}}}',
    "mysql -u root -p{} shop",
    "curl -u someone:{} https://api.example/v1",
    "llama-server -m model.gguf --api-key {}",
    "Authorization: Token {}",
    "password=[a]{}",
    "Cookie: a=1; sid={}",
    "<password>{}</password>",
    "my password is {}, thanks",
    "it printed Zq3v{}Kd8Lp0Xw7Rt2Yb6Nc1Hs5Jf9Gm4Va alone",
    "app:{}@tcp(db:3306)/shop",
    "jdbc:oracle:thin:scott/{}@db:1521/orcl",
    "sqlplus scott/{}@orcl",
    "UID=sa;PWD={{{}!}};",
    "smtp://bob@example.com:{}@smtp.example:587",
    "db.example:6432:shop:app:{}",
    "ENV DB_PASSWORD {}",
    "bindpw {}",
    'ConvertTo-SecureString "{}" -AsPlainText',
    'page.fill("#password", "{}")',
    'page.get_by_label("Password").fill("{}")',
    "MAIL_SERVICE=Zq3v{}Kd8Lp0Xw7Rt2Yb6",
    'req.Header.Set("X-API-Key", "{}")',
    "rabbitmqctl add_user bob {}",
    "DB_PASSWORD=<{}",
    '<property name="password">{}</property>',
    "<key>APIKey</key>\n<string>{}</string>",
    "gh secret set API_KEY --body {}a1b2c3",
    'curl -b "session={}" https://x.example',
    'Cookie: theme="dark"; sid={}',
    ".example.com\tTRUE\t/\tTRUE\t1790000000\tsession\t{}a1b2c3d4",
    '{{"cookies": [{{"name": "sid", "value": "{}a1b2c3d4"}}]}}',
    "Authorization: SSWS {}",
    "| DB_PASSWORD | {} |",
    "Password:\n{}",
    "Secret Key: {}",
    "log in with admin:{}",
    "A temporary password is generated for root@localhost: {}",
    'db.auth("admin", "{}")',
    'os.getenv("DB_PASSWORD", "{}")',
    "process.env.JWT_SECRET || '{}'",
    'source.setPassword("{}");',
    'password: Optional[str] = "{}"',
    'api_key=SecretStr("{}")',
    'password = """{}"""',
    'variable "db_password" {{\n  default = "{}"\n}}',
    '["mysql", "-u", "root", "-p{}"]',
    '["curl", "-u", "bob:{}"]',
    "mysql -u root \\\n  -p{} shop",
    "ssh-keygen -t ed25519 -N '{}'",
    "password%3D{}%26user",
    '{{"Name": "/prod/db/password", "Type": "SecureString", "Value": "{}"}}',
    "bob:{}@db.example:5432/shop",
    "user:{}@host",
    "define( 'NONCE_SALT',   ' x8|;q<7K#m%2 {}~Zr^4&`wB9!tE+1u=Yc?6' );",
    "│ API_KEY │ {} │",
    "密码\uff1a{}",
    'password: "Your {} is a go"',
    "name,password,role\nada,,x\nbob,{},admin",
    " name | password | role\n------+----------+-----\n bob  | {} | admin",
]
ORDINARY = [
    "commit 3e984a2f1c0b7d6e5a4938271605f4e3d2c1b0a9",
    "MODEL=Qwen3Coder30BA3BInstructGGUF",
    'max_tokens=4096 "prompt_tokens": 123456789 eos_token="<|im_end|>" token_count=12345678',
    '{"id": "Zq3vKd8Lp0Xw7Rt2Yb6Nc1Hs5Jf9Gm4V", "session_id": "20260101_120000_ab12cd"}',
    "call_Zq3vKd8Lp0Xw7Rt2Yb6Nc1Hs chatcmpl-Zq3vKd8Lp0Xw7Rt2Yb6Nc1Hs5Jf9Gm4V 0f8fad5b-d9cb-469f-a165-70867728950e",
    "PWD=/home/someone/work\nTOKEN_FILE=/run/secrets/token\nAPI_KEY=$API_KEY\nOPENAI_API_KEY=ollama",
    "password = getpass()\ntoken = self.token\nconnect(password=password)\ndef f(api_key: str = None):",
    'password: the password of the account\ninput("Password: ")',
    "git@git.example:a/b.git ssh://git@git.example/a/b.git mkdir -p build sort_key=name",
    "self.password = supplied\nRC4_KEY = rc4_key_st\nraw_pass = '%s:%s' % pair",
    "--api-key KEY  The key to send",
    "API_KEY missing\nhttps://x.example/error?code=RESOURCE_NOT_FOUND_404",
    "PWD=/Users/ada/Proj3ct\nSSH_AUTH_SOCK=/tmp/ssh-XXXXk3Jd8a/agent.1234",
    "--- PASS: TestLogin2 (0.00s)\nPASS src/auth/login2.test.js",
    "src/secret.py:12:import os\ncat: /etc/passwd: Permission denied\nada ALL=(ALL) NOPASSWD: ALL",
    '"next-auth": "5.0.0-beta.25", "@octokit/auth-token": "^5.0.0", "forgotPassword": "Forgot password?"',
    "unsloth/Qwen3-Coder-30B-A3B-Instruct-GGUF Qwen3-Coder-30B-A3B-Instruct-UD-Q4_K_XL, a basic llama3.1 model",
    "hf_hub_download_v2_something npm_package_dependencies_base64_js",
    "docker run --name mongo -p 27017:27017 mongo\nmkdir mongo && mkdir -p data/db",
    "secret: my-tls-cert\ntoken: 151645\npasswd:         files systemd\nled_pin: 13",
    "The password is incorrect.\nThe password is stored in a file.\npassword reset\npassword = args.password",
    "mailto:ada@mail.example redis:stable@sha256:0f8f npm:left-pad@1.3.0 mysql -u root -p shop",
    "Last login: today from laptop01\nproxy_pass http://backend1:8080;\npassword: !secret mqtt",
    "api_key: SecretStr\n| password | varchar(255) |\n| email | citext |",
]
WRAPPINGS = [str, json.dumps, lambda text: json.dumps(json.dumps({"output": text}))]


@pytest.mark.parametrize("form", SECRETS)
def test_a_credential_is_masked_to_its_end_however_it_is_escaped(form):
    masked = [mask_keys(wrap(f"first line\n{form.format(MARK)}\nlast line")) for wrap in WRAPPINGS]
    assert [text for text in masked if MARK[:6] in text or "first line" not in text or "last line" not in text] == []


@pytest.mark.parametrize(
    "line",
    [
        "db:\n  password: madeup_word",
        "API_TOKEN=MadeUpWithNoDigits",
        "--api-key madeup",
        "--token madeup",
        "PASS=madeup",
        "DB_PASSWORD_PROD=madeup",
        "requirepass madeup",
        "MAPS_KEY=madeupletters",
        "my password is madeup",
        "password    madeup",
        "password = madeup_word",
        "password: madeup.word",
        "host=db password=madeup_word port=1",
        "DB_PASSWORD=/madeup",
        "BASIC_AUTH=admin:madeup",
        "  token: madeup",
        "a.env:3:password=madeup",
        'passphrase: "it is a madeup one"',
    ],
)
def test_a_value_needs_no_digit(line):
    assert "madeup" not in mask_keys(line).lower()


@pytest.mark.parametrize("text", ORDINARY)
def test_ordinary_text_stays(text):
    assert [mask_keys(wrap(text)) for wrap in WRAPPINGS] == [wrap(text) for wrap in WRAPPINGS]


@pytest.mark.parametrize("form", SECRETS)
def test_no_cut_leaves_a_piece_of_a_credential(form):
    text = f"some   words\n{form.format(MARK)}\nand a long tail after it"
    for width in range(10, len(text)):
        cut = shorten(text, width)
        assert " ".join(text.split()).startswith(cut.removesuffix("…"))
        assert MARK in cut or MARK[:3] not in cut


def test_a_pin_is_masked_in_text_and_as_a_number():
    assert mask_keys("pin: 483920\nthe PIN is 7351.") == "pin: [masked]\nthe PIN is [masked]."
    assert Masker().json({"pin": 483920, "led_pin": 13}) == {"pin": "[masked]", "led_pin": 13}


def test_only_the_value_goes_from_a_text_with_escapes_and_foreign_words():
    text = f"é Пароль: {MARK} é\nMot de passe : {MARK}2 # é"
    assert json.loads(mask_keys(json.dumps(text))) == "é Пароль: [masked] é\nMot de passe : [masked] # é"


@pytest.mark.parametrize("as_json", [False, True])
def test_no_form_of_the_benchmark_is_missed(as_json):
    every = [*common.FORMS, *tool_output.FORMS, *later_output.FORMS]
    assert [form for form in every if is_missed(form, random.Random(0), as_json=as_json)] == []


@pytest.mark.parametrize("shape", SHAPES)
def test_twice_the_text_takes_about_twice_the_calls(shape):
    """Calls are counted in place of time. The benchmark times the work inside a pattern, which no call shows."""

    def calls(text):
        events = []
        sys.setprofile(lambda *_: events.append(None))
        try:
            mask_keys(text)
        finally:
            sys.setprofile(None)
        return len(events)

    assert calls(SHAPES[shape](400)) < 2.5 * calls(SHAPES[shape](200))
