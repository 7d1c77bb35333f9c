import gc

from captures.snapshots.records import SnapshotError
from captures.snapshots.taking import Taker
from proxy.workers.process import Parent

if __name__ == "__main__":
    # A scan makes a few objects for each file, and no cycles.
    gc.set_threshold(1_000_000)
    parent = Parent[str | SnapshotError, None]()
    taker = Taker(*parent.arguments)
    for _ in parent.messages():
        try:
            parent.send(taker.take())
        except SnapshotError as error:
            parent.send(error)
