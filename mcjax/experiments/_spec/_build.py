"""From the tables of an experiment file to a study's plan.

A table with `use = "name"` stands for the result of calling that function or class with the table's
other keys. One with `function = "name"` stands for the function itself, with those keys filled in.
In a comparison, `{ grid = [1, 2] }` stands for values to tune among, and a call that holds a grid
for the grid of its results.

A `key` below is the place of a value in the file, such as "study.method.schedule", for messages.
"""

import functools
import inspect
from collections.abc import Mapping
from inspect import Parameter

import optax

from mcjax import io, studies
from mcjax._util import checks
from mcjax._util.errors import InputError
from mcjax.experiments._spec._catalogue import Function, catalogue
from mcjax.experiments._spec._inputs import Inputs
from mcjax.experiments._spec._sweeps import TomlTable, is_call

Arguments = dict[str, object]
Parameters = Mapping[str, Parameter]

_ALWAYS_CALLS = ("problem", "method", "chain", "schedule", "task", "sampler")


class Builder:
    """Builds the plans of one experiment. Its points share the objects that they do not vary."""

    def __init__(self, inputs: Inputs) -> None:
        self._inputs = inputs
        self._catalogue = catalogue(inputs)
        self._built: dict[tuple[bool, str], object] = {}
        self._is_comparing = False

    def plan(self, study: TomlTable, defaults: TomlTable) -> studies.Plan:
        """The plan of one point's `[study]`. One of mcjax's own gets the defaults that it takes."""
        if "use" not in study:
            raise InputError('study.use must name a study, as in use = "convergence".')
        self._is_comparing = study["use"] == "compare"
        parameters = inspect.signature(self._look_up(study["use"], "study.use")).parameters
        is_ready = study["use"] in self._catalogue
        taken = {name: defaults[name] for name in defaults if is_ready and name in parameters}
        plan = self._call(taken | study, "study")
        if not isinstance(plan, studies.Plan):
            raise InputError(
                f"study.use: {study['use']!r} is no study, and returns no studies.Plan."
            )
        return plan

    def _value(self, value: object, key: str) -> object:
        """A value of the file, with every call in it made."""
        if isinstance(value, list):
            return [self._value(item, f"{key}[{i}]") for i, item in enumerate(value)]
        if not isinstance(value, dict):
            return value
        if is_call(value):
            spelling = (self._is_comparing, repr(value))
            if spelling not in self._built:
                self._built[spelling] = self._call(value, key)
            return self._built[spelling]
        if self._is_comparing and list(value) == ["grid"] and isinstance(value["grid"], list):
            return self._grid(value["grid"], key)
        names_problems = self._is_comparing and key == "study.problem" and _holds_only_tables(value)
        if key.endswith(_ALWAYS_CALLS) and not names_problems:
            raise InputError(f'{key} needs a line use = "name".')
        return self._values(value, key)

    def _grid(self, items: list[object], key: str) -> studies.Grid:
        values = [self._value(item, f"{key}.grid[{i}]") for i, item in enumerate(items)]
        try:
            return studies.Grid.along(key.rpartition(".")[2], values)
        except InputError as error:
            raise InputError(f"{key}: {error}") from error

    def _values(self, table: TomlTable, key: str) -> Arguments:
        return {name: self._value(item, f"{key}.{name}") for name, item in table.items()}

    def _call(self, table: TomlTable, key: str) -> object:
        verb = "use" if "use" in table else "function"
        settings = dict(table)
        name = settings.pop(verb)
        function = self._look_up(name, f"{key}.{verb}")
        arguments = self._values(settings, key)

        def call(**chosen: object) -> object:
            return _checked_call(function, chosen, verb, name, key)

        takes_grids = key == "study" or function is studies.grid
        if takes_grids or not self._is_comparing:
            return call(**arguments)
        results = studies.Grid.of_calls(call, arguments)
        return results if results.axes else results.settings[0].value

    def _look_up(self, name: object, key: str) -> Function:
        """The function of this name; for a study, the one that returns its plan."""
        if not isinstance(name, str):
            raise InputError(f"{key} must be a name in quotes; got {name!r}.")
        if ":" in name:
            module, _, short_name = name.partition(":")
            known = self._names_in(module, key)
        elif name.startswith("optax."):
            short_name = name.removeprefix("optax.")
            known = vars(optax)
        else:
            short_name = name
            known = self._catalogue

        function = known.get(short_name)
        if not callable(function):
            options = [option for option, value in known.items() if callable(value)]
            suggestion = checks.suggestion(short_name, options)
            raise InputError(f"{key}: there is no {name!r}. {suggestion}")
        return function.plan if isinstance(function, studies.Study) else function

    def _names_in(self, module: str, key: str) -> Mapping[str, object]:
        try:
            return vars(self._inputs.module(module))
        except Exception as error:
            raise InputError(
                f"{key}: importing {module} failed with {type(error).__name__}: {error}"
            ) from error


def _holds_only_tables(table: TomlTable) -> bool:
    return all(isinstance(value, dict) for value in table.values())


def _checked_call(
    function: Function, arguments: Arguments, verb: str, name: str, key: str
) -> object:
    parameters = inspect.signature(function).parameters
    if "table" not in parameters:
        arguments = _with_data_unpacked(arguments, key)
    _check_names_and_flags(arguments, parameters, name, key)
    if verb == "function":
        return functools.partial(function, **arguments)

    _check_nothing_is_missing(arguments, parameters, name, key)
    try:
        return function(**arguments)
    except InputError as error:
        raise InputError(f"{key}: {error}") from error
    except Exception as error:  # a value of the wrong kind, or a fault in the user's function
        raise InputError(f"{key}: {name} failed with {type(error).__name__}: {error}") from error


def _with_data_unpacked(arguments: Arguments, key: str) -> Arguments:
    """The arguments, with a table of data under `table` turned into `features` and `targets`."""
    data = arguments.get("table")
    if not isinstance(data, io.Table):
        return arguments
    if data.targets is None:
        raise InputError(f"{key}.table.target must name the target column.")
    supplied = {"features": data.features, "targets": data.targets}
    for name in supplied:
        if name in arguments:
            raise InputError(
                f"{key}.{name} cannot stand beside `table`, which supplies it. "
                "Choose the columns inside the table."
            )
    return {name: value for name, value in arguments.items() if name != "table"} | supplied


def _check_names_and_flags(
    arguments: Arguments, parameters: Parameters, function_name: str, key: str
) -> None:
    takes_any_name = any(p.kind == Parameter.VAR_KEYWORD for p in parameters.values())
    for name, value in arguments.items():
        if name not in parameters:
            if takes_any_name:
                continue
            suggestion = checks.suggestion(name, parameters)
            raise InputError(f"{key}.{name} is no setting of {function_name}. {suggestion}")
        if isinstance(parameters[name].default, bool):  # the text "false" would count as true
            checks.one_of(f"{key}.{name}", value, [True, False])


def _check_nothing_is_missing(
    arguments: Arguments, parameters: Parameters, function_name: str, key: str
) -> None:
    for name, parameter in parameters.items():
        is_variadic = parameter.kind in (Parameter.VAR_KEYWORD, Parameter.VAR_POSITIONAL)
        is_required = parameter.default is Parameter.empty and not is_variadic
        if is_required and name not in arguments:
            raise InputError(f"{key}.{name} is missing: {function_name} needs it.")
