"""What an entry accepts: the failure that it describes, in each check, and nothing else."""

import random
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tomli
import torch

import opgrid
from opgrid import Family, OpInfo, SampleInput, values
from opgrid.harness.execution.sample_runner import SampleRunner
from opgrid.harness.expectations.describing import proposed_tolerance
from opgrid.harness.expectations.editing import key_as_toml
from opgrid.harness.expectations.failures import (
    ELEMENT_KINDS,
    VALUES,
    Failure,
    description_of,
    loosened,
)
from opgrid.harness.expectations.files import parse_entry
from opgrid.opinfos.core.oracles import Identity

X = [1.0, 2.0, 3.0, 4.0]


def entry(text):
    return parse_entry(tomli.loads(f'reason = "why"\n{text}'), Path("known.toml"), 1)


def xfail(fails):
    return entry(f'outcome = "xfail"\nfails = {fails}')


def pair(first=lambda x: x, second=lambda x: x, **fields):
    family = Family("pair", samples=lambda op, dtype: [SampleInput("four", values(X))])
    return OpInfo(
        "pair",
        function=lambda x: (first(x * 1), second(x * 1)),
        family=family,
        dtypes={torch.float64},
        reference=lambda x: (x, x),
        **fields,
    )


def run(op, *entries, check=opgrid.check_reference, dtype=torch.float64, loosen=False):
    held = {e: (loosened(e.fails) if loosen else e.fails) or None for e in entries}
    runner = SampleRunner(held)
    runner.run_all(check, op, op.sample_inputs("cpu", dtype))
    return runner.results


def outcome(*args, **kwargs):
    results = run(*args, **kwargs)
    (name,) = (name for name in ("passed", "failed", "xfailed") if getattr(results, name))
    return name


def raising(x):
    raise RuntimeError("no kernel for 3 dimensions")


def at_first(number):
    return lambda x: torch.where(x == 1, number, x)


FAULTS = {
    "slight": (lambda x: x + 1e-9, "{ max_relative = 1e-8 }"),
    "one-zero": (at_first(0.0), "{ max_absolute = 1, max_share = 0.25 }"),
    "nan": (at_first(np.nan), '{ wrong = "nan" }'),
    "inf": (at_first(np.inf), '{ wrong = "inf" }'),
    "sign": (torch.neg, '{ wrong = "sign" }'),
    "error": (raising, "{ error = 'RuntimeError: no kernel for \\d' }"),
    "dtype": (torch.Tensor.float, '{ error = "is float32" }'),
}


@pytest.mark.parametrize("described", FAULTS)
@pytest.mark.parametrize("fault", FAULTS)
def test_an_entry_accepts_only_the_failure_that_it_describes(fault, described):
    got = outcome(pair(FAULTS[fault][0]), xfail(FAULTS[described][1]))
    assert got == ("xfailed" if fault == described else "failed")


@pytest.mark.parametrize("fault", ["nan", "one-zero", "sign"])
def test_a_known_bug_in_one_output_hides_none_in_the_next(fault):
    slight, described = FAULTS["slight"]
    results = run(pair(slight, FAULTS[fault][0]), xfail(described))
    assert "output 1" in str(results.failed["four"])
    assert (
        "not the failure that known.toml, entry 1 describes" in results.failed["four"].__notes__[0]
    )


def test_a_failure_records_what_lies_past_the_first_wrong_value():
    ways = run(pair(FAULTS["slight"][0], FAULTS["nan"][0])).described_failures()
    assert [(way["wrong"], way["samples"]) for way in ways] == [
        (("value",), ["four"]),
        (("nan",), ["four"]),
    ]


def test_an_entry_that_says_nothing_accepts_anything_and_tells_what():
    results = run(pair(raising), entry('outcome = "xfail"'))
    assert list(results.xfailed) == ["four"]
    assert results.undescribed() == {
        "known.toml, entry 1": {"RuntimeError: no kernel for 3 dimensions": 1}
    }


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        (lambda x: x + 1e-7, "xfailed"),
        (torch.zeros_like, "failed"),
        (at_first(np.nan), "failed"),
        (raising, "failed"),
    ],
)
def test_on_other_kernels_a_slight_error_may_grow_but_not_turn_gross(fault, expected):
    assert outcome(pair(fault), xfail("{ max_relative = 1e-8 }"), loosen=True) == expected


class Scaled(torch.autograd.Function):
    """The identity, whose derivatives are off by a factor."""

    @staticmethod
    def forward(ctx, x, factor):
        ctx.factor = factor
        return x.clone()

    backward = staticmethod(lambda ctx, gradient: (gradient * ctx.factor, None))
    jvp = staticmethod(lambda ctx, tangent, _: tangent * ctx.factor)


def factored(factor):
    def identities(results, x):
        yield Identity("A B = X X", results[0] * results[1], x * x, x * x)

    return pair(lambda x: x * factor, identities=identities)


CHECKS = {
    "values": (opgrid.check_reference, lambda factor: pair(lambda x: x * factor)),
    "identities": (opgrid.check_reference, factored),
    "backward": (opgrid.check_backward, lambda factor: pair(lambda x: Scaled.apply(x, factor))),
    "forward": (opgrid.check_forward_ad, lambda factor: pair(lambda x: Scaled.apply(x, factor))),
}


@pytest.mark.parametrize("tolerance", ["rtol = 2e-3", "atol = 0.05", "ulps = 3e13"])
@pytest.mark.parametrize("name", CHECKS)
def test_each_comparison_heeds_each_kind_of_tolerance(name, tolerance):
    check, make = CHECKS[name]
    assert outcome(make(1.001), check=check) == "failed"
    assert outcome(make(1.001), entry(tolerance), check=check) == "passed"
    assert outcome(make(3), entry(tolerance), check=check) == "failed"


def test_ulps_excuse_no_integer():
    assert outcome(pair(lambda x: x + 1), entry("ulps = 100"), dtype=torch.int64) == "failed"


@pytest.mark.parametrize("seed", range(30))
def test_the_description_that_is_written_for_a_failure_fits_it(seed):
    rng = random.Random(seed)
    words = [
        "RuntimeError:",
        "[2, 3]",
        "(a|b)*",
        "\\",
        "'Float'",
        '"/a/b.cpp":7,',
        "1e-3",
        "é",
        "x. y",
        "size",
        "float32",
        "\t",
    ]
    wrong = tuple(kind for kind in ELEMENT_KINDS if rng.random() < 0.4) or ("value",)
    sizes = [10 ** rng.uniform(-20, 20) * ("value" in wrong) for _ in range(2)]
    for failure in (
        Failure("error", " ".join(rng.choices(words, k=rng.randint(1, 30)))),
        Failure(VALUES, "", wrong, rng.random(), *sizes),
        Failure(VALUES, "", ("value",), 1, rng.random(), 1),
    ):
        (described,) = entry(
            f'outcome = "xfail"\n{key_as_toml("fails", description_of(failure))}'
        ).fails
        assert described.fits(failure)
        assert loosened([described])[0].fits(failure)


def test_a_tolerance_is_proposed_for_slight_errors_only():
    slight = Failure(VALUES, "", ("value",), 1, 1e-6, 1e-5, 9.2)
    assert proposed_tolerance([slight]) == "ulps = 20"
    assert proposed_tolerance([replace(slight, relative=0.004, ulps=1e9)]) == "rtol = 0.008"
    for other in (replace(slight, relative=1, absolute=1), replace(slight, wrong=("nan",))):
        assert proposed_tolerance([slight, other]) is None


@pytest.mark.parametrize("blank", [torch.zeros_like, lambda x: x * np.nan])
def test_a_gross_bug_need_not_excuse_a_blank_result(blank):
    described = xfail('{ wrong = "any", never_blank = true }')
    assert outcome(pair(lambda x: x + 50), described) == "xfailed"
    assert outcome(pair(blank), described, loosen=True) == "failed"
