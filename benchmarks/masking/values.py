"""Fills the marks of a form with made-up values.

<pw> is a password with punctuation, <word> one of letters and digits, and <lower> one of small letters alone. <snake>
has underscores between its words, and <phrase> spaces. <short> is one word and a small number, as most leaked passwords
are. <uuid> and the likes of <hex32> are random.
"""

import re
import string
import uuid
from pathlib import Path
from random import Random

_MIXED = string.ascii_letters + string.digits
_ALPHABETS = {
    "hex": "0123456789abcdef",
    "mixed": _MIXED,
    "alpha": string.ascii_letters,
    "upper": string.ascii_uppercase + "234567",
    "base": _MIXED + "+/",
    "digits": string.digits,
}
_MARK = re.compile(rf"<(pw|word|short|phrase|lower|snake|uuid|(?:{'|'.join(_ALPHABETS)})\d+)>")
_WORDS = Path(__file__).with_name("words.txt").read_text().partition("\n")[2].split()
_NAMES = """aaliyah ahmed aisha akira alejandro amelia ananya andrea anthony arjun ashley bailey beatriz bella bjorn
    buster camille carlos charlie chelsea chiara chloe daisy daniel dmitri elena emily fatima felix francesco freya
    george giulia gizmo hannah hassan hiroshi ingrid isabel jasmine jennifer jessica jordan joshua julia kasia kenji
    kwame lars leila lucas maggie marek maria matthew mehmet michael milo molly natasha nicole nikolai oliver olga
    oscar pablo priya rahul robert rocky sakura samantha sanjay sophie stefan teddy thomas tigger valentina xavier yusuf
    arsenal barcelona batman berlin brooklyn chicago dakota ferrari gandalf hogwarts juventus lakers liverpool london
    madrid matrix metallica mumbai mustang naruto nirvana pikachu porsche snoopy starwars sydney toronto yankees
    acme contoso globex initech northwind""".split()
_FAVOURITES = """password welcome letmein changeme admin secret summer winter spring autumn iloveyou sunshine princess
    football baseball monkey dragon master shadow trustno hunter superman freedom whatever january october""".split()
_WALKS = "qwerty qwertyuiop asdfgh asdfghjkl zxcvbnm qazwsx qweasd qweasdzxc azerty poiuyt".split()
_WALKS_WITH_DIGITS = "1qaz2wsx 1q2w3e4r q1w2e3r4t5 zaq12wsx 123qweasd qwe123asd abcd1234 a1b2c3d4 1234qwer".split()
_LEET = dict(zip("aeiost", "431057", strict=True))
_SIGNS = "!!!@@##$$%&*^?+"


def filled(form: str, chooser: Random) -> tuple[str, list[tuple[int, int]]]:
    """Returns the text, and where each value starts and ends in it."""
    text, spans = "", []
    for place, piece in enumerate(_MARK.split(form)):
        if place % 2:
            piece = made_up(piece, chooser)
            spans.append((len(text), len(text) + len(piece)))
        text += piece
    return text, spans


def made_up(kind: str, chooser: Random) -> str:
    if sized := re.fullmatch(r"([a-z]+)(\d+)", kind):
        return "".join(chooser.choices(_ALPHABETS[sized[1]], k=int(sized[2])))
    if kind == "uuid":
        return str(uuid.UUID(int=chooser.getrandbits(128), version=4))
    if kind == "phrase":
        return " ".join(chooser.sample(_WORDS, chooser.choice([4, 4, 5, 6])))
    if kind == "short":
        return _base(chooser).ljust(6, "1") + str(chooser.choice([1, 1, 2, 7, 12, 69, 99, 123, "01"]))
    shapes = {"pw": _with_signs, "word": _with_digits, "lower": _of_letters, "snake": _with_underscores}[kind]
    while len(value := chooser.choice(shapes(chooser))) < 8:
        pass
    return value


def _base(chooser: Random) -> str:
    return chooser.choice(chooser.choices([_WORDS, _NAMES, _FAVOURITES], [6, 3, 1])[0])


def _number(chooser: Random) -> str:
    years = [chooser.randrange(1960, 2031), chooser.randrange(2018, 2031)]
    return str(chooser.choice([*years, chooser.randrange(10, 100), chooser.randrange(10_000), 1, 123, 1234, "007"]))


def _leet(word: str, chooser: Random, letters: dict[str, str] = _LEET) -> str:
    changed = word[0] + "".join(letters.get(one, one) if chooser.random() < 0.7 else one for one in word[1:])
    return changed if changed != word else f"{word}1"


def _with_signs(chooser: Random) -> list[str]:
    first, second, number = _base(chooser), _base(chooser), _number(chooser)
    sign, other = chooser.choices(_SIGNS, k=2)
    noise = "".join(chooser.choices(_MIXED + "!#$%&*@^-_+", k=chooser.randrange(8, 18)))
    return [
        f"{first.title()}{number}{sign}",
        f"{first.title()}{sign}{number}",
        f"{first}{sign}{number}",
        f"{first.title()}{sign}{number}{chooser.choice('!?+-_(')}{second}",
        f"{first.title()}{sign}{second.title()}{number}",
        f"{first.title()}{second.title()}{sign}",
        f"{first.title()}-{second.title()}-{number}{sign}",
        f"{_leet(first.title(), chooser, _LEET | {'a': '@', 's': '$'})}{sign}{number}",
        f"{_leet(first, chooser)}{sign}{_leet(second.title(), chooser)}{other}",
        f"{chooser.choice(_WALKS + _WALKS_WITH_DIGITS).capitalize()}{sign}{number}",
        f"{chooser.choice(string.ascii_letters)}{noise[:3]}{sign}{noise[3:]}",
    ]


def _with_digits(chooser: Random) -> list[str]:
    first, second, number = _base(chooser), _base(chooser), _number(chooser)
    return [
        f"{first}{number}",
        f"{first.title()}{number}",
        f"{first}{second}{number}",
        f"{first.title()}{second}{number}",
        f"{first.title()}{second.title()}{number}",
        f"{first}{number}{second.title()}",
        _leet(first + second, chooser),
        _leet(first.title(), chooser) + number,
        chooser.choice([chooser.choice(_WALKS) + number, chooser.choice(_WALKS_WITH_DIGITS)]),
    ]


def _of_letters(chooser: Random) -> list[str]:
    first, second, third = (_base(chooser) for _ in range(3))
    opening = chooser.choice(["my", "ilove", "the", "super", "go"])
    return [*[first + second] * 4, first + second + third, opening + first, chooser.choice([first, *_WALKS[:3]])]


def _with_underscores(chooser: Random) -> list[str]:
    first, second, third = (_base(chooser) for _ in range(3))
    return [*[f"{first}_{second}"] * 2, f"{first}_{second}_{third}", f"{first}_{second}_{_number(chooser)}"]
