"""A request that holds a pickle is the same if the pickled value is."""

import pickle
from collections import OrderedDict
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rewound.effects.codec import encode
from rewound.effects.serve.loans import key_for

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(0, 300) | st.text("ab1", max_size=2) | st.binary(max_size=1),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.tuples(inner, inner)
        | st.dictionaries(st.sampled_from("abc"), inner, max_size=3)
    ),
    max_leaves=6,
)


def key(value, protocol=5):
    return key_for("redis", "SET", encode({"args": ["name", b"!" + pickle.dumps(value, protocol)]}))


def linked(**attributes):
    row = SimpleNamespace(**attributes)
    row.rows = [row]
    return row


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_the_order_of_attributes_and_the_sharing_of_strings_do_not_count(protocol):
    word = "a word"
    one, other = linked(a=word, b=word, c=1), linked(c=1, b="".join(word), a=word)
    assert pickle.dumps(one) != pickle.dumps(other)
    assert key(one, protocol) == key(other, protocol) != key(linked(a=word, b=1, c=word), protocol)
    assert key(OrderedDict(a=1, b=2), protocol) != key(OrderedDict(b=2, a=1), protocol)


@settings(derandomize=True, max_examples=200)
@given(VALUES, VALUES)
def test_different_values_stay_different(one, other):
    assert one == other or key(one) != key(other)


def test_a_pickle_that_unfolds_without_end_or_is_cut_short_is_compared_as_it_is():
    value = ()
    for _ in range(60):
        value = value, value
    assert key(value) != key((value, 1))
    cut = [encode(pickle.dumps([1, 2, 3])[:end]) for end in range(2, 20)]
    assert len({key_for("p", "o", tree) for tree in cut}) == len(cut)
