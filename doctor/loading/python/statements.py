"""Follows statements along the one path that they certainly take. What may or may not run is never judged."""

import ast
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache, partial

from msgspec.structs import replace

from .effects import effects_of
from .expressions import evaluate
from .frame import Frame, Function
from .idioms import TRANSPARENT_CONTEXTS, TRANSPARENT_DECORATORS, is_raised_later
from .operations import calculate
from .source import import_line
from .standard import IMPORTERS
from .values import (
    ABSENT,
    CONTAINERS,
    MAYBE,
    UNKNOWN,
    Deferred,
    ExceptionClass,
    Raised,
    Standard,
    Unknowable,
    Value,
    truth,
)

Follow = Callable[[ast.stmt, Frame], None]  # `run` or `skim`
_DEEPEST_CALL = 6
_LONGEST_FUNCTION = 150  # lines


class _Returned(Exception):
    def __init__(self, value: Value) -> None:
        self.value = value


class _Break(Exception):
    pass


class _Continue(Exception):
    pass


def run_top_level(frame: Frame, follow: Follow) -> Frame:
    source = frame.names.source
    if (nodes := source.parse(frame.start)) is None:
        words = re.findall(r"\w+", source.text_of(frame.start).decode(errors="replace"))
        return replace(frame, variables=dict.fromkeys(words, MAYBE))
    with frame.walk.afresh():
        try:
            _block(nodes, frame, follow)
        except (Unknowable, RecursionError, _Returned, _Break, _Continue):
            frame.blur(effects_of(nodes))
    return frame


def _block(nodes: Sequence[ast.stmt], frame: Frame, follow: Follow) -> None:
    for node in nodes:
        try:
            follow(node, frame)
        except Raised as error:
            if error.scope is frame.variables:
                raise
            raise error.through(frame.step(node.lineno), frame.variables) from None


def _call(
    node: ast.FunctionDef, home: Frame, arguments: list[Value], keywords: dict[str, Value], caller: Frame
) -> Value:
    signature = node.args
    if caller.depth >= _DEEPEST_CALL or not _is_followed(node):
        return caller.walk.doubt()
    positional = [parameter.arg for parameter in (*signature.posonlyargs, *signature.args)]
    defaults = [
        *zip(reversed(positional), reversed(signature.defaults), strict=False),
        *zip((parameter.arg for parameter in signature.kwonlyargs), signature.kw_defaults, strict=True),
    ]
    others = filter(None, (*signature.kwonlyargs, signature.vararg, signature.kwarg))
    variables: dict[str, Value] = dict.fromkeys((*positional, *(parameter.arg for parameter in others)), UNKNOWN)
    variables |= {name: default.value for name, default in defaults if isinstance(default, ast.Constant)}
    variables |= dict(zip(positional, arguments, strict=False))
    variables |= {name: value for name, value in keywords.items() if name in variables}
    frame = caller.enter(home, variables)
    try:
        _block(node.body, frame, run)
    except _Returned as returned:
        return returned.value
    except (Unknowable, _Break, _Continue):
        frame.blur(effects_of(node.body))
        return UNKNOWN
    return None


@lru_cache(maxsize=256)
def _is_followed(node: ast.FunctionDef) -> bool:
    """A generator runs only when it is asked, and a long function is no simple check."""
    is_short = (node.end_lineno or 0) - node.lineno <= _LONGEST_FUNCTION
    return is_short and not any(isinstance(inner, ast.Yield | ast.YieldFrom) for inner in ast.walk(node))


def skim(node: ast.stmt, frame: Frame) -> None:
    """Follows what may import. Other values are computed only if somebody asks, so their faults go unseen."""
    match node:
        case (
            ast.Assign(targets=[ast.Name(id=name)], value=value)
            | ast.AnnAssign(target=ast.Name(id=name), value=ast.expr() as value)
        ) if not _calls_importer(value, frame):
            now = replace(frame, variables=dict(frame.variables))
            frame.variables[name] = Deferred(lambda: evaluate(value, now))
        case ast.Expr() if not (_may_import(node.value, frame) or effects_of([node]).changed):
            pass
        case ast.FunctionDef():
            frame.variables[node.name] = Deferred(lambda: _function_value(node, frame))
        case ast.ClassDef():
            frame.variables[node.name] = Deferred(lambda: class_value(node, frame))
        case _:
            _branch(node, frame, skim)


def run(node: ast.stmt, frame: Frame) -> None:
    """Evaluates all that Python would."""
    match node:
        case ast.FunctionDef(args=signature):
            parameters = [*signature.posonlyargs, *signature.args, *signature.kwonlyargs]
            for expression in (*node.decorator_list, *signature.defaults, *signature.kw_defaults):
                evaluate(expression, frame)
            _annotate([node.returns, *(parameter.annotation for parameter in parameters)], frame)
            frame.variables[node.name] = _function_value(node, frame)
        case ast.ClassDef():
            for decorator in node.decorator_list:
                evaluate(decorator, frame)
            _block(node.body, frame.nested(), run)
            frame.variables[node.name] = class_value(node, frame)
        case _:
            _branch(node, frame, run)


def _branch(node: ast.stmt, frame: Frame, follow: Follow) -> None:
    match node:
        case ast.If():
            holds = truth(evaluate(node.test, frame))
            if holds is None:
                _skip([*node.body, *node.orelse], frame)
            else:
                _block(node.body if holds else node.orelse, frame, follow)
        case ast.Try():
            _try(node, frame, follow)
        case ast.For():
            _for(node, frame, follow)
        case ast.With() if all(_full_name(item.context_expr, frame) in TRANSPARENT_CONTEXTS for item in node.items):
            _skip(node.items, frame)
            _block(node.body, frame, follow)
        case _:
            _simple(node, frame)


def _simple(node: ast.stmt, frame: Frame) -> None:
    match node:
        case ast.Import() | ast.ImportFrom():
            frame.names.run_import(line := import_line(node), frame)
            frame.bind_import(line)
        case ast.Assign():
            value = evaluate(node.value, frame)
            for target in node.targets:
                frame.store(target, value)
        case ast.AnnAssign():
            _annotate([] if frame.depth else [node.annotation], frame)
            if node.value:
                frame.store(node.target, evaluate(node.value, frame))
        case ast.AugAssign(target=ast.Name(id=name)):
            before = frame.load(name)
            frame.store(node.target, calculate(type(node.op), before, evaluate(node.value, frame)))
            frame.walk.forget(before)
        case ast.Expr(value=ast.Name(id=name)) if (
            not (frame.needed_by or frame.depth) and frame.binding(name) is ABSENT
        ):
            raise Raised.of("NameError", "raised", f"name '{name}' is not defined")  # the code asks whether it is
        case ast.Expr():
            evaluate(node.value, frame)
        case ast.Raise():
            raise _exception(node, frame)
        case ast.Return():
            raise _Returned(evaluate(node.value, frame))
        case ast.Break():
            raise _Break
        case ast.Continue():
            raise _Continue
        case ast.Delete() if all(isinstance(target, ast.Name) for target in node.targets):
            for target in node.targets:
                frame.store(target, ABSENT)
        case ast.Nonlocal():
            raise Unknowable
        case ast.Pass() | ast.Global():
            pass
        case _:
            _skip([node], frame)


def _skip(nodes: Sequence[ast.AST], frame: Frame) -> None:
    effects = effects_of(nodes)
    frame.blur(effects)
    if effects.jumps:
        raise Unknowable


def _callee(node: ast.expr | None, frame: Frame) -> Value:
    return evaluate(node.func if isinstance(node, ast.Call) else node, frame)


def _full_name(node: ast.expr | None, frame: Frame) -> str | None:
    """Of what the expression names or calls, if that is of the standard library."""
    return callee.name if isinstance(callee := _callee(node, frame), Standard) else None


def is_transparent(decorator: ast.expr | None, frame: Frame) -> bool:
    return _full_name(decorator, frame) in TRANSPARENT_DECORATORS


def _calls_importer(node: ast.expr, frame: Frame) -> bool:
    """Assignments are many, so only the module's own functions and those of importlib are looked at."""
    match node:
        case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name)):
            return frame.names.source.is_importer(name.encode())
    return False


def _may_import(node: ast.expr, frame: Frame) -> bool:
    callee = _callee(node, frame) if isinstance(node, ast.Call) else None
    if isinstance(callee, Function) and callee.node.col_offset:  # defined in a block
        return bool(effects_of(callee.node.body).imports)
    if isinstance(callee, Function):
        return callee.home.names.source.is_importer(callee.node.name.encode())
    return isinstance(callee, Standard) and callee.name in IMPORTERS


def _annotate(annotations: list[ast.expr | None], frame: Frame) -> None:
    if frame.walk.version < (3, 14) and not frame.names.source.postpones_annotations:
        for annotation in annotations:
            evaluate(annotation, frame)


def _for(node: ast.For, frame: Frame, follow: Follow) -> None:
    items = evaluate(node.iter, frame)
    if not isinstance(items, CONTAINERS):
        return _skip([node], frame)
    try:
        for one in list(items):
            frame.store(node.target, one)
            with suppress(_Continue):
                _block(node.body, frame, run)
    except _Break:
        return None
    except Unknowable:
        return _skip([node], frame)
    return _block(node.orelse, frame, follow)


def _try(node: ast.Try, frame: Frame, follow: Follow) -> None:
    swallowing = [handler for handler in node.handlers if not _raises(handler.body[-1], frame)]
    doubts = frame.walk.doubts
    inner = frame.guarded() if swallowing else frame
    if any(getattr(handler.type, "id", "") == "KeyError" for handler in swallowing):
        inner = replace(inner, expects_key_error=True)
    try:
        _block(node.body, inner, run)
    except Raised as error:
        handler = next((handler for handler in node.handlers if _catches(handler, error, frame)), None)
        if frame.walk.doubts != doubts and any(other is not handler for other in swallowing):
            _skip([node], frame)  # another exception may have come first
        elif handler is None:
            raise
        else:
            if frame.walk.doubts != doubts:
                frame.blur(effects_of(node.body))
            _handle(handler, error, frame, follow if handler in swallowing else run)
    except _Returned:
        if swallowing and frame.walk.doubts != doubts:
            raise Unknowable from None
        raise
    else:
        if swallowing and frame.walk.doubts != doubts:
            _skip([*node.body, *swallowing, *node.orelse], frame)
        else:
            _block(node.orelse, frame, follow)
    _block(node.finalbody, frame, follow)


def _raises(statement: ast.stmt, frame: Frame) -> bool:
    """It is a `raise`, or calls a function that ends in one."""
    match statement:
        case ast.Expr(value=ast.Call(func=ast.Name(id=name))):
            function = frame.resolve(frame.binding(name))
            return isinstance(function, Function) and isinstance(function.node.body[-1], ast.Raise)
    return isinstance(statement, ast.Raise)


def _catches(handler: ast.ExceptHandler, error: Raised, frame: Frame) -> bool:
    if handler.type is None:
        return True
    caught = evaluate(handler.type, frame)
    kinds = caught if isinstance(caught, tuple) else (caught,)
    if any(isinstance(kind, ExceptionClass) and kind.names[0] in error.kind.names for kind in kinds):
        return True
    if all(isinstance(kind, ExceptionClass) for kind in kinds):
        return False
    raise Unknowable


def _handle(handler: ast.ExceptHandler, error: Raised, frame: Frame, follow: Follow) -> None:
    if handler.name:
        frame.variables[handler.name] = error
    _block(handler.body, replace(frame, handling=error), follow)
    source = frame.names.source
    if not frame.depth and is_raised_later(handler, lambda: source.parse(source.end_of(frame.start))):
        raise error


def _exception(node: ast.Raise, frame: Frame) -> Raised:
    raised = evaluate(node.exc, frame) if node.exc else frame.handling
    if isinstance(raised, ExceptionClass):
        raised = Raised(raised, Raised.of(raised.names[0], "raised", "").fault)
    if not isinstance(raised, Raised):
        raise Unknowable
    if frame.handling and frame.handling.fault.problem != "raised":
        # Packages wrap a failed import in advice of their own. The wrapped exception says what is wrong.
        return Raised(raised.kind, frame.handling.fault, frame.variables)
    return raised


def _function_value(node: ast.FunctionDef, frame: Frame) -> Value:
    is_plain = all(is_transparent(decorator, frame) for decorator in node.decorator_list)
    return Function(node, frame, partial(_call, node, frame)) if is_plain else UNKNOWN


def class_value(node: ast.ClassDef, frame: Frame) -> Value:
    """Only exceptions have a value in the model."""
    bases = [evaluate(base, frame) for base in node.bases]
    known = [base for base in bases if isinstance(base, ExceptionClass)]
    if known and known == bases:
        return ExceptionClass((node.name, *(name for base in known for name in base.names)))
    return UNKNOWN
