"""How a sampler's batches become a gradient, and what that does to the constants."""

import dataclasses
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from mcjax._util import checks
from mcjax._util.errors import InputError
from mcjax._util.jax_helpers import PyTree
from mcjax.chains import Batch, MinSep, Subsampler, count_members, sum_over_members
from mcjax.methods import ball
from mcjax.problems._facts import Corollary, Facts
from mcjax.problems._ready import CatalogueProblem, ReadyProblem
from mcjax.stats import Hypothesis, checked
from mcjax.theory.pl import Constants

ExampleGradient = Callable[[PyTree, jax.Array], PyTree]  # of x and an example's number


class Batches:
    """Minibatch gradients, clipped for each example and with noise on their sum.

    Attributes:
        takes_mean: Whether the sum is divided by the batch's size, or else by the mean size.
        kappa: The objective is kappa * Loss. With the batch's mean it is the probability that a
            batch is not empty, and otherwise 1.
    """

    def __init__(self, sampler: Subsampler, n: int, clip: float | None, noise_scale: float) -> None:
        if not isinstance(sampler, Subsampler) or sampler.n != n:
            raise InputError(
                f"sampler must draw batches from the {n} examples, as chains.min_sep({n}, b, rho) "
                f"does; got {type(sampler).__name__} with n = {getattr(sampler, 'n', None)}."
            )
        self.sampler = sampler
        self.noise_scale = checks.real("noise_scale", noise_scale, least=0)
        self.clip = None if clip is None else ball(checks.real("clip", clip, above=0))
        self.takes_mean = isinstance(sampler, MinSep)
        self.kappa = 1.0
        if self.takes_mean:
            self.kappa = -math.expm1(n * math.log1p(-sampler.inclusion_rate))

    def problem(
        self,
        facts: Facts,
        example_gradient: ExampleGradient,
        x0: PyTree,
        gap: Callable[[PyTree], jax.Array],
        kernel: Hypothesis,
    ) -> ReadyProblem:
        """The problem on these batches, from the facts of its objective.

        `kernel` is the hypothesis of Corollary 5.6, which the general theorems do without.
        """
        sampler = self.sampler

        def field(x: PyTree, z: Batch, key: jax.Array | None = None) -> PyTree:
            return self._gradient(example_gradient, x, z, key)

        hypotheses = (
            checked(self.takes_mean, "a chain that mixes (a sampler with epochs is periodic)"),
            checked(self.clip is None, "unbiased gradients (clipping biases them)"),
        )
        is_noiseless = self.noise_scale == 0
        as_in_the_paper = checked(is_noiseless, "gradients without added noise")
        complete = dataclasses.replace(
            facts,
            find_constants=lambda: self._constants(facts.constants),
            hypotheses=facts.hypotheses + hypotheses,
            has_bounded_noise=is_noiseless,
            is_markov_free=isinstance(sampler, MinSep) and sampler.b == 1,
            corollary=Corollary("5.6", (kernel, as_in_the_paper)),
            sure_gap=facts.sure_gap if self.takes_mean and is_noiseless else math.inf,
            field=field,
        )
        return CatalogueProblem(sampler, complete, x0=x0, grad=field, gap=gap)

    def _gradient(
        self, example_gradient: ExampleGradient, x: PyTree, z: Batch, key: jax.Array | None
    ) -> PyTree:
        """The batch's gradient. Without a key it has no noise."""

        def clipped_gradient(example: jax.Array) -> PyTree:
            gradient = example_gradient(x, example)
            return gradient if self.clip is None else self.clip(gradient)

        total = sum_over_members(z.mask, clipped_gradient, jax.tree.map(jnp.zeros_like, x))
        if self.noise_scale > 0 and key is not None:
            noise = _normal_like(key, x)
            total = jax.tree.map(lambda leaf, draw: leaf + self.noise_scale * draw, total, noise)
        size = jnp.maximum(count_members(z.mask), 1).astype(jnp.int32).astype(float)
        mean_size = self.sampler.n * self.sampler.inclusion_rate
        share = 1 / (size if self.takes_mean else mean_size)
        return jax.tree.map(lambda leaf: share * leaf, total)

    def _constants(self, own: Constants) -> Constants:
        if not isinstance(self.sampler, MinSep):
            return Constants(mu=own.mu, L=own.L, d=own.d)
        C = None if own.C is None else own.C + (own.d or 0) * self.noise_scale**2
        return dataclasses.replace(own, C=C, t=self.sampler.summed_distance_bound())


def _normal_like(key: jax.Array, tree: PyTree) -> PyTree:
    flat, unflatten = ravel_pytree(tree)
    return unflatten(jax.random.normal(key, flat.shape))
