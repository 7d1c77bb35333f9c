"""The addresses of the monitor's pages, for a `Span`'s link. Each is relative to the monitor's root."""

from urllib.parse import quote


def run_address(run: str) -> str:
    return f"run?id={quote(run)}"


def session_address(session: str) -> str:
    return f"session?id={quote(session)}"


def turn_address(session: str, number: int) -> str:
    """Its session, with that turn open."""
    return f"turn?id={quote(session)}&n={number}"


def exchange_address(exchange_id: str) -> str:
    """As `turn_address`, for a caller that has a turn's id and not its number."""
    return f"turn?exchange={quote(exchange_id)}"
