"""Puts the words for a password or a key into English, so that one set of rules serves every language."""

import re

from captures.credentials.cues import Lower, watch_for

_PASSWORDS = (
    "kennwort|wachtwoord|mot de passe|mot_de_passe|contraseña|contrasena|senha|hasło|haslo|heslo|jelszó|lösenord"
    "|salasana|adgangskode|şifre|kata sandi|mật khẩu|пароль|비밀번호|암호|密码|密碼|口令|パスワード"
)
_KEYS = "schlüssel|chave da api|clé api|clave api|токен|密钥|密鑰|秘钥|令牌|ключ api|api-ключ|apiキー|api 키"
_WORDS = f"{_PASSWORDS}|{_KEYS}".split("|")
ASCII_WORDS = watch_for(filter(str.isascii, _WORDS))
FOREIGN = re.compile(f"(?:(?P<password>{_PASSWORDS})|{_KEYS})(?P<link>[是为為は])?", re.IGNORECASE)


def has_foreign_words(text: str, lower: Lower) -> bool:
    if text.isascii():
        return not ASCII_WORDS.isdisjoint(lower.cues)
    return any(map(text.lower().__contains__, _WORDS))


def in_english(found: re.Match[str]) -> str:
    word = "password" if found["password"] else "api_key"
    # Chinese and Japanese put no space between words.
    gap = " " if found[0][-1] >= "\u3000" else ""
    return gap + (word.upper() if found[0].isupper() else word) + (": " if found["link"] else gap)
