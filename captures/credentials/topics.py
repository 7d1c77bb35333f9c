"""What the words near a value speak of."""

import re
from functools import lru_cache

from captures.credentials.names import Meaning, is_about, meaning_of, word_set, words_of

_BY_MEANING = {
    Meaning.PASSWORD: "password",
    Meaning.PIN: "code",
    Meaning.KEY: "key",
    Meaning.LIKELY: "token",
    Meaning.VAGUE: "vague",
}
_WORDS = {
    "password": "pw pwd mdp pwgen assword",
    "code": "otp totp mfa pin code codes",
    "token": "securestring keystore wallet wifi wpa community csrf xsrf authtok credential credentials creds",
    "vague": "license licence secure session sid seed access refresh api private webhook hook invite magic keys tokens",
    "login": """login logon signin auth oauth authenticate authenticating authentication identify identified
        unlock unlocks unseal connect connection bind ssh ftp sftp smtp imap ldap vpn ssid kinit vault keychain
        recovery protected identifiants zugangsdaten phrase cryptsetup""",
    "cipher": """encrypt encrypted decrypt crypt cipher aes hmac bcrypt hashpw signing signer fernet jwt rand
        sign generated temporary""",
    "user": "user users username admin administrator root superuser account accounts email sa guest",
    "id": """id ids uid uuid guid hash sha digest checksum integrity etag commit commits blob revision rev fingerprint
        thumbprint trace traceparent span nonce cursor kid tenant transaction tx address boundary snapshot""",
    "public": """public pub pubkey publishable certificate cert peer rsa ecdsa ed gpg websocket idempotency cache page
        request partition site verification signature arn refs head container job build order tracking serial call""",
    "label": """name host hostname server database db dbname model version file path dir bucket region project branch
        image namespace profile realm type class algorithm method provider backend driver alias table title tag""",
    "code word": "def import from class self return const let var func fn new assert await lambda raise",
}
_TOPIC_OF_WORD = {word: topic for topic in reversed(_WORDS) for word in word_set(_WORDS[topic])}
# Inside a longer word too, as in `smbpasswd` and `setPasswordHash`.
_MENTION = re.compile("passw|passph|secret|credential|login$|community$")
NAME = re.compile(r"[A-Za-z][\w-]{0,60}+", re.ASCII)
_NAME_AND_NEXT = re.compile(rf"({NAME.pattern})(?=(?: ([A-Za-z]{{2,20}}+)(?![\w-]))?)", re.ASCII)
# These are worth a search of the lines around them.
STRONG = frozenset({"password", "key", "token", "login", "cipher", "code"})
TELLING = STRONG | {"vague", "user", "mention"}
# Lines are searched where one of these stands in a name of a telling topic.
CUES = (
    "assw|pass|pw|psk|mdp|secr|secure|cred|auth|key|token|jwt|bearer|mnemonic|phrase|pin|otp|mfa|code is|code:|codes"
    "|_licen|wallet|wifi|wpa|community|srf|session|seed|salt|pepper|cookie|private|login|logon|signin|identif"
    "|unlock|unseal|connect|ssh|ftp|smtp|imap|ldap|vpn|ssid|kinit|vault|recovery|protected|crypt|cipher|aes|hmac|fernet"
    "|user|admin|root:|account|_api|zugang"
)


@lru_cache(256)
def topics_in(line: str) -> tuple[str, ...]:
    """One for each name. In "password reset" and "key size" the credential is only mentioned."""
    topics = []
    for name, following in _NAME_AND_NEXT.findall(line):
        topic = "login" if following == "in" and name.lower() in ("log", "sign") else topic_of(name)
        is_mentioned = following and topic in ("password", "key", "token", "vague") and is_about(following.lower())
        topics.append("mention" if is_mentioned else topic)
    return tuple(topics)


@lru_cache(8192)
def topic_of(name: str) -> str:
    """Empty for most names. The last word says the most, as in `token_id`."""
    if not (words := words_of(name)):
        return ""
    last, meaning = _TOPIC_OF_WORD.get(name.lower()) or _TOPIC_OF_WORD.get(words[-1], ""), meaning_of(name)
    if last == "code" and len(words) > 1 and _TOPIC_OF_WORD.get(words[-2]) not in STRONG:
        return ""
    if words[-2:] == ["secret", "id"]:
        # As Vault and Consul call one.
        return "key"
    if words[-2:] == ["password", "hash"]:
        return "mention"
    if last == "password" or (last in ("id", "label") and meaning < Meaning.KEY):
        return last
    others = [topic for word in reversed(words) if (topic := _TOPIC_OF_WORD.get(word))]
    is_a_weak_key = meaning < Meaning.KEY and words[-1] in ("key", "keys", "token", "tokens")
    if is_a_weak_key and (harmless := next((topic for topic in others if topic in ("public", "id")), "")):
        return harmless
    if meaning and not (meaning is Meaning.LIKELY and last == "login"):
        return _BY_MEANING[meaning]
    if not last and _MENTION.search(name.lower()):
        return "mention" if is_about(words[-1]) else "token"
    if "key" in words[:-1] and not is_about(words[-1]):
        return last or "vague"
    return last or next((topic for topic in others if topic in ("token", "login", "cipher")), "")
