"""The database has every unary elementwise operator that this torch has."""

import inspect

import torch

from opgrid import op_db

DESCRIBED = {name for op in op_db for name in (op.name, *op.aliases)}
# torch spells one operator in up to four places.
KNOWN = {name.rpartition(".")[2] for name in DESCRIBED}


def overloads(name):
    packet = getattr(torch.ops.aten, name, None)
    return [getattr(packet, each) for each in getattr(packet, "overloads", list)()]


def tensor_inputs(overload):
    return sum("Tensor" in str(a.type) and not a.is_out for a in overload._schema.arguments)


def test_every_pointwise_operator_of_one_tensor():
    public = {*dir(torch), *dir(torch.Tensor), *dir(torch.nn.functional)}
    unary = {
        name
        for name in public
        if not name.startswith("_") and not name.endswith("_")
        if any(torch.Tag.pointwise in each.tags for each in overloads(name))
        if max(map(tensor_inputs, overloads(name))) == 1
    }
    assert {"sin", "frexp", "mish"} <= unary
    assert unary - KNOWN == set()


def test_every_special_function_of_one_tensor():
    unary = {
        f"special.{name}"
        for name in torch.special.__all__
        if max(map(tensor_inputs, overloads(f"special_{name}"))) == 1
        if all(a.name != "dim" for a in overloads(f"special_{name}")[0]._schema.arguments)
    }
    assert {"special.ndtr", "special.psi"} <= unary
    assert unary - DESCRIBED == set()


def test_every_elementwise_activation():
    """Many have no pointwise tag, so this goes by their modules."""
    modules = torch.nn.modules.activation
    mixing = ("GLU", "MultiheadAttention", "Softmax2d")
    elementwise = {
        name.lower()
        for name in modules.__all__
        if name not in mixing and "dim" not in inspect.signature(getattr(modules, name)).parameters
    }
    assert {"prelu", "tanhshrink"} <= elementwise
    assert elementwise - {name.replace("_", "") for name in KNOWN} == set()
