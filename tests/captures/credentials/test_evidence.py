"""Each test is of one kind of evidence, in words that no set of the benchmark has. Every value is made up."""

import json
from hashlib import sha256

import pytest

from benchmarks.masking import fit
from captures.credentials import evidence, find
from captures.credentials.shapes import Family, shape_of
from captures.masking import mask_everywhere, mask_keys

HEX = "7c1e09ab44d2f6358be0a9c713d5e824"
NOISE = "Zq3vKd8Lp0Xw7Rt2Yb6Nc1Hs"


def in_each_wrapping(text):
    return [mask_keys(wrap(text)) for wrap in (str, json.dumps, lambda text: json.dumps({"output": text}))]


@pytest.mark.parametrize(
    ("word", "family"),
    [
        (NOISE, Family.RANDOM),
        (HEX, Family.NUMBER),
        ("Ottilie1987", Family.DIGITS),
        ("h3dg3h0gs", Family.DIGITS),
        ("1qaz2wsx", Family.DIGITS),
        ("Ottilie#87", Family.SIGNS),
        ("otterlantern", Family.LETTERS),
        *((word, None) for word in ("directories", "getUserName", "2031-03-04", "v1.12.0", "MAX_SIZE_2", "os.path")),
    ],
)
def test_a_word_has_a_family_unless_it_explains_itself(word, family):
    assert (shape := shape_of(word)) is family or shape.family is family


@pytest.mark.parametrize(
    ("form", "value"),
    [
        pytest.param("we settled on {} yesterday", "Ottilie#1987", id="its look alone"),
        pytest.param("gizmoctl signin ops {}", "Ottilie1987", id="a command that logs in"),
        pytest.param('mailbox.authenticate("ops", "{}")', "otterlantern", id="a call that logs in"),
        pytest.param("$ cat keys/deploy_token\n{}", HEX, id="the file above"),
        pytest.param("The API key that billing gave us yesterday: {}", HEX, id="a sentence"),
        pytest.param("site,password,owner\n" + "a,,b\n" * 80 + "c,{},d", "otterlantern", id="a heading far above"),
        pytest.param("HOST   PASSWORD\nnas    {}", "ottilie87", id="a heading in spaced columns"),
        pytest.param("Wallet mnemonic\n{}", "otter lantern velvet harbor pumpkin", id="a phrase"),
        pytest.param("gizmoctl signin ops {0}\ngizmoctl signin ops {0}", "Ottilie1987", id="twice"),
        pytest.param('signin("ops", "{}")', "Ottilie#87;x<y>tail", id="to its closing quote"),
        pytest.param("ops:{}", "otter1@Lantern7!", id="with an at sign that starts no host"),
    ],
)
def test_a_credential_that_no_rule_knows_is_found_by(form, value):
    pieces = (value[:6], value[-5:])
    assert [text for text in in_each_wrapping(form.format(value)) if any(map(text.__contains__, pieces))] == []


@pytest.mark.parametrize(
    "text",
    [
        pytest.param(f"built {HEX} in 3 s", id="nothing speaks of a credential"),
        pytest.param(f"the password leak is in commit {HEX}1a2b3c4d", id="a hash's label"),
        pytest.param(f"token refresh failed, request_id={NOISE}", id="an id's label"),
        pytest.param(f"the password was in call_{NOISE}", id="an id's prefix"),
        pytest.param(f"wrote the token to /tmp/{NOISE}", id="a file's name"),
        pytest.param("def otter2lantern(): ...\nlogin(user, 'otter2lantern')", id="the code defines it"),
        pytest.param("API key accepted for Qwen3-Coder-30B-A3B-Instruct, max_tokens=4096", id="a model"),
        pytest.param("password: op://Shop/Database/password", id="a reference"),
        pytest.param("The password policy is unforgiving, apparently.", id="prose"),
    ],
)
def test_a_word_stays_if(text):
    assert [masked for masked in in_each_wrapping(text) if "[masked]" in masked] == []


def test_a_call_id_that_is_a_whole_field_stays():
    assert mask_everywhere([NOISE, f"{NOISE}5Jf9Gm4V"]) == [NOISE, f"{NOISE}5Jf9Gm4V"]


@pytest.mark.parametrize("text", ["otter12", "a password1!", "x Aa0", "key:", "password\n", "a,password\n,", "é!" * 9])
def test_a_search_ends_wherever_the_text_does(text):
    assert all(0 <= start < end <= len(text) for start, end in find(text))


def test_a_fit_finds_the_feature_that_decides_and_writes_a_table_that_can_be_read(monkeypatch):
    examples = {(Family.DIGITS, ("any", "quoted"), True): 50, (Family.DIGITS, ("any",), False): 50}
    table = fit.table_of(fit.fit([examples])).encode()
    monkeypatch.setattr(evidence, "get_data", lambda *_: table)
    weights = evidence._weights.__wrapped__()[Family.DIGITS]
    assert weights["any"] < 0 < weights["any"] + weights["quoted"]


@pytest.mark.parametrize("value", ["floor5391", "january1", "BeginBetween1"])
@pytest.mark.parametrize("name", ["pass", "pw", "token", "password", "api_key"])
@pytest.mark.parametrize(
    "form", ["{}: {}", '{} = "{}"', "--{} {}", "the {} is {}", "<name>{}</name>\n<value>{}</value>"]
)
def test_common_words_with_digits_are_not_explained_after_a_telling_name(form, name, value):
    assert [masked for masked in in_each_wrapping(form.format(name, value)) if value in masked] == []


@pytest.mark.parametrize(
    "form",
    [
        "xfreerdp /u:bob /p:{} /v:host",
        "ACL SETUSER bob on >{} +@all",
        "bob * {} *",
        "https://mainnet.infura.io/v3/{}",
        "example.com\tFALSE\t/\tTRUE\t0\tsid\t{}",
        "snmpwalk -v2c -c {} switch1",
        "useradd -m -p {} bob",
        "&quot;password&quot;: &quot;{}&quot;",
    ],
)
def test_hex_digits_in_a_credentials_place_are_no_hash(form):
    assert HEX not in mask_keys(form.format(HEX))


@pytest.mark.parametrize("form", ["API keys:\n{}\n{}", "Your access token and refresh token are {} {}"])
@pytest.mark.parametrize("first", [HEX * 2, (NOISE * 3)[:64]])
def test_two_long_keys_are_no_encoded_data(form, first):
    keys = first, first[::-1]
    assert [key for key in keys for masked in in_each_wrapping(form.format(*keys)) if key in masked] == []


@pytest.mark.parametrize("form", ["{} {}\n", "* {} {}\n", "[main {}] {}\n 1 file changed", "{1} in {0}"])
@pytest.mark.parametrize("subject", ["Add login page", "Refresh the auth token", "Read secrets from env"])
@pytest.mark.parametrize("length", [7, 40])
def test_a_commit_stays_readable_whatever_its_subject(form, subject, length):
    hashes = [sha256(bytes(number)).hexdigest()[:length] for number in range(20)]
    assert [one for one in hashes for masked in in_each_wrapping(form.format(one, subject)) if one not in masked] == []
