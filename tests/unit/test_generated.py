"""What is drawn from a description of valid calls."""

import itertools
import random
from dataclasses import replace

import numpy as np
import pytest
import torch

from opgrid import Family, OpInfo, ValidCalls
from opgrid.harness.checks.poison import poisoned_memory
from opgrid.harness.checks.sizes.folding import copies, extremes
from opgrid.harness.expectations.files import parse_entry
from opgrid.harness.expectations.tagging import distinguishing
from opgrid.opinfos.core.seeds import seeded
from opgrid.opinfos.inputs import memory
from opgrid.opinfos.inputs.generated import Fuzzing, systematic_inputs
from opgrid.opinfos.inputs.real_sizes import huge_inputs, real_size_inputs, tiled


def described(draw, **real_sizes):
    family = Family("f", samples=lambda op, dtype: (), valid_calls=ValidCalls(draw, real_sizes))
    return OpInfo("f", function=torch.clone, family=family, dtypes={torch.float32})


def along_lines(op, c):
    shape, dim = c.lines()
    return c.call(c.tensor(*shape, special=True), dim)


LINES = described(along_lines, rows={"batch": (512,), "length": 768, "dim": "last"})


def labelled(samples, start):
    return [sample for sample in samples if sample.label.startswith(start)]


def fuzzed(fuzzing, seed=0):
    with seeded(seed):
        found = fuzzing.inputs(LINES, "cpu", torch.float32, by_default=True)
        return {x.label: (repr(x), x.tags, x.input.numpy().tobytes()) for x in found}


@pytest.mark.parametrize("seed", range(20))
def test_every_pair_of_option_values_is_drawn_in_few_calls(seed):
    rng = random.Random(seed)
    counts = {f"o{i}": rng.randint(1, 5) for i in range(rng.randint(2, 6))}
    op = described(
        lambda op, c: c.call(0, **{k: c.option(k, *range(n)) for k, n in counts.items()})
    )
    calls = [x.kwargs for x in labelled(systematic_inputs(op, "cpu", torch.float32), "pairs")]
    for a, b in itertools.combinations(counts, 2):
        assert len({(call[a], call[b]) for call in calls}) == counts[a] * counts[b]
    assert len(calls) <= 2 * np.prod(sorted(counts.values())[-2:]) + 2


def test_an_option_that_depends_on_another_is_paired_too():
    def draw(op, c):
        inner = c.option("inner", 1, 2, 3) if c.flag("outer") else None
        third = c.flag("third")
        c.require((inner, third) != (3, True))
        return c.call(inner, third)

    calls = {x.positional for x in systematic_inputs(described(draw), "cpu", torch.float32)}
    assert calls == set(itertools.product((None, 1, 2, 3), (False, True))) - {(3, True)}


def test_each_rank_and_a_one_in_each_place():
    shapes = [x.input.shape for x in systematic_inputs(LINES, "cpu", torch.float32)]
    assert {len(shape) for shape in shapes} == {1, 2, 3, 4, 5, 6}
    assert sum(shape.count(1) == 1 for shape in shapes) == 5


def test_a_label_rebuilds_a_fuzzed_sample_under_any_seed():
    drawn = fuzzed(Fuzzing(40), seed=5)
    assert len(drawn) == 43
    for label, sample in drawn.items():
        assert fuzzed(Fuzzing(0, (label,)), seed=1) == {label: sample}
    tags = {tag for _, tags, _ in drawn.values() for tag in tags}
    assert tags >= {"nan", "whole", "strided", "length=1", "length>16"}
    other = fuzzed(Fuzzing(40), seed=6)
    assert [x[1] for x in other.values()] != [x[1] for x in drawn.values()]


def test_large_calls_have_the_sizes_that_their_labels_say():
    samples = {x.label: x for x in real_size_inputs(LINES, "cpu", torch.float32)}
    large = {label: x.stretch(x).input for label, x in samples.items()}
    assert (samples["model/rows"].input.shape, large["model/rows"].shape) == ((5, 768), (512, 768))
    assert [set(large[f"tile/{side}"].shape) for side in ("below", "at", "above")] == [
        {63},
        {256},
        {65},
    ]
    assert large["long/length"].argmax(samples["long/length"].args[0]).min() > 2**16
    (huge,) = huge_inputs(LINES, "cpu", torch.float32)
    assert 2**31 < huge.outline.input.numel() < 2**31 * 1.01


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64, torch.complex64, torch.int8])
def test_any_one_element_of_a_large_result_is_among_the_extremes(dtype):
    rng = random.Random(0)
    for _ in range(30):
        shape = rng.choice([(5123,), (11, 3, 17), (6, 5), (2, 10_307)])
        period = tuple(min(size, 5) for size in shape)
        small = (torch.arange(np.prod(period)).view(period) - 7).to(dtype)
        large = tiled(memory.transposed(small), shape)
        assert all(torch.equal(x, small) for x in extremes(large, period, frozenset(shape)))
        assert copies(period, shape).sum() == large.numel()
        index = tuple(rng.randrange(size) for size in shape)
        large[index] = wrong = rng.choice([100, -100, 0 if large[index] else 1])
        found = extremes(large, period, frozenset(shape))
        assert any(x[tuple(i % 5 for i in index)] == wrong for x in found)


def test_fresh_memory_is_poisoned_only_meanwhile():
    with poisoned_memory():
        assert all(torch.empty(size).isnan().all() for size in (1000, 2**16, 2**24))
    assert not torch.empty(2**24).isnan().any()


def test_an_entry_selects_by_label_or_by_tags(tmp_path):
    table = {"outcome": "skip", "reason": "r", "tags": ["nan  k>16", "batch*=0 !keepdim=True"]}
    entry = parse_entry(table, tmp_path, 1)
    assert entry.has_sample("a", ("k>16", "k>1", "nan"))
    assert entry.has_sample("a", ("batch2=0", "keepdim=False"))
    assert not entry.has_sample("a", ("batch2=0", "keepdim=True", "nan"))
    assert not entry.has_sample("a", ())
    assert replace(entry, sample=("a",)).has_sample("a", ())


@pytest.mark.parametrize("seed", range(10))
def test_the_tags_of_a_bug_are_found_from_its_samples(seed):
    rng = random.Random(seed)
    samples = [{f"{name}={rng.randrange(3)}" for name in "abcde"} for _ in range(300)]
    failed = [tags for tags in samples if {"a=1", "d=2"} <= tags]
    rules = distinguishing(failed, [tags for tags in samples if tags not in failed])
    assert [sorted(rule) for rule in rules] == [["a=1", "d=2"]]
