"""What Python source does and imports, whatever its comments, docstrings and layout."""

import ast
from collections.abc import Iterator
from functools import lru_cache
from itertools import groupby

from tgsweep.errors import InputError
from tgsweep.settings import digest

_ONLY_AS_A_SCRIPT = {"__name__ == '__main__'", "'__main__' == __name__"}
_UNUSED_FIELDS = {"kind", "type_comment", "type_ignores"}


@lru_cache(maxsize=256)
def fingerprint(text: str) -> str:
    """A hash of what the source does when it is imported. It is the same in every Python."""
    try:
        tree = ast.parse(text)
    except SyntaxError as error:  # on a node with an older Python, or in a damaged folder
        raise InputError(f"this Python cannot read the model's code: {error}") from error
    names = {getattr(node, "id", None) or getattr(node, "attr", None) for node in _walk(tree)}
    return digest(list(_outline(tree, docstrings=bool(names & {"__doc__", "getdoc"}))))


def imports(text: str, package: tuple[str, ...]) -> Iterator[str]:
    """Yields the absolute names that a module of `package` imports, in functions too."""
    for node in _walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) + 1 - node.level] if node.level else ()
            for alias in node.names:  # which may be a module
                yield ".".join(filter(None, [*base, node.module, alias.name]))


def strings(text: str) -> Iterator[str]:
    return (each for node in _walk(ast.parse(text)) if (each := _string(node)))


def _walk(tree: ast.AST) -> Iterator[ast.AST]:
    """Yields the nodes that an import can reach."""
    pending = [tree]
    while pending:
        yield (node := pending.pop())
        pending += _on_import([*ast.iter_child_nodes(node)])


def _outline(tree: ast.AST, docstrings: bool) -> Iterator[str]:
    """Spells out a tree. Empty fields are left out, since each Python adds some."""
    pending: list[object] = [tree]
    while pending:
        if isinstance(item := pending.pop(), ast.AST):
            fields = {
                name: _essentials(item, value, docstrings) if isinstance(value, list) else value
                for name, value in sorted(ast.iter_fields(item))
                if name not in _UNUSED_FIELDS and (value or name != "is_lazy")  # 0 since 3.15
            }
            filled = {name: value for name, value in fields.items() if value not in (None, [])}
            yield f"{type(item).__name__}({','.join(filled)})"
            pending += filled.values()
        elif isinstance(item, list):
            yield f"[{len(item)}]"
            pending += item
        else:
            yield hex(item) if type(item) is int else ascii(item)


def _essentials(parent: ast.AST, items: list[ast.AST], docstrings: bool) -> list[object]:
    if isinstance(parent, ast.JoinedStr):  # whose text each Python splits in its own way
        parts: list[object] = []
        for is_text, group in groupby(items, lambda item: isinstance(item, ast.Constant)):
            run = list(group)
            parts += filter(None, ["".join(map(_string, run))] if is_text else run)
        return parts
    return [
        item
        for item in _on_import(items)
        if not isinstance(item, ast.Pass)
        and (docstrings or not (isinstance(item, ast.Expr) and type(item.value) is ast.Constant))
    ]


def _on_import(items: list[ast.AST]) -> Iterator[ast.AST]:
    for item in items:
        if isinstance(item, ast.If) and ast.unparse(item.test) in _ONLY_AS_A_SCRIPT:
            yield from item.orelse
        else:
            yield item


def _string(node: ast.AST) -> str:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""
