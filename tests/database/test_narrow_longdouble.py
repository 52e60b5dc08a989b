"""References hold where `numpy.longdouble` has 64 bits, as on Apple silicon. That is simulated."""

from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

TESTS = Path(__file__).parents[1]

# SciPy comes first, since its compiled parts keep the real type.
NARROW = """
    import numpy, scipy.fft, scipy.special

    numpy.longdouble, numpy.clongdouble = numpy.float64, numpy.complex128
"""

# What their references would get wrong in plain double precision.
FORMAT = "cdist linalg.matrix_norm linalg.matrix_rank linalg.pinv nn.functional.rms_norm"
DIGITS = """abs erfc lgamma matrix_exp mvlgamma.p_2 nn.functional.soft_margin_loss special.erfcx
    special.log_ndtr special.ndtr"""
RANGE = """addcmul ldexp lerp linspace nn.functional.silu polygamma.order_1 sinc std_mean trapezoid
    special.modified_bessel_k0 var"""
# These would overflow along with torch, whose known bugs would then pass.
HIDDEN = """_segment_reduce.mean addcdiv div histc i0 mean nanmean nn.functional.cosine_similarity
    nn.functional.embedding_bag.mean nn.functional.pairwise_distance nn.functional.softsign renorm
    scatter_reduce.mean sgn special.airy_ai"""
INTEGERS = "arange isclose linspace masked.median nn.functional.pad.constant scatter_reduce.mean"


@pytest.fixture
def narrow(project):
    project.write("narrow.py", NARROW)
    project.environment["PYTHONPATH"] = str(project.path)
    return project


def failed_samples(project, ops, dtypes, *options):
    selection = [f"--op={op}" for op in ops.split()] + [f"--dtype={dtype}" for dtype in dtypes]
    run = project.run_tests("-j1", "-i", "test_ops", "-k", "test_reference", *selection, *options)
    return {name: test.get("xfailed_samples") for name, test in run.reports(0).tests.items()}


def test_no_right_result_fails(narrow):
    ops = f"{FORMAT} {DIGITS} {RANGE}"
    assert failed_samples(narrow, ops, ["float64", "complex128"], "--import=narrow")


@pytest.mark.parametrize(
    ("ops", "dtypes"),
    [(HIDDEN, ["float64", "complex128"]), (INTEGERS, ["int64", "uint64"])],
    ids=["floats", "integers"],
)
def test_the_same_wrong_results_are_found(narrow, ops, dtypes):
    found = failed_samples(narrow, ops, dtypes, "--import=narrow")
    assert any(found.values())
    assert found == failed_samples(narrow, ops, dtypes)


def test_references_are_accurate_and_planted_faults_are_caught(narrow):
    run = narrow.run(
        "pytest",
        *("-p", "narrow", "-p", "no:cacheprovider"),
        TESTS / "database/test_unary_references.py",
        TESTS / "database/test_sweeps.py",
        TESTS / "database/test_unscaled_norms.py",
        TESTS / "unit/test_numerics.py",
    )
    assert run.code == 0, run.out
