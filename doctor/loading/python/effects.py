"""What statements could do, read from their syntax alone. It stands in for them where they may or may not run."""

import ast
from collections.abc import Iterable

from msgspec import Struct

from .operations import MUTATORS
from .source import ImportLine, import_line

_WITHOUT_EFFECT = frozenset({ast.Constant, ast.Load, ast.Store})  # most nodes are these


class Effects(Struct):
    bound: set[str] = set()  # names that are bound or deleted
    changed: set[str] = set()  # names of containers whose content changes
    imports: list[ImportLine] = []
    jumps: bool = False  # it may return, or leave a round of a loop around it


def effects_of(nodes: Iterable[ast.AST]) -> Effects:
    effects = Effects()
    pending = [(node, False) for node in nodes]
    while pending:
        node, in_loop = pending.pop()
        while isinstance(node, ast.Attribute):
            node = node.value
        match node:
            case ast.Lambda():
                continue
            case ast.Name():
                if not isinstance(node.ctx, ast.Load):
                    effects.bound.add(node.id)
                continue
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                effects.bound.add(node.name)
                continue
            case ast.Import() | ast.ImportFrom():
                effects.imports.append(line := import_line(node))
                effects.bound.update(variable for variable, _ in line.bindings())
                continue
            case ast.Return():
                effects.jumps = True
            case ast.Break() | ast.Continue() if not in_loop:
                effects.jumps = True
            case ast.Subscript(ctx=ast.Store() | ast.Del()):
                effects.changed.add(_root_name(node))
            case ast.Call(func=ast.Attribute(attr=method)) if method in MUTATORS:
                effects.changed.add(_root_name(node.func))
        in_loop = in_loop or isinstance(node, ast.For | ast.While)
        pending += [(child, in_loop) for child in ast.iter_child_nodes(node) if type(child) not in _WITHOUT_EFFECT]
    return effects


def _root_name(node: ast.expr) -> str:
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return node.id if isinstance(node, ast.Name) else ""
