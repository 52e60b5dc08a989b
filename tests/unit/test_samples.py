"""Samples as data: recipes, tags and trees of arguments and results."""

from collections import namedtuple

import numpy as np
import pytest
import torch

import opgrid
from opgrid import Family, OpInfo, SampleInput, WrongResult, rand, run_check, values
from opgrid.harness.checks.dense.memory import check_memory, memory_inputs
from opgrid.opinfos.core.recipes import Dense, FromTest, SameAs

Pair = namedtuple("Pair", "first second")


def built(sample):
    return sample.build("op", "cpu", torch.float64)


def test_a_recipe_can_be_read_before_it_is_built():
    recipe = values([[1, 2, 3]]).of(torch.int8).then(torch.t)
    assert (recipe.shape, recipe.dtype, recipe.steps) == ((1, 3), torch.int8, (torch.t,))
    assert built(SampleInput("x", recipe)).input.tolist() == [[1], [2], [3]]


def test_a_recipe_must_draw_its_own_shape():
    with pytest.raises(ValueError, match=r"shape \(2,\) drew \(3,\)"):
        built(SampleInput("x", Dense((2,), lambda rng, shape, dtype: [1, 2, 3])))


def test_placeholders_are_filled_anywhere_in_a_tree():
    tree = {"a": [rand(2), None], "b": Pair(SameAs(), 3)}
    sample = built(SampleInput("x", tree, size=torch.Size([1]), dtype=FromTest.DTYPE))
    first, second = sample.tensors
    assert first is second
    assert sample.input == {"a": [first, None], "b": (first, 3)}
    assert sample.input["b"].first is first
    assert sample.kwargs == {"size": torch.Size([1]), "dtype": torch.float64}


def test_tags_spell_a_label_and_outlive_changes_but_a_label_gives_none():
    sample = SampleInput(("plain", "dense"), rand(1), out=None).tagged("hidden").derived("gapped")
    changed = built(sample).with_arg(0, 1).with_kwargs(tags=2).without("out").map(torch.clone)
    assert (changed.label, changed.tags) == (
        "plain/dense/gapped",
        ("plain", "dense", "hidden", "gapped"),
    )
    assert SampleInput("plain/dense", 1).tags == ()


def entry(function):
    def samples(op, dtype):
        yield SampleInput("tree", {"x": rand(2, 3), "bias": None}, scales=[rand(3), None])

    def reference(tree, scales):
        return {"sum": tree["x"] + scales[0], "rest": [None, np.negative(tree["x"])]}

    family = Family("trees", samples=samples)
    return OpInfo(
        "trees", function=function, family=family, dtypes={torch.float64}, reference=reference
    )


def right(tree, scales):
    return {"rest": (None, -tree["x"]), "sum": tree["x"] + scales[0]}


@pytest.mark.parametrize(
    "check",
    [
        opgrid.check_reference,
        opgrid.check_inputs_unchanged,
        opgrid.check_meta,
        opgrid.check_backward,
        opgrid.check_forward_ad,
    ],
)
def test_a_right_operator_may_take_and_return_trees(check):
    op = entry(right)
    run_check(check, op, op.sample_inputs("cpu", torch.float64))
    run_check(check_memory, op, memory_inputs(op, "cpu", torch.float64))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: {"rest": (None, x)}, "output 1 of the result at"),
        (lambda x: {"rest": (-x, None)}, r"outputs at \['rest', 0\], \['sum'\], expected"),
        (lambda x: {"rest": None}, "has 1 outputs, expected 2"),
        (lambda x: {"more": x}, "has 3 outputs, expected 2"),
    ],
)
def test_a_wrong_leaf_or_structure_fails(change, message):
    op = entry(lambda tree, scales: right(tree, scales) | change(tree["x"]))
    with pytest.raises(WrongResult, match=message):
        run_check(opgrid.check_reference, op, op.sample_inputs("cpu", torch.float64))


def test_an_entry_has_one_oracle():
    with pytest.raises(ValueError, match="give one of"):
        OpInfo("abs", family=opgrid.unary, dtypes=(), canonical=print, identities=print)
