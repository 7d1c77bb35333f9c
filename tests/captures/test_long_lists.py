"""Masking a long request by its stretches gives what masking it whole does."""

import json
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from captures import long_lists
from captures.long_lists import LongLists
from captures.masking import MASK, Masker

# Nothing in its look gives it away.
SECRET = "madeupfalcon"
PAD = "x" * long_lists._LONG_BYTES
ITEMS = st.sampled_from([1, 12, "é]", '",', None, [], {"messages": [1]}, {"password": SECRET}, f"it is {SECRET}"])
BODIES = st.lists(st.tuples(st.integers(0, 12), st.lists(ITEMS, max_size=6)), min_size=1, max_size=6)


@given(BODIES, st.sampled_from([None, 1]), st.sampled_from(["messages", "input"]))
def test_each_of_a_row_of_bodies_is_masked_as_if_whole(changes, indent, name):
    by_stretch, whole, items = Masker(), Masker(), []
    for kept, added in changes:
        items = items[:kept] + added
        body = json.dumps({"a": 1, name: items, "z": [2]}, indent=indent, ensure_ascii=False).encode()
        with mock.patch.multiple(long_lists, _LONG_BYTES=0, _STRETCH_BYTES=9, _SETTLED_BYTES=30):
            by_stretch.learn_body(body)
            masked = by_stretch.body(body)
        whole.learn_body(body)
        assert masked == whole.body(body)


def test_a_credential_that_is_learnt_later_is_masked_in_a_stretch_that_was_seen_before():
    masker, body = Masker(), json.dumps({"messages": [f"it is {SECRET}", PAD, "end"]}).encode()
    assert masker.body(body) == body
    masker.learn({"password": SECRET})
    assert json.loads(masker.body(body)) == {"messages": [f"it is {MASK}", PAD, "end"]}


def test_a_credential_that_the_list_gives_away_is_masked_after_it():
    body = json.dumps({"messages": [{"password": SECRET}, PAD], "tools": [f"it is {SECRET}"]}).encode()
    assert json.loads(Masker().body(body))["tools"] == [f"it is {MASK}"]


@pytest.mark.parametrize(
    "form",
    [
        '{"a": {"messages": ["%s"]}}',
        '{"messages": ["%s"], "messages": [1]}',
        '[{"messages": ["%s"]}]',
        '{"messages": ["%s" 1]}',
        '{"messages": ["%s"]',
        '{"messages": [], "a": "%s"}',
    ],
)
def test_only_the_list_of_a_whole_object_is_cut(form):
    assert LongLists().cut((form % PAD).encode()) is None
