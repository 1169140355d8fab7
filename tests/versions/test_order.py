"""The order of labels, and the shape that a version gets."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dispatcher.contract.versions import in_order, is_later, natural_order, shape_for

LABELS = st.text("abAB019._-", min_size=1, max_size=32)


@pytest.mark.parametrize(
    "labels",
    [
        ["v1", "v2", "v10", "v100"],
        ["2026-09-30", "2026-10-01", "2026-10-01.1", "2027-01-01"],
        ["1", "1.2", "1.10", "2"],
        ["v2", "V3", "v4"],
        ["v01", "v1", "v02"],
        ["2027-01-01", "beta", "v1"],
    ],
)
def test_labels_sort_as_people_read_them(labels):
    assert in_order(reversed(labels)) == labels


@given(st.integers(0, 10**20), st.integers(0, 10**20), st.sampled_from(["", "v", "1."]))
def test_numbers_sort_by_value(one, other, prefix):
    assert is_later(f"{prefix}{one}", f"{prefix}{other}") == (one > other)


@given(st.dates(), st.dates())
def test_dates_sort_as_dates(one, other):
    assert is_later(one.isoformat(), other.isoformat()) == (one > other)


@given(st.lists(LABELS, unique=True, max_size=10), st.randoms())
def test_the_order_does_not_depend_on_how_they_were_given(labels, random):
    assert in_order(random.sample(labels, len(labels))) == in_order(labels)


@given(st.lists(LABELS, unique=True, max_size=10), LABELS)
def test_a_version_gets_the_newest_shape_at_or_before_it(labels, version):
    # Labels that differ only in case or leading zeros name one version.
    same = in_order(each for each in labels if natural_order(each)[0] == natural_order(version)[0])
    if same and version not in same:
        assert shape_for(version, labels) == same[-1]
        return
    ordered = [None, *in_order({*labels, version})]
    assert shape_for(version, labels) == ordered[ordered.index(version) - (version not in labels)]
    assert shape_for(None, labels) is None
