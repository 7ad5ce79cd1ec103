"""Evaluates an expression as far as its value can be known."""

import ast
from collections.abc import Iterator

from .finder import Module
from .frame import Frame, Function
from .idioms import HARMLESS_CALLS
from .operations import FIELDS, MUTATORS, calculate, call_function, call_method, compare, item, standard_value
from .standard import call_standard
from .values import CONTAINERS, UNKNOWN, ExceptionClass, Method, Raised, Standard, Unknowable, Value, is_plain, truth

_Comprehension = ast.ListComp | ast.SetComp | ast.GeneratorExp | ast.DictComp


def evaluate(node: ast.expr | None, frame: Frame) -> Value:
    """Raises Raised where the real expression certainly raises."""
    frame.walk.budget -= 1
    if frame.walk.budget < 0:
        raise Unknowable
    match node:
        case None:
            return None
        case ast.Constant():
            return node.value
        case ast.Name():
            return frame.load(node.id)
        case ast.Attribute(value=ast.Name(id="__spec__"), attr="parent"):
            return frame.load("__package__")
        case ast.Attribute():
            return _attribute(evaluate(node.value, frame), node.attr, frame)
        case ast.Call():
            return _call(node, frame)
        case ast.Compare():
            return _comparison(node, frame)
        case ast.BoolOp():
            return _and_or(node, frame)
        case ast.UnaryOp(op=ast.Not()):
            holds = truth(evaluate(node.operand, frame))
            return UNKNOWN if holds is None else not holds
        case ast.UnaryOp(op=ast.USub()):
            return calculate(ast.Sub, 0, evaluate(node.operand, frame))
        case ast.BinOp():
            return calculate(type(node.op), evaluate(node.left, frame), evaluate(node.right, frame))
        case ast.IfExp():
            holds = truth(evaluate(node.test, frame))
            return frame.walk.doubt() if holds is None else evaluate(node.body if holds else node.orelse, frame)
        case ast.Subscript():
            return _item(evaluate(node.value, frame), evaluate(node.slice, frame), frame)
        case ast.Slice():
            bounds = [evaluate(bound, frame) for bound in (node.lower, node.upper, node.step)]
            return slice(*bounds) if is_plain(bounds) else UNKNOWN
        case ast.Tuple() | ast.List() | ast.Set():
            return _collection(type(node), _unpacked(node.elts, frame))
        case ast.Dict():
            keys, values = ([evaluate(part, frame) for part in parts] for parts in (node.keys, node.values))
            return UNKNOWN if None in node.keys else _dictionary(keys, values)
        case ast.JoinedStr():
            parts = [_text(part, frame) for part in node.values]
            return call_method("", "join", [parts], {})
        case ast.NamedExpr():
            value = evaluate(node.value, frame)
            frame.store(node.target, value)
            return value
        case ast.ListComp() | ast.SetComp() | ast.GeneratorExp() | ast.DictComp():
            return _comprehension(node, frame)
    return UNKNOWN


def _attribute(owner: Value, name: str, frame: Frame) -> Value:
    if isinstance(owner, Module):
        return frame.resolve(frame.walk.attribute(owner, name, frame))
    if isinstance(owner, Standard):
        return standard_value(f"{owner.name}.{name}", frame.walk.python)
    if not (isinstance(owner, CONTAINERS) or is_plain(owner)):
        return frame.walk.doubt()
    return getattr(owner, name, UNKNOWN) if name in FIELDS else Method(owner, name)


def _item(container: Value, key: Value, frame: Frame) -> Value:
    is_lacking = isinstance(container, dict) and isinstance(key, str) and key not in container
    if is_lacking and frame.expects_key_error:  # `try: table[key]` is another way to write `if key in table`
        raise Raised.of("KeyError", "raised", repr(key))
    found = item(container, key)
    return frame.walk.doubt() if found is UNKNOWN else found


def _unpacked(nodes: list[ast.expr], frame: Frame) -> list[Value] | None:
    """None where a star hides how many there are."""
    values: list[Value] = []
    complete = True
    for node in nodes:
        if not isinstance(node, ast.Starred):
            values.append(evaluate(node, frame))
        elif isinstance(several := evaluate(node.value, frame), CONTAINERS):
            values += several
        else:
            complete = False
    return values if complete else None


def _collection(kind: type, items: list[Value] | None) -> Value:
    if items is None:
        return UNKNOWN
    if kind in (ast.Set, ast.SetComp):
        return call_function("set", [items])
    return tuple(items) if kind is ast.Tuple else items


def _dictionary(keys: list[Value], values: list[Value]) -> Value:
    is_known = call_function("set", [keys]) is not UNKNOWN
    return dict(zip(keys, values, strict=True)) if is_known else UNKNOWN


def _text(part: ast.expr, frame: Frame) -> Value:
    if not isinstance(part, ast.FormattedValue):
        return evaluate(part, frame)
    value = evaluate(part.value, frame)
    if part.format_spec or not (is_plain(value) or isinstance(value, Raised)):
        return UNKNOWN
    return repr(value) if part.conversion == ord("r") else str(value)


def _comparison(node: ast.Compare, frame: Frame) -> Value:
    left = evaluate(node.left, frame)
    for kind, comparator in zip(node.ops, node.comparators, strict=True):
        right = evaluate(comparator, frame)
        if (result := compare(type(kind), left, right)) is not True:
            return result
        left = right
    return True


def _and_or(node: ast.BoolOp, frame: Frame) -> Value:
    decisive = isinstance(node.op, ast.Or)
    value: Value = UNKNOWN
    for index, operand in enumerate(node.values):
        value = evaluate(operand, frame)
        if truth(value) is None and index + 1 < len(node.values):
            return frame.walk.doubt()
        if truth(value) is decisive:
            break
    return value


def _comprehension(node: _Comprehension, frame: Frame) -> Value:
    inner = frame.nested()
    keys: list[Value] = []
    items: list[Value] = []
    for known in _rounds(node.generators, inner):
        if not known:
            return frame.walk.doubt()
        if isinstance(node, ast.DictComp):
            keys.append(evaluate(node.key, inner))
        try:
            items.append(evaluate(node.value if isinstance(node, ast.DictComp) else node.elt, inner))
        except Raised:
            if isinstance(node, ast.GeneratorExp):  # nobody may ever ask for this item
                return frame.walk.doubt()
            raise
    if isinstance(node, ast.GeneratorExp) and not items:
        return UNKNOWN  # unlike the list that stands for it, it is true
    return _dictionary(keys, items) if isinstance(node, ast.DictComp) else _collection(type(node), items)


def _rounds(generators: list[ast.comprehension], frame: Frame) -> Iterator[bool]:
    """Binds the variables of each round. It gives False where the rounds cannot be known."""
    if not generators:
        yield True
        return
    first, *rest = generators
    items = evaluate(first.iter, frame)
    if not isinstance(items, CONTAINERS):
        yield False
        return
    for one in list(items):
        frame.store(first.target, one)
        verdicts = (truth(evaluate(test, frame)) for test in first.ifs)
        verdict = next((verdict for verdict in verdicts if verdict is not True), True)
        if verdict is None:
            yield False
        elif verdict:
            yield from _rounds(rest, frame)


def _call(node: ast.Call, frame: Frame) -> Value:
    function = evaluate(node.func, frame)
    arguments = _unpacked(node.args, frame)
    keywords = {keyword.arg or "**": evaluate(keyword.value, frame) for keyword in node.keywords}
    result: Value = UNKNOWN
    if isinstance(function, ExceptionClass):
        text = arguments[0] if arguments and isinstance(arguments[0], str) else ast.unparse(node)
        return Raised(function, Raised.of(function.names[0], "raised", text).fault)
    if isinstance(function, Standard) and function.name.startswith(HARMLESS_CALLS):
        return UNKNOWN
    if arguments is not None and "**" not in keywords:
        if isinstance(function, Function):
            return function.call(arguments, keywords, frame)
        if isinstance(function, Method):
            result = call_method(function.owner, function.name, arguments, keywords)
        elif isinstance(function, Standard) and set(keywords) <= {"package", "default"}:
            result = call_standard(function.name, [*arguments, *keywords.values()], frame)
    if result is UNKNOWN and isinstance(function, Method) and function.name in MUTATORS:
        frame.walk.forget(function.owner)
    if result is UNKNOWN:
        for argument in () if isinstance(function, Standard | Method) else (*(arguments or ()), *keywords.values()):
            frame.walk.forget(argument)  # the function may change it
        return frame.walk.doubt()
    return result
