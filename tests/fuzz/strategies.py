"""Inputs that are nearly right, since wholly random ones fail at a reader's first check."""

import copy

from hypothesis import strategies as st

AWKWARD = (
    *("", " ", "*", "<<", "~", "~nobody/x", "..", "/", "a\0b", "x" * 300, "\ud800", "\u202e", "²", "=1+1"),
    *("s3://", "(", "[a"),
    *("0", "-1", "1", "2", "0.5", "1e999", "nan", "inf", "9" * 30, "9" * 5000, "true", "null", "(a{99999999999})"),
)  # fmt: skip

words = st.sampled_from(AWKWARD) | st.text(max_size=8)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | words,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=3),
    max_leaves=5,
)


def _entries(tree):
    for key, value in tree.items() if isinstance(tree, dict) else enumerate(tree):
        yield tree, key
        if isinstance(value, dict | list):
            yield from _entries(value)


@st.composite
def altered(draw, tree, keys=words):
    """A copy of nested dictionaries and lists, with a few entries replaced, removed, added or moved."""
    tree = copy.deepcopy(tree)
    for _ in range(draw(st.integers(1, 3))):
        if not (entries := list(_entries(tree))):
            break
        (parent, key), (other, other_key) = (entries[draw(st.integers(0, len(entries) - 1))] for _ in range(2))
        value = draw(words | values | st.just(copy.deepcopy(other[other_key])))
        match draw(st.sampled_from(["replace", "remove", "add"])):
            case "remove":
                del parent[key]
            case "add" if isinstance(parent, dict):
                parent[draw(keys)] = value
            case _:
                parent[key] = value
    return tree


@st.composite
def spliced(draw, data):
    """Bytes with a few stretches cut out or put in."""
    delimiters = st.sampled_from(
        [b'"', b"\n", b"\r", b",", b";", b"\0", b"\xff", b": ", b"- ", b"&a ", b"*a", b"{", b"["]
    )
    for _ in range(draw(st.integers(1, 4))):
        offset, cut = draw(st.integers(0, len(data))), draw(st.integers(0, 8))
        inserted = draw(
            delimiters | st.binary(max_size=4) | words.map(lambda word: word.encode(errors="surrogatepass"))
        )
        data = data[:offset] + inserted + data[offset + cut :]
    return data
