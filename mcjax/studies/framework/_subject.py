"""What a study can know of the thing that it runs: a method on a problem, or a Process."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from mcjax import methods
from mcjax._util import checks
from mcjax._util.errors import InputError
from mcjax.core import Method, Problem, Process, Schedule
from mcjax.engine import check_method
from mcjax.problems import ReadyProblem
from mcjax.stats import Hypothesis, checked
from mcjax.theory.pl import Constants

# What a study that sets its own schedules takes as `method=`.
MethodChoice = Method | Callable[[Schedule], Method] | None
RateChoice = Literal["expected", "step size"]


class Rate(NamedTuple):
    """The function of k by which a study scales the gap.

    Attributes:
        formula: Its text as the last factor of a product, such as "/(k+20)".
        is_expected: False if it only stands in for an unknown rate. No verdict may rest on that.
    """

    function: Schedule
    formula: str
    is_expected: bool


def method_of(subject: Problem | Process, method: Method | None) -> Method | None:
    """The given method or the problem's default; None for a Process. It must have a gap."""
    if isinstance(subject, Process):
        if method is not None:
            raise InputError("A Process has its own update rule: leave the method out.")
        return None
    method = check_method(subject, method)
    if subject.gap is None:
        raise InputError("This study needs the gap: give gap=lambda x: f(x) - f_star.")
    return method


def check_choice(choice: MethodChoice) -> None:
    if isinstance(choice, type):
        methods.check_method(choice)  # it says that a class must be called first
    if not isinstance(choice, Method | None):
        checks.function("method, unless it is a mcjax.Method,", choice, "lambda schedule: ...")


def method_for(choice: Method | Callable[[Schedule], Method], schedule: Schedule) -> Method:
    """The chosen method, made from the schedule unless it is finished already."""
    return choice if isinstance(choice, Method) else methods.check_method(choice(schedule))


def rate_of(method: Method | None, after: int, choice: RateChoice) -> Rate:
    """The function by which to scale the gap at all the steps beyond `after`."""
    checks.one_of("rate", choice, ["expected", "step size"])
    expected = _expected_rate(method, after)
    step_size = step_size_law(method)
    if choice == "expected" or step_size is None:
        return expected
    shape = _power_rate(step_size)
    return expected if expected.formula == shape.formula else shape._replace(is_expected=False)


def _expected_rate(method: Method | None, after: int) -> Rate:
    expected = None if method is None else method.expected_rate()
    begins_too_late = isinstance(method, methods.Averaged) and method.start > after
    if expected is None or begins_too_late:
        return Rate(methods.decay(0, 1), "/k", is_expected=False)
    power = methods.power_law(expected)
    if power is None:
        return Rate(expected, "*expected_rate(k)", is_expected=True)
    return _power_rate(power)


def _power_rate(power: methods.PowerLaw) -> Rate:
    formula = f"/(k+{power.k0:g}){exponent_text(power.b)}"
    return Rate(methods.decay(power.k0, power.b), formula, is_expected=True)


def hypotheses_of_rate(
    subject: Problem | Process, method: Method | None, declared: Constants | None
) -> list[Hypothesis]:
    """SGD with the step size a / (k + k0) falls as 1/k only if a*mu > 1/2."""
    inner = None if method is None else methods.unwrapped(method)
    power = step_size_law(inner)
    if (
        not isinstance(inner, methods.SGD)
        or inner.average == "step"
        or power is None
        or power.b != 1
    ):
        return []
    constants = declared or (subject.constants if isinstance(subject, Problem) else None)
    mu = None if constants is None else constants.mu
    if mu is None and isinstance(subject, ReadyProblem) and subject.facts.mu > 0:
        mu = subject.facts.mu
    if mu is None:
        return [Hypothesis("a*mu > 1/2", "unknown")]
    return [checked(power.a * mu > 0.5, f"a*mu > 1/2 (it is {power.a * mu:.3g})")]


def step_size_law(method: Method | None) -> methods.PowerLaw | None:
    """The numbers of the step size a / (k + k0)^b, if the method states one of that form."""
    return None if method is None else methods.power_law(method.step_size_schedule())


def exponent_text(b: float) -> str:
    return "" if b == 1 else f"^{b:g}"
