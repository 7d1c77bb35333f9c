"""The small packed columns of an exchange. All of this is part of the store's format, the dictionaries included."""

import math
import struct
from itertools import accumulate
from operator import sub

from captures.errors import StoreDamaged
from captures.zstd import zstd

# What the details of most exchanges have in common. A frame counts back from its end, so more may go at its start.
_USUAL_DETAILS = zstd.ZstdDict(
    b'"unknown_tool"],"max_backend_errors":,"max_turns":,"max_session_tokens":,"max_wall_time":,"max_repeats":'
    b'"]],"clock":"","uptime_s":,"limits":{"max_errors":"]],"held_ns":,"connect_ns":'
    b'"overrides":{"model":"","temperature":0,"seed":0,"max_tokens":,"stream_options":{"include_usage":true}},'
    b'"limits":{"max_errors":,"error_kinds":["invalid_json","schema_violation","tool_error","truncated_call",'
    b'"unknown_tool"]},"run":"run-","history_is_borrowed":true,"suspect":["the proxy itself ran "],'
    b'["anthropic-version","2023-06-01"],["Connection","[redacted]"],["Keep-Alive","[redacted]"],'
    b'["User-Agent","OpenAI/Python "],["X-Stainless-Lang","[redacted]"],["X-Stainless-Package-Version","[redacted]"],'
    b'["X-Stainless-OS","[redacted]"],["X-Stainless-Arch","[redacted]"],["X-Stainless-Runtime","[redacted]"],'
    b'["X-Stainless-Runtime-Version","[redacted]"],["X-Stainless-Async","[redacted]"],["x-stainless-retry-count","0"],'
    b'["x-stainless-read-timeout","[redacted]"],["Accept","application/json"],["Content-Length",""],'
    b'["Server","llama.cpp"],["Access-Control-Allow-Origin","[redacted]"],["server","uvicorn"],'
    b'["Cache-Control","no-cache"],["content-type","text/event-stream; charset=utf-8"],"named_session":"","label":"",'
    b'{"request_headers":[["Content-Type","application/json"],["Authorization","[redacted]"],["Accept","*/*"],'
    b'["Accept-Encoding","gzip, deflate, br, zstd"],["User-Agent","Python/3.11 aiohttp/3.1"]],'
    b'"response_headers":[["Content-Type","text/event-stream"],["Date","Mon, 01 Jan 2027 00:00:00 GMT"],'
    b'["Server","Python/3.11 aiohttp/3.1"]],"connect_ns":,"duration_ns":',
    is_raw=True,
)
# What replies have in common, by API: Ollama's, Messages, Responses and chat completions.
USUAL_REPLY = zstd.ZstdDict(
    b'{"model":"","created_at":"2027-01-01T00:00:00.000000000Z","message":{"role":"assistant","content":"",'
    b'"thinking":""},"done":false}\n"done":true,"done_reason":"stop","total_duration":,"load_duration":,'
    b'"prompt_eval_count":,"prompt_eval_duration":,"eval_count":,"eval_duration":}\n'
    b'event: message_start\ndata: {"type":"message_start","message":{"id":"msg_","type":"message","stop_sequence":null,'
    b'event: content_block_start\ndata: {"type":"content_block_start","index":0,"content_block":{"type":"tool_use",'
    b'event: content_block_delta\ndata: {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"'
    b'"input_json_delta","partial_json":"content_block_stop"message_delta","delta":{"stop_reason":"end_turn"'
    b'event: message_stop\n"usage":{"input_tokens":,"cache_read_input_tokens":,"output_tokens":'
    b'event: response.created\ndata: {"type":"response.completed","response":{"id":"resp_","status":"in_progress",'
    b'event: response.output_item.added\n"response.content_part.done","response.function_call_arguments.delta",'
    b'event: response.output_text.delta\n"sequence_number":,"item_id":"","output_index":0,"content_index":0,"call_id":'
    b'"timings":{"cache_n":,"prompt_n":,"prompt_ms":,"prompt_per_token_ms":,"prompt_per_second":,"predicted_n":,'
    b'"predicted_ms":,"predicted_per_token_ms":,"predicted_per_second":}'
    b'data: {"choices":[{"finish_reason":null,"index":0,"delta":{"reasoning_content":""}}],"system_fingerprint":"'
    b'data: {"id":"chatcmpl-","object":"chat.completion.chunk","created":,"model":"","choices":[{"index":0,"delta":'
    b'{"role":"assistant","content":""},"logprobs":null,"finish_reason":null}]}\n\n'
    b'"delta":{"tool_calls":[{"index":0,"id":"call_","type":"function","function":{"name":"","arguments":"{\\"'
    b'"delta":{},"finish_reason":"tool_calls"}],"usage":{"prompt_tokens":,"completion_tokens":,"total_tokens":,'
    b'"prompt_tokens_details":{"cached_tokens":}}\n\ndata: [DONE]\n\n',
    is_raw=True,
)
_CHECKED: dict[int, int] = {zstd.CompressionParameter.checksum_flag: 1, zstd.CompressionParameter.compression_level: 1}
# Kept, since making a compressor takes longer than compressing a few kilobytes.
_PLAIN, _DETAILS = zstd.ZstdCompressor(options=_CHECKED), zstd.ZstdCompressor(None, _CHECKED, _USUAL_DETAILS)
_WIDTH = 8


def pack(data: bytes) -> bytes:
    return _PLAIN.compress(data, zstd.ZstdCompressor.FLUSH_FRAME)


def unpack(packed: bytes, what: str, dictionary: zstd.ZstdDict | None = None) -> bytes:
    try:
        return zstd.decompress(packed, dictionary)
    except (zstd.ZstdError, TypeError) as error:
        raise StoreDamaged(f"{what} are damaged") from error


def pack_details(details: bytes) -> bytes:
    return _DETAILS.compress(details, zstd.ZstdCompressor.FLUSH_FRAME)


def unpack_details(packed: bytes, exchange_id: str) -> bytes:
    return unpack(packed, f"the details of exchange {exchange_id}", _USUAL_DETAILS)


def pack_reads(reads: list[tuple[int, int]]) -> bytes:
    """Little-endian int64: the unit of the times, the offsets, then the times, each less the number before it.

    The first bytes of all the numbers come first, then the second, so that their zeros stand together.
    """
    ends, times = zip(*reads, strict=True) if reads else ((), ())
    unit = math.gcd(*times) or 1
    values = [unit, *ends, *[time // unit for time in times]]
    steps = struct.pack(f"<{len(values)}q", *map(sub, values, [0, *values]))
    return pack(b"".join([steps[place::_WIDTH] for place in range(_WIDTH)]))


def unpack_reads(packed: bytes) -> list[tuple[int, int]]:
    planes = unpack(packed, "the read times of an exchange")
    count, steps = len(planes) // _WIDTH, bytearray(len(planes))
    if len(planes) % (2 * _WIDTH) != _WIDTH:
        raise StoreDamaged("the read times of an exchange are damaged")
    for place in range(_WIDTH):
        steps[place::_WIDTH] = planes[place * count : (place + 1) * count]
    unit, *values = accumulate(struct.unpack(f"<{count}q", steps))
    return [(end, time * unit) for end, time in zip(values[: count // 2], values[count // 2 :], strict=True)]
