"""A case of any public operator, from the user's own sizes and options."""

import inspect
import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from ..ops.arguments import check_choice, check_int
from . import cases, graph_cases, primitive_cases
from .cases import Case

_LARGEST_SIZE = 2**31 - 1
_LEAST_SIZES = {"C": 0, "E": 0, "F": 0, "T": 2}  # any other is 1
_TRUTH_VALUES = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}

# A builder's parameters are the operator's settings. Sizes that a user leaves out are the papers'.
OPERATORS: dict[str, partial[Case]] = {
    "conditional_relation": partial(cases.relation_case, B=32, clips=1, n=16, K=1, d=512, t=1),
    "lowrank_gcn": partial(cases.gcn_case, B=32, N=36, d=512, r=1, layers=8),
    "additive_attention": partial(
        cases.attention_case, B=32, N=36, S=20, h=512,
        gated=False, activation="tanh", negative_slope=0.2, dropout_p=0.0, return_weights=False,
    ),
    "graph_attention": partial(
        graph_cases.graph_attention_case, N=10**4, E=10**5, H=4, C=32, negative_slope=0.2, dropout_p=0.0
    ),
    "pair_scores": partial(primitive_cases.pair_scores_case, B=32, N=100, S=100, h=128, activation="tanh"),
    "soft_path": partial(cases.path_case, B=32, N=36, T=4, h=128, norm="softmax", activation="tanh"),
    "propagate": partial(primitive_cases.propagate_case, B=32, N=36, T=4, norm="softmax"),
    "propagate_sparse": partial(primitive_cases.sparse_case, nodes=10**4, edges=10**5, T=4, norm="softmax"),
    "propagate_relations": partial(
        graph_cases.relations_case, B=4, N=10**4, facts=10**5, kinds=20, message="multiply", reduce="sum"
    ),
    "word_walk": partial(primitive_cases.word_walk_case, B=128, S=24, N=10, R=8),
    "sample_subsets": partial(primitive_cases.sampler_case, n=16, t=2, batch=1),
    "subset_pool": partial(primitive_cases.pool_case, B=32, n=16, d=512, t=2, reduce="mean"),
    "subset_gather": partial(primitive_cases.gather_case, B=32, n=16, d=512, t=3),
}  # fmt: skip


def default_settings(operator: str) -> dict[str, Any]:
    """All of an operator's sizes and options. A size of None, in text `auto`, follows from the others."""
    check_choice("the operator", operator, OPERATORS)
    builder = OPERATORS[operator]
    parameters = inspect.signature(builder).parameters.values()
    defaults = {each.name: each.default for each in parameters if each.kind is not each.VAR_KEYWORD}
    defaults.pop("sparse", None)  # `density` says the same
    return defaults | builder.keywords


def _size(name: str, text: str) -> int:
    if not text.isdecimal():
        raise ValueError(f"{name} must be a whole number, not {text!r}")
    return check_int(name, int(text), _LEAST_SIZES.get(name, 1), _LARGEST_SIZE)


def _number(name: str, text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise ValueError(f"{name} must be a finite number, not {text!r}")
    return number


def _flag(name: str, text: str) -> bool:
    check_choice(name, text.lower(), _TRUTH_VALUES)
    return _TRUTH_VALUES[text.lower()]


def _parse(name: str, text: str, default: Any) -> Any:
    if default is None and text == "auto":
        return None
    if name == "sizes":
        return tuple(_size(name, item) for item in text.split(","))
    if isinstance(default, str):
        return text.split(",") if "," in text else text  # `norm` may name one for each step
    readers: dict[type, Callable[[str, str], Any]] = {bool: _flag, float: _number}
    return readers.get(type(default), _size)(name, text)


def complete_settings(operator: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """The defaults, with the `given` values in their place. Those may be text, as on a command line."""
    settings = default_settings(operator)
    for name, value in given.items():
        if name not in settings:
            raise ValueError(f"{operator} has no size or option {name!r}; it has {', '.join(settings)}")
        settings[name] = _parse(name, value, settings[name]) if isinstance(value, str) else value
    return settings


def operator_case(operator: str, given: Mapping[str, Any]) -> Case:
    """A seeded float32 case on the default device: `operator_case("lowrank_gcn", {"N": 200})`."""
    settings = complete_settings(operator, given)
    return cases.seeded(partial(OPERATORS[operator], **settings))
