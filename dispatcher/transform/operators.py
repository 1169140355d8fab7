"""Turns the operators in a transformation into calls of `$exact`, which long_numbers.js defines.

JavaScript cannot overload an operator, so `a + b` becomes `$exact["+"](a, b)`. Every line keeps its number.
This runs in the sandbox, so it imports nothing of the dispatcher.
"""

import re
from collections.abc import Iterator

import tree_sitter_javascript
from tree_sitter import Language, Node, Parser

_PARSER = Parser(Language(tree_sitter_javascript.language()))
_ARITHMETIC = ("+", "-", "*", "/", "%")
_BINARY = (*_ARITHMETIC, "<", "<=", ">", ">=", "==", "!=", "===", "!==")
_LONG_LITERAL = re.compile(rb"(?=.{16})(0|[1-9]\d*)(\.\d+)?")
# A target such as `totals[line.sku]`, which can be evaluated twice.
_PLAIN_TARGET = re.compile(rb"""[\w$.\[\]"'\x80-\xff]+""")
_BARE_NAME = re.compile(rb"[(\s]*([\w$\x80-\xff]+)[)\s]*")
_THROW_UNSUPPORTED = (
    b"throw 'long numbers cannot be kept exact with the syntax on line %d. Write it another way';"
)

# The bytes from a start to an end, and what takes their place.
Edit = tuple[int, int, bytes]


def rewritten(code: bytes) -> bytes:
    root = _PARSER.parse(code).root_node
    if root.has_error:
        # The engine reports a real syntax error first. It also accepts a few forms that this parser does not.
        return _THROW_UNSUPPORTED % _first_error_line(root) + code
    edits: list[Edit] = []
    waiting = [root]
    while waiting:
        node = waiting.pop()
        edits += _edits(node)
        waiting += node.named_children
    pieces, position = [], 0
    # The sort is stable, so of two calls that open at one place the outer comes first.
    for start, end, text in sorted(edits, key=lambda edit: edit[:2]):
        pieces += [code[position:start], text]
        position = end
    return b"".join([*pieces, code[position:]])


def _first_error_line(node: Node) -> int:
    while broken := next((each for each in node.children if each.has_error), None):
        node = broken
    return node.start_point.row + 1


def _edits(node: Node) -> Iterator[Edit]:
    start, end = node.byte_range
    if node.type == "number" and _LONG_LITERAL.fullmatch(digits := _text(node).replace(b"_", b"")):
        is_key = node.parent and node in map(node.parent.child_by_field_name, ("key", "name", "property"))
        yield start, end, (b' "%s"' if is_key else b' $exact.literal("%s")') % digits
    if (operator := node.child_by_field_name("operator")) is None:
        return
    name, first, last = operator.type, node.children[0], node.children[-1]
    if node.type == "binary_expression" and name in _BINARY:
        yield *operator.byte_range, b","
        # `a + b + c` is one call, since hundreds within each other would overflow the engine's stack.
        if name == "+" and _is_addition(node.parent):
            return
        yield start, start, _call("sum" if name == "+" and _is_addition(first) else name)
    elif node.type == "unary_expression" and name in ("+", "-", "typeof"):
        call = _call(f"unary {name}")
        # Only `typeof` may be asked about a name that was never declared.
        if name == "typeof" and (bare := _BARE_NAME.fullmatch(_text(last))):
            call += b'typeof %s === "undefined" ? void 0 : ' % bare[1]
        yield *operator.byte_range, call
    elif name.removesuffix("=") in _ARITHMETIC and name[-1] == "=" and _PLAIN_TARGET.fullmatch(_text(first)):
        yield *operator.byte_range, b"=%s%s," % (_call(name[:-1]), _text(first))
    else:
        return
    yield end, end, b")"


def _is_addition(node: Node | None) -> bool:
    operator = node and node.type == "binary_expression" and node.child_by_field_name("operator")
    return isinstance(operator, Node) and operator.type == "+"


def _call(name: str) -> bytes:
    return b' $exact["%s"](' % name.encode()


def _text(node: Node) -> bytes:
    return node.text or b""
