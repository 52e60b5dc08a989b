"""Checks share samples and baselines. No test can tell, and no fault reaches another test."""

import random
from dataclasses import replace

import pytest
import torch

from opgrid import OpInfo, SampleInput, op_db, rand
from opgrid.harness.checks.registry import CHECKS
from opgrid.harness.execution.sample_runner import SampleRunner
from opgrid.opinfos.core.dtypes import in_order
from opgrid.opinfos.core.sample_store import SampleStore
from opgrid.opinfos.core.seeds import seeded
from opgrid.opinfos.core.tags import OpTag
from opgrid.opinfos.inputs import memory
from opgrid.opinfos.inputs.real_sizes import real_size_inputs

BY_NAME = {check.name: check for check in CHECKS if not check.layouts}
OPS = {op.full_name: op for op in op_db}


def results(name, op, store):
    runner = SampleRunner(store=store)
    BY_NAME[name].run(runner, op, "cpu", torch.float32)
    return runner.results


def negation(function=torch.neg, built=None, **fields):
    def samples(op, dtype):
        if built is not None:
            built.append(dtype)
        yield SampleInput("matrix", rand(3, 4))

    return OpInfo(
        "negation",
        function=function,
        reference=lambda x: -x,
        samples=samples,
        dtypes=[torch.float32],
        **fields,
    )


def facts(sample):
    def of(x):
        if x.layout != torch.strided or x.is_nested:
            return x.layout
        place = x.stride(), x.storage_offset(), x.untyped_storage().nbytes(), x._base is None
        return x.dtype, x.shape, place, x.is_conj(), x.is_neg(), memory.codes(x).tobytes()

    same = [[x is y for y in sample.tensors] for x in sample.tensors]
    return repr(sample), sample.tags, same, list(map(of, sample.tensors))


def test_samples_are_built_once_for_all_checks_unless_they_are_a_users():
    for tags, times in (OpTag.NONE, 1), (OpTag.EXTERNAL, 3):
        built, store = [], SampleStore()
        op = negation(built=built, tags=tags)
        for name in ("reference", "inputs_unchanged", "memory"):
            assert results(name, op, store).passed
        assert len(built) == times


def test_a_write_to_the_input_reaches_no_later_test():
    seen, store = [], SampleStore()

    def overwriting(x):
        seen.append(x.clone())
        return x.neg_().clone()

    op = negation(overwriting)
    assert list(results("inputs_unchanged", op, store).failed) == ["matrix"]
    assert results("reference", op, store).passed == ["matrix"]
    assert torch.equal(*seen)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("op", random.Random(0).sample(op_db, 120), ids=repr)
def test_stored_samples_are_those_that_a_test_alone_would_build(op):
    store = SampleStore()
    for dtype in in_order(op.dtypes)[-1:]:
        alone = list(map(facts, op.reference_inputs("cpu", dtype)))
        for _ in range(2):
            with store.serving(op):
                assert list(map(facts, op.reference_inputs("cpu", dtype))) == alone


def test_so_are_those_of_real_sizes():
    op, store = OPS["mm"], SampleStore()
    alone = list(map(facts, real_size_inputs(op, "cpu", torch.float32)))
    for _ in range(2):
        with store.serving(op):
            assert list(map(facts, real_size_inputs(op, "cpu", torch.float32))) == alone


def test_another_seed_gets_other_values():
    op, store, drawn = negation(), SampleStore(), []
    for seed in (0, 1, 0):
        with seeded(seed), store.serving(op):
            drawn += map(facts, op.sample_inputs("cpu", torch.float32))
    assert drawn[0] == drawn[2] != drawn[1]


def test_one_contiguous_call_serves_each_striding_of_the_same_values():
    calls = []
    op = negation(lambda x: calls.append(x) or -x)
    passed = results("memory", op, SampleStore()).passed
    with_other_values = [label for label in passed if "expanded" in label]
    assert (len(passed), len(with_other_values)) == (7, 2)
    assert len(calls) == len(passed) + 1 + len(with_other_values)


def test_only_the_striding_that_a_kernel_gets_wrong_is_blamed():
    op = negation(lambda x: x if x.stride() == (1, 3) else -x)
    assert list(results("memory", op, SampleStore()).failed) == ["matrix/transposed"]


def test_samples_have_their_turn_although_a_later_one_cannot_be_built():
    def samples(op, dtype):
        yield SampleInput("first", rand(2))
        raise LookupError

    runner = SampleRunner()
    with pytest.raises(LookupError):
        BY_NAME["reference"].run(runner, replace(negation(), samples=samples), "cpu", torch.float32)
    assert runner.results.passed == ["first"]
