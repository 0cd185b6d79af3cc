"""Methods that are built around another method."""

from mcjax.core import Method, Schedule


class Wrapper(Method):
    """A method that leaves the update rule, and so the step sizes, to the method inside it."""

    method: Method

    def step_size_schedule(self) -> Schedule | None:
        return self.method.step_size_schedule()


def unwrapped(method: Method) -> Method:
    """The method inside any averaging, local steps, gossip or delay."""
    return unwrapped(method.method) if isinstance(method, Wrapper) else method
