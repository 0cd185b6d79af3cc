"""The bounds of "High-Probability Bounds for SGD under the Polyak-Łojasiewicz Condition with
Markovian Noise", for the step size a / (k + k0).
"""

import dataclasses
from dataclasses import dataclass

from mcjax import _checks
from mcjax._errors import InputError

__all__ = ["Constants"]


@dataclass(frozen=True, kw_only=True)
class Constants:
    """The constants of a problem; None where one is not known.

    Attributes:
        mu: |grad f|^2 >= 2 mu gap.
        L: The Lipschitz constant of grad f.
        Lg: That of the sampled field g(., z), for every z.
        A, B, C: |G|^2 <= A |grad f|^2 + B gap + C surely, for g and for the noisy gradient G.
        d: The dimension.
        t: The sum over k >= 0 of the chain's worst-start distance from its stationary law, or an
            upper bound; 0 without a chain. It is not the mixing time.
    """

    mu: float | None = None
    L: float | None = None
    Lg: float | None = None
    A: float | None = None
    B: float | None = None
    C: float | None = None
    d: int | None = None
    t: float | None = None

    def __post_init__(self) -> None:
        for name, value in dataclasses.asdict(self).items():
            if value is None:
                continue
            if name == "d":
                value = _checks.count(name, value)
            elif name in ("mu", "L"):
                value = _checks.real(name, value, above=0)
            else:
                value = _checks.real(name, value, least=0)
            object.__setattr__(self, name, value)
        if self.mu and self.L and self.mu > self.L * (1 + 1e-9):
            raise InputError(f"mu cannot exceed L; got mu = {self.mu:g} and L = {self.L:g}.")

    @property
    def unknown(self) -> tuple[str, ...]:
        """The names of the constants that are not known."""
        return tuple(name for name, value in dataclasses.asdict(self).items() if value is None)
