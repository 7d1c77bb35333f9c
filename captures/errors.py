"""Errors that a user can cause and fix. Each message is one line: the cause, then the fix.

TachographError
├── BadInput            a file or a value that the user gave cannot be used
├── NotFound            no such session or turn
└── StoreError
    ├── StoreRefused    not a store, or one from a newer version
    ├── StoreDamaged    stored bytes fail their check
    └── StoreUnavailable  full, locked or read-only: worth trying again
"""


class TachographError(Exception):
    pass


class BadInput(TachographError):
    pass


class NotFound(TachographError, LookupError):
    pass


class StoreError(TachographError):
    pass


class StoreRefused(StoreError):
    pass


class StoreDamaged(StoreError):
    pass


class StoreUnavailable(StoreError):
    pass
