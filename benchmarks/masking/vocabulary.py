"""Writes the masker's vocabulary: the words that the most projects use.

python -m benchmarks.masking.vocabulary FOLDER...

Each entry of a folder counts as one project. The present list is from the site-packages of Hermes, LiteLLM, vLLM and
AIPerf, from npm's own packages, and from Debian's /usr/share/doc and sections 1, 5 and 8 of its manual.
"""

import gzip
import re
import sys
import textwrap
from collections import Counter
from pathlib import Path

from captures.credentials import vocabulary
from captures.credentials.vocabulary import stems_of

_SIZE = 5000
_WORD = re.compile(r"\b[a-z]{2,10}\d{1,5}\b(?<!123)|[A-Z]?[a-z]{3,16}(?![a-z])")
# These list people, whose names are what passwords are made of.
_CREDITS = re.compile("(?i)change|copyright|author|thanks|news|credit|contributor|history")
_SUFFIXES = {"", ".py", ".js", ".md", ".rst", ".txt", ".yaml", ".conf", ".gz"}
_MOST_FILES, _MOST_BYTES = 60, 60_000


def words_in(project: Path) -> set[str]:
    files = [path for path in sorted(project.rglob("*")) or [project] if path.suffix in _SUFFIXES and path.is_file()]
    files = [path for path in files if not _CREDITS.search(path.name)]
    words = set()
    for path in files[:: len(files) // _MOST_FILES + 1]:
        with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
            if b"\0" not in (data := file.read(_MOST_BYTES)):
                words.update(map(str.lower, _WORD.findall(data.decode(errors="replace"))))
    return words


def main() -> None:
    # The square root keeps one folder with many entries from outvoting the rest.
    votes: Counter[str] = Counter()
    for folder in map(Path, sys.argv[1:]):
        projects = [path for path in sorted(folder.iterdir()) if not path.name.startswith((".", "_"))]
        counts = Counter(word for project in projects for word in words_in(project))
        votes.update({word: (count - 1) ** 0.5 for word, count in counts.items()})
    common = sorted(votes, key=lambda word: (-votes[word], word))[: 2 * _SIZE]
    stems = set(common)
    kept = [word for word in common if stems.isdisjoint(stems_of(word))][:_SIZE]
    Path(vocabulary.__file__).with_name("vocabulary.txt").write_text(textwrap.fill(" ".join(sorted(kept)), 120) + "\n")


if __name__ == "__main__":
    main()
