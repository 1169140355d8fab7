import pytest

from dispatcher.common.errors import Invalid
from dispatcher.contract import addresses


@pytest.mark.parametrize(
    "pasted",
    [
        " Bob@Example.com,\n",
        "bob@example.com.",
        "<bob@example.com>;",
        "'bob@example.com'",
        "\u201cbob@example.com\u201d",
        "MAILTO:bob%40example.com?subject=Hello,%20you",
        "Bob Müller <bob@example.com>",
        "Müller, Bob<bob@example.com>",
        '"bob@old.example" <bob@example.com>',
        "bob@example.com (Bob Müller)",
        "bob@example.com<mailto:bob@example.com>",
        "[bob@example.com](mailto:bob@example.com)",
        "\u202abob@example.com\u202c\u200b",
        "bob\uff20example.com\u3001",
    ],
)
def test_a_pasted_address_is_the_bare_one(pasted):
    assert addresses.read_one(pasted) == "bob@example.com"


@pytest.mark.parametrize(
    "address",
    [
        "o'neil+ops@example.com",
        "root@localhost",
        "用户@例子.中国",
        "a%41@b.c",
        "a@डाक.भारत",
        "a@x-1.münchen.de",
    ],
)
def test_an_unusual_address_is_left_alone(address):
    assert addresses.read_one(address) == address


@pytest.mark.parametrize(
    ("typed", "said"),
    [
        ("bob@example.com, ann@example.com", "has 2 addresses"),
        ("bob@example.com<ann@example.com>", "has 2 addresses"),
        ("Bob <bob@example.com>; Ann <ann@example.com>", "has 2 addresses"),
        *(
            (each, "such as")
            for each in ("", "bob", "bob smith@example.com", "to:bob@example.com", "a\0@b.c")
        ),
    ],
)
def test_what_is_not_clearly_one_address_is_refused(typed, said):
    with pytest.raises(Invalid, match=said):
        addresses.read_one(typed)


@pytest.mark.parametrize(
    "typed",
    [
        *(
            "«bob@example.com»",
            "{bob@example.com}",
            "*bob@example.com*",
            "bob@example.com…",
            "bob@example.com|",
        ),
        *("bob@example.com#", "bob@example..com", "bob@.example.com", "bob@example.com-", "bob@example.com_"),
    ],
)
def test_an_address_needs_a_real_domain(typed):
    with pytest.raises(Invalid, match="needs a domain"):
        addresses.read_one(typed)


def test_a_list_loses_names_and_repeats_but_no_mistake():
    typed = (
        '"Lee, Ann" <Ann@a.example>; mailto:ops@a.example\r\nbob\nann@a.example x@a.example Cy <cy@a.example>'
    )
    assert addresses.read_list(typed) == [
        *("ann@a.example", "ops@a.example", "bob", "x@a.example", "cy@a.example")
    ]
