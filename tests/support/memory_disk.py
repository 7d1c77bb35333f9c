"""Where tests keep their files. On a disk, making, syncing and deleting them is a good part of their time."""

import os
import sys
import tempfile


def _in_memory():
    """None where there is no such folder, or it is small or runs no programs, as in most containers."""
    if sys.platform != "linux" or not os.access("/dev/shm", os.W_OK):
        return None
    facts = os.statvfs("/dev/shm")
    return "/dev/shm" if facts.f_bavail * facts.f_frsize > 2 << 30 and not facts.f_flag & os.ST_NOEXEC else None


_PARENT = _in_memory()


def quick_folder():
    return tempfile.TemporaryDirectory(prefix="tachograph-test-", dir=_PARENT, ignore_cleanup_errors=True)
