"""The database has every binary and ternary elementwise operator that this torch has."""

import pytest
import torch

from opgrid import op_db

POINTWISE = [op for op in op_db if op.family.name in ("binary", "ternary")]
DESCRIBED = {name for op in POINTWISE for name in (op.name, *op.aliases)}


def overloads(name):
    packet = getattr(torch.ops.aten, name, None)
    return [getattr(packet, each) for each in getattr(packet, "overloads", list)()]


def takes_several_tensors(overload):
    return sum("Tensor" in str(a.type) and not a.is_out for a in overload._schema.arguments) > 1


def test_every_pointwise_operator_of_several_tensors():
    found = {
        name
        for name in {*dir(torch), *dir(torch.Tensor), *dir(torch.nn.functional)}
        if not name.startswith("_") and not name.endswith("_")
        for each in overloads(name)
        if torch.Tag.pointwise in each.tags and takes_several_tensors(each)
    }
    assert {"add", "ldexp", "lerp", "where"} <= found
    assert found - DESCRIBED == {"equal"}  # tagged, but it returns one Python bool


@pytest.mark.filterwarnings("ignore:Using torch.cross")
def test_every_function_that_acts_elementwise_on_two_tensors():
    """Many have no tag, so each function with the signature of one is tried."""
    column, row = torch.tensor([[0.5], [1.5]]), torch.tensor([1.0, 2.0, 3.0])

    def broadcasts(name):
        for dtype in (torch.float32, torch.int64):
            try:
                result = getattr(torch, name)(column.to(dtype), row.to(dtype))
            except (RuntimeError, TypeError, IndexError):
                continue
            return getattr(result, "shape", None) == (2, 3)
        return False

    def has_two_operands(overload):
        required = [a for a in overload._schema.arguments if not a.has_default_value()]
        names = {a.name for a in required}
        return names in ({"self", "other"}, {"real", "imag"}, {"abs", "angle"})

    public = (name for name in dir(torch) if not name.startswith("_") and not name.endswith("_"))
    candidates = (name for name in public if any(map(has_two_operands, overloads(name))))
    found = set(filter(broadcasts, candidates))
    assert {"floor_divide", "isclose", "rsub", "polar", "not_equal"} <= found
    assert found - DESCRIBED == {"kron"}  # whose shape agrees for a column and a row


def test_every_special_function_of_two_tensors():
    found = {
        f"special.{name}"
        for name in torch.special.__all__
        if any(map(takes_several_tensors, overloads(f"special_{name}")))
    }
    assert {"special.zeta", "special.gammainc"} <= found
    assert found - DESCRIBED == set()


def test_every_reflected_operator():
    found = {name for name in dir(torch.Tensor) if name.startswith("__r") and hasattr(int, name)}
    assert "__rpow__" in found
    assert found - DESCRIBED == {"__reduce__", "__reduce_ex__", "__repr__"}


def test_each_entry_has_a_reference_and_error_inputs():
    assert [op for op in POINTWISE if not (op.reference and op.has_error_inputs)] == []
