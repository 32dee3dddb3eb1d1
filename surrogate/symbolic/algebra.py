"""Rewrites that keep the value of a formula, and make its Taylor series cheaper or safer."""

import math
from collections.abc import Mapping, Sequence

from .graph import ONE, Node, absolute, apply, dependents, if_less, maximum, minimum, ordered, substitute

# u / (exp(u) - 1) + u / 2 in powers of u^2, good to 1e-12 for |u| < 1.
_BERNOULLI = (1, 1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)
# The exponential of this is as good as infinite in a denominator, yet its fourth power is finite.
_LARGEST_EXPONENT = 150
_SLOPES = {"add": (1.0, 1.0), "sub": (1.0, -1.0), "neg": (-1.0,)}


def linear_form(weights: Mapping[Node, float]) -> dict[Node, float]:
    """The same weighted sum, over nodes that are neither sums nor multiples. Numbers are multiples of `ONE`."""
    form = dict(weights)
    for node in reversed(ordered(weights)):
        if node not in form or node is ONE:
            continue
        if node.op == "const":
            parts = [(ONE, node.label)]
        elif node.op == "mul" and node.args[0].op == "const":
            parts = [(node.args[1], node.args[0].label)]
        elif node.op in _SLOPES:
            parts = list(zip(node.args, _SLOPES[node.op], strict=True))
        else:
            continue
        weight = form.pop(node)
        for part, slope in parts:
            form[part] = form.get(part, 0.0) + weight * slope
    return {node: weight for node, weight in form.items() if weight}


def conserved_divisors(states: Sequence[Node], rates: Sequence[Node]) -> set[Node]:
    """Sums of states, such as a whole population, that the rates divide by and never change."""
    rate_of, found = dict(zip(states, rates, strict=True)), set()
    for divisor in {node.args[1] for node in ordered(rates) if node.op == "div"}:
        form = linear_form({divisor: 1})
        if len(form) > 1 and form.keys() <= rate_of.keys():
            change: dict[Node, float] = {}
            for state, weight in form.items():
                change[rate_of[state]] = change.get(rate_of[state], 0.0) + weight
            if not linear_form(change):
                found.add(divisor)
    return found


def with_shared_products(states: Sequence[Node], rates: Sequence[Node]) -> list[Node]:
    """Takes steady factors out of products, so that `a*x*y` and `b*y*x` need one product of series.

    Where that saves none the rates stay as written, since their author's order may avoid an overflow.
    """
    moving = dependents(ordered(rates), states)
    factor: dict[Node, Node] = {}
    core: dict[Node, Node] = {}
    for node in ordered(rates):
        if node not in moving:
            factor[node], core[node] = node, ONE
        elif node.op in ("mul", "div"):
            a, b = node.args
            factor[node], core[node] = apply(node.op, factor[a], factor[b]), apply(node.op, core[a], core[b])
        elif node.op == "neg":
            factor[node], core[node] = -factor[node.args[0]], core[node.args[0]]
        else:
            factor[node] = ONE
            core[node] = apply(node.op, *(factor[arg] * core[arg] for arg in node.args)) if node.args else node
    shared = [factor[rate] * core[rate] for rate in rates]
    return min(list(rates), shared, key=lambda nodes: _series_products(states, nodes))


def _series_products(states: Sequence[Node], rates: Sequence[Node]) -> int:
    moving = dependents(ordered(rates), states)
    return sum(n.args[1] in moving and (n.op == "div" or n.args[0] in moving) for n in moving if n.op in ("mul", "div"))


def without_false_poles(states: Sequence[Node], rates: Sequence[Node]) -> list[Node]:
    """Rates such as `(V + 40)/(1 - exp(-(V + 40)/10))` are smooth where, as written, they are 0/0."""
    order = ordered(rates)
    moving, new = dependents(order, states), dict[Node, Node]()
    for node in order:
        args = tuple(new[arg] for arg in node.args)
        new[node] = node if args == node.args else apply(node.op, *args)
        if node.op == "div" and node.args[1].op in ("add", "sub", "neg", "mul") and node.args[1] in moving:
            new[node] = _guarded_quotient(args[0], args[1], states) or new[node]
    return [new[rate] for rate in rates]


def with_bounded_sigmoids(states: Sequence[Node], rates: Sequence[Node]) -> list[Node]:
    """Far from their middle, `1/(1 + exp(u))` and `1/cosh(u)` overflow, which makes their derivatives NaN."""
    order = ordered(rates)
    moving, new = dependents(order, states), dict[Node, Node]()
    # The exponentials that each node reads.
    growths: dict[Node, set[Node]] = {}
    for node in order:
        args = tuple(new[arg] for arg in node.args)
        new[node] = node if args == node.args else apply(node.op, *args)
        is_growth = node.op in ("exp", "cosh", "sinh") and node in moving
        growths[node] = {node} if is_growth else set().union(*(growths[arg] for arg in node.args))
        if node.op == "div" and growths[node.args[1]]:
            bounded = {growth for factor in _factors(node.args[1]) if (growth := _saturating(factor))} & moving
            # A quotient of different exponentials needs each in full.
            if bounded and growths[node] <= bounded:
                (new[node],) = substitute([new[node]], {new[growth]: _bounded(new[growth]) for growth in bounded})
                growths[node] = set()
    return [new[rate] for rate in rates]


def _saturating(factor: Node) -> Node | None:
    """The `cosh` that a factor is, or the `exp` to which it adds a number."""
    if factor.op == "add" and factor.args[0].op == "const" and factor.args[1].op == "exp":
        return factor.args[1]
    return factor if factor.op == "cosh" else None


def _bounded(growth: Node) -> Node:
    exponent = minimum(growth.args[0], _LARGEST_EXPONENT)
    return apply(growth.op, maximum(exponent, -_LARGEST_EXPONENT) if growth.op == "cosh" else exponent)


def _guarded_quotient(top: Node, bottom: Node, states: Sequence[Node]) -> Node | None:
    form = linear_form({bottom: 1})
    weight = -form.pop(ONE, 0.0)
    if list(form.values()) != [weight] or (growth := next(iter(form))).op != "exp":
        return None
    (u,) = growth.args
    moving = dependents(ordered([u]), states)
    varying, steady = ([f for f in _factors(u) if (f in moving) is side] for side in (True, False))
    above = _factors(top)
    for i, factor in enumerate(above if len(varying) == 1 else ()):
        if ratio := constant_ratio(factor, varying[0]):
            rest = math.prod([*above[:i], *above[i + 1 :]], start=ONE)
            return rest * (ratio / weight) / math.prod(steady, start=ONE) * _bernoulli(u)
    return None


def _factors(node: Node) -> list[Node]:
    found, pending = list[Node](), [node]
    # Shared products could unfold into exponentially many factors.
    while pending and len(found) < 32:
        part = pending.pop()
        if part.op == "mul":
            pending += part.args
        elif part.op == "neg" or (part.op == "div" and part.args[0] is not ONE):
            pending.append(part.args[0])
            found.append(-ONE if part.op == "neg" else 1 / part.args[1])
        else:
            found.append(part)
    return found + pending


def constant_ratio(a: Node, b: Node) -> float | None:
    """`a / b`, if the two are the same sum but for a factor."""
    first, second = linear_form({a: 1}), linear_form({b: 1})
    if not first or first.keys() != second.keys():
        return None
    ratios = [first[node] / second[node] for node in first]
    return ratios[0] if all(math.isclose(ratio, ratios[0], rel_tol=1e-14) for ratio in ratios) else None


def _bernoulli(u: Node) -> Node:
    series = 0 * ONE
    for k in reversed(range(len(_BERNOULLI))):
        series = series * (u * u) + _BERNOULLI[k] / math.factorial(2 * k)
    # The inner choice keeps 0/0 out of reverse-mode derivatives.
    far = if_less(absolute(u), 1, 1, u)
    return if_less(absolute(u), 1, series - u / 2, far / (apply("exp", far) - 1))
