"""However small the windows, following a list's cursors gives each of its rows once, in order."""

from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dispatcher.db import paging, windows
from tests.lists.filters import can_ask, completed, listings
from tests.lists.skewed_log import SkewedLog

LOG = SkewedLog(60)
LISTINGS = listings(LOG)


@pytest.fixture(scope="module")
def services(open_services):
    opened = open_services()
    LOG.store(opened.database)
    return opened


@pytest.mark.slow
@pytest.mark.parametrize("name", LISTINGS)
def test_cursors_lead_through_every_match_in_both_directions(services, name):
    listing = LISTINGS[name]

    @settings(max_examples=4 + len(listing.filters) ** 2 // 4)
    @given(
        st.data(),
        st.sampled_from(listing.actors),
        st.integers(2, 12),
        st.lists(st.integers(1, 9), min_size=1, max_size=3),
    )
    def check(data, actor, limit, sizes):
        names = data.draw(st.permutations(list(listing.filters)))[: data.draw(st.sampled_from([2, 1, 3]))]
        filters = completed(
            {each: data.draw(st.sampled_from(listing.filters[each].values)) for each in names}
        )
        if not can_ask(actor, filters):
            return
        expected = listing.expected(actor, filters)

        def follow(cursor, onward):
            for _ in range(len(listing.rows) + 200):
                page = listing.load(services, actor, filters, limit=limit, cursor=cursor)
                yield page
                if not (cursor := getattr(page, onward)):
                    return
            pytest.fail("The cursors never end.")

        def ids_in(pages):
            return [each.id for page in pages for each in page.data]

        with mock.patch.multiple(windows, SIZES=sizes, LARGEST=max(*sizes, 2)):
            older = list(follow(None, "next_cursor"))
            assert ids_in(older) == expected
            assert ids_in(list(follow(paging.OLDEST, "previous_cursor"))[::-1]) == expected
            if turning := [index for index, page in enumerate(older) if page.previous_cursor][:1]:
                back = list(follow(older[turning[0]].previous_cursor, "previous_cursor"))
                assert ids_in(back[::-1]) == ids_in(older[: turning[0]])
            counted = listing.load(services, actor, filters, limit=limit, with_count=True)
        assert counted.count <= len(expected) if counted.count_is_partial else counted.count == len(expected)

    check()
