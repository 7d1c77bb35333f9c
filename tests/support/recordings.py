"""Sessions to replay, and backends to replay them on."""

from tests.support.backend import document
from tests.support.wire import CHAT, call, call_reply, called, request, result, system, text_reply, usage, user


def recorded_call(turn):
    return call(arguments={"title": f"book {turn}"}, id=f"recorded_{turn}")


def record_session(bench, name, turns=3, think_s=0, **fields):
    """Each turn but the last calls a tool."""
    history = [system("Today is Monday, March 2, 2026."), user(f"Task {name}")]
    for turn in range(turns):
        reply = call_reply(recorded_call(turn), usage=usage(50, 5)) if turn < turns - 1 else text_reply("Done.")
        bench.put(request(*history), reply, name, started_at=1000 + turn * think_s + turn / 20, **fields)
        history += [called(recorded_call(turn)), result(f"shelf {turn}", f"recorded_{turn}")]


def turn_of(received):
    return sum(message["role"] == "assistant" for message in received.json["messages"])


def is_turn(received):
    return received.path == CHAT and "tools" in received.json


def turns_sent(backend):
    return [received for received in backend.received if is_turn(received)]


def agreeing(turn, turns=3):
    made = call(arguments=f'{{ "title": "book {turn}" }}', id=f"own_{turn}")
    return call_reply(made, usage=usage(50, 5, cached=10)) if turn < turns - 1 else text_reply("Finished.")


def model_server(answer=agreeing, models=("served",), delay=0):
    """`answer` gives the steps of a turn, from its number counted from 0."""

    def reply(received):
        if received.path == "/v1/models":
            return document({"data": [{"id": name} for name in models]})
        if received.path != CHAT:
            return document({"version": "9.9"}) if received.path == "/version" else document({}, 404)
        return [delay, *answer(turn_of(received))] if is_turn(received) else text_reply("OK")

    return reply
