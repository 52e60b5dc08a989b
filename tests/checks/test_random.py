"""The checks of random operators pass NumPy's generators, and fail each kind of wrong one."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from opgrid import SampleInput, WrongResult, op_db
from opgrid.harness.checks.random.draws import (
    check_distribution,
    check_generator,
    check_seeds,
)

OPS = {op.full_name: op for op in op_db}
LONG, SHORT = torch.ones(4099, dtype=torch.float64), torch.ones(35, dtype=torch.float64)
WEIGHTS = torch.tensor([1.0, 0, 2, 5])


def drawing(name, draw):
    rng = np.random.default_rng(0)
    return replace(OPS[name], function=lambda x, *args: torch.from_numpy(draw(rng, np.shape(x))))


@pytest.mark.parametrize(
    ("name", "args", "draw"),
    [
        ("uniform", (LONG, -3, 5), lambda rng, n: rng.uniform(-3, 5, n)),
        ("normal.in_place", (LONG, 1, 2), lambda rng, n: rng.normal(1, 2, n)),
        ("log_normal", (LONG, 1, 2), lambda rng, n: rng.lognormal(1, 2, n)),
        ("cauchy", (LONG, 1, 2), lambda rng, n: 1 + 2 * rng.standard_cauchy(n)),
        ("exponential", (LONG, 4), lambda rng, n: rng.exponential(1 / 4, n)),
        ("geometric", (LONG, 0.3), lambda rng, n: rng.geometric(0.3, n)),
        ("poisson", (12 * LONG,), lambda rng, n: rng.poisson(12, n)),
        ("random", (LONG, -5, 2**40), lambda rng, n: rng.integers(-5, 2**40, n)),
        (
            "multinomial",
            (WEIGHTS, 3),
            lambda rng, n: rng.choice(4, 3, False, [0.125, 0, 0.25, 0.625]),
        ),
    ],
)
def test_another_library_passes(name, args, draw):
    check_distribution(drawing(name, draw), SampleInput("numpy", *args))


def mirrored(z):
    """Uncorrelated, but each pair has one magnitude."""
    z[1::2] = np.copysign(z[:-1:2], z[1::2])
    return z


@pytest.mark.parametrize(
    ("x", "change", "message"),
    [
        (LONG, lambda z: z + 0.05, "lie in the lowest"),
        (LONG, lambda z: z * 1.04, "lie in the"),
        (LONG, lambda z: z.clip(-3, 3), "lie in the"),
        (SHORT, lambda z: np.r_[z[:-1], 0.1], "at flat index 34"),
        (LONG, lambda z: (z + np.roll(z, 8) / 10) / np.sqrt(1.01), "8 apart"),
        (LONG, mirrored, "1 apart"),
        (LONG, lambda z: z.astype(np.float32).astype(np.float64), "single precision"),
        (LONG, lambda z: np.where(z > 3.5, np.inf, z), "inf was drawn"),
    ],
)
def test_a_wrong_normal_fails(x, change, message):
    op = drawing("randn_like", lambda rng, n: change(rng.normal(size=n)))
    with pytest.raises(WrongResult, match=message):
        check_distribution(op, SampleInput("wrong", x))


@pytest.mark.parametrize(
    ("name", "function", "sample"),
    [
        ("randint_like", lambda x, n: torch.randint_like(x, n + 1), SampleInput("closed", LONG, 7)),
        ("randint_like", lambda x, n: torch.randint_like(x, n) // 2 * 2, SampleInput("even", LONG, 2**40)),
        ("randperm", lambda n, device: torch.arange(n).roll(int(torch.randint(n, ()))), SampleInput("rotated", 35, device="cpu")),
        ("multinomial", lambda x, n: x.multinomial(n, True), SampleInput("replaced", WEIGHTS, 3)),
        ("nn.functional.dropout", lambda x: x * (x / 2).bernoulli(), SampleInput("unscaled", LONG)),
        ("nn.functional.dropout1d", torch.nn.functional.dropout, SampleInput("untied", SHORT.view(5, 7))),
    ],
)  # fmt: skip
def test_a_wrong_choice_fails(name, function, sample):
    with pytest.raises(WrongResult):
        check_distribution(replace(OPS[name], function=function), sample)


def own(seed):
    return torch.Generator().manual_seed(seed)


@pytest.mark.parametrize(
    ("check", "function", "message"),
    [
        (check_seeds, lambda x: torch.from_numpy(np.random.default_rng().random(35)), "same seed"),
        (check_seeds, lambda x: torch.rand(35, generator=own(torch.initial_seed())), "second call"),
        (check_generator, lambda x, generator: torch.rand(35), "advanced the global"),
        (check_generator, lambda x, generator: torch.rand(35, generator=own(0)), "same values"),
    ],
)
def test_wrong_seeding_fails(check, function, message):
    before = torch.get_rng_state()
    with pytest.raises(WrongResult, match=message):
        check(replace(OPS["rand_like"], function=function), SampleInput("wrong", SHORT))
    assert torch.equal(torch.get_rng_state(), before)
