"""What a snapshot costs a turn, in a repository of 10,000 files of which three change between turns."""

import argparse
import asyncio
import random
import tempfile
import time
from itertools import pairwise
from pathlib import Path
from statistics import median

from captures.snapshots.place import place_of, size_of
from captures.snapshots.reading import Snapshots
from proxy.settings import SnapshotFolder
from proxy.workers.snapshots.link import SnapshotLink
from tests.support.folders import git, write

MAX_MS, CHANGED, FILE_BYTES = 200, 3, 2000


async def measure(root: Path, files: int, turns: int) -> None:
    chance, store = random.Random(0), root / "store"
    names = [f"package{n % 20}/module{n % 500}/file{n}.txt" for n in range(files)]
    folder = write(root / "work", {name: chance.randbytes(FILE_BYTES) for name in names} | {".gitignore": "*.log\n"})
    git(folder, "init")
    git(folder, "add", ".")
    git(folder, "-c", "gc.auto=0", "commit", "-m", "Start")
    git(folder, "gc")

    link, began = SnapshotLink(store, "s", SnapshotFolder(folder, is_required=True)), time.perf_counter()
    await link.start()
    first_s, first_bytes, times = time.perf_counter() - began, size_of(place_of(store, "s")), []
    for turn in range(turns):
        write(folder, {name: chance.randbytes(FILE_BYTES) for name in chance.sample(names, CHANGED)})
        began = time.perf_counter()
        await link.take(str(turn))
        times.append((time.perf_counter() - began) * 1e3)
    await link.finish()

    snapshots, added = Snapshots(store, "s"), (size_of(place_of(store, "s")) - first_bytes) / turns
    commits = [one.commit or "" for one in snapshots.log[:-1]]
    counts = {len(changes) for changes in snapshots.changes(list(pairwise(commits)))}
    print(
        f"The first snapshot of {files:,} files, before the agent starts: {first_s:.2f} s, {first_bytes / 1e6:.1f} MB"
    )
    print(f"Each of {turns} later ones: median {median(times):.0f} ms, slowest {max(times):.0f} ms (limit {MAX_MS})")
    print(
        f"Each found {sorted(counts)} changed files, and added {added:,.0f} bytes for {CHANGED * FILE_BYTES:,} new ones"
    )
    print(f"That is {median(times) / 1e3 / first_s:.1%} of the first's time, and {added / first_bytes:.3%} of its size")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=10_000)
    parser.add_argument("--turns", type=int, default=20)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(measure(Path(folder), options.files, options.turns))


if __name__ == "__main__":
    main()
