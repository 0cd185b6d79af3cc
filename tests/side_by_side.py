"""Running many methods in one simulation."""

import mcjax


class SideBySide(mcjax.Method):
    """Several methods on the same samples, so that they share one compilation.

    A result has the gap of each as NAME_gap, and its state as `final.memory[NAME]`.
    """

    methods: dict

    def init(self, x0, oracle):
        return {name: method.init(x0, oracle) for name, method in self.methods.items()}

    def step(self, key, k, states, oracle):
        return {
            name: each.step(key, k, states[name], oracle) for name, each in self.methods.items()
        }

    def output(self, states):
        return next(iter(self.also_recorded(states).values()))

    def also_recorded(self, states):
        return {name: method.output(states[name]) for name, method in self.methods.items()}
