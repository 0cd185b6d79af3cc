"""What is public in mcjax. The reference and its tests go by this file."""

import importlib
import inspect
from collections.abc import Iterator
from functools import cached_property
from typing import Any

MODULES = (
    "mcjax",
    "mcjax.chains",
    "mcjax.methods",
    "mcjax.schedules",
    "mcjax.projections",
    "mcjax.problems",
    "mcjax.studies",
    "mcjax.stats",
    "mcjax.theory.markov",
    "mcjax.theory.pl",
    "mcjax.theory.stability",
    "mcjax.io",
    "mcjax.plot",
    "mcjax.experiments",
)
# mcjax makes these, so their attributes are public and their constructors are not.
NOT_CONSTRUCTED = {
    *("DeepTail", "Oracle", "Result", "FiniteChain", "Subsampler", "CompensatedSum", "Gaps"),
    *("Decay", "Verdict", "Analysis", "Bound", "LinearRecursion", "Graph", "Matrix", "Table"),
    "Reports",
}
# Members that mcjax's packages offer each other, and that are not public.
INTERNAL = {
    "Analysis": {"advance", "labels"},
    "Chain": {"index_count", "stationary_probabilities"},
    "CompensatedSum": {"lost"},
    "FiniteChain": {"index_count", "stationary_probabilities"},
    "Job": {"precision"},
    "Learning": {
        *("is_certified", "is_pairwise", "has_fixed_rows", "sections", "has_gap", "gap"),
        *("sides", "examples", "sampler", "field", "as_problem"),
        *("projection", "weighted_risk", "whole"),
    },
    "LinearRecursion": {"seconds_per_step", "x_size"},
    "Method": {"split_state", "join_state"},
    "Oracle": {"agents", "replaced", "tilted"},
    "Problem": {"is_saddle", "sampled_field", "next_sample", "measurements", "cautions"},
    "Process": {"divergence_lasts"},
    "ReadyProblem": {"cautions", "facts"},
    "SaddleProblem": {"is_saddle"},
    "Result": {
        *("recorded", "settings_text", "quantities", "failed", "peaks", "traced_identity"),
        *("identity", "edges", "run_axis", "with_settings"),
    },
}


def exported(module_name: str) -> Iterator[tuple[str, Any]]:
    """The functions, studies and classes of a module's `__all__`, by name."""
    module = importlib.import_module(module_name)
    for name in module.__all__:
        if callable(item := getattr(module, name)):
            yield name, item


def is_public(cls: type, member: str) -> bool:
    return not member.startswith("_") and member not in INTERNAL.get(cls.__name__, ())


def fields(cls: type) -> list[str]:
    """The public attributes that the class itself declares."""
    return [name for name in inspect.get_annotations(cls) if is_public(cls, name)]


def methods(cls: type) -> list[str]:
    """The public methods that the class itself defines."""
    names = [name for name in vars(cls) if is_public(cls, name) and name not in properties(cls)]
    return [name for name in names if inspect.isroutine(getattr(cls, name))]


def properties(cls: type) -> list[str]:
    """The public properties that the class itself defines."""
    found = [name for name, x in vars(cls).items() if isinstance(x, property | cached_property)]
    return [name for name in found if is_public(cls, name)]


def parameters(item: Any) -> list[inspect.Parameter] | None:
    """What users pass to a function, study or class; None if it is not for them to call."""
    if isinstance(item, type) and (item.__name__ in NOT_CONSTRUCTED or issubclass(item, Exception)):
        return None
    found = inspect.signature(item).parameters
    return [found[name] for name in found if name != "self" and not name.startswith("_")]
