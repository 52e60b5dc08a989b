"""What checks and lists choose operators by, other than the fields of their entries."""

import enum


class OpTag(enum.Flag):
    """An entry has its own tags and its family's. Combine them with `|`."""

    NONE = 0

    UNARY = enum.auto()  # in `unary_ufuncs`
    BINARY = enum.auto()  # in `binary_ufuncs`
    REDUCTION = enum.auto()  # in `reduction_ops`
    # A module, an optimizer or other code that is built on operators, as a `function` of its
    # arguments and its state. It gets only the checks whose `entries` say so.
    COMPONENT = enum.auto()
    JAGGED = enum.auto()  # a component whose tests all have that layout
    LIKE = enum.auto()  # a factory that takes the shape and the layout of a tensor
    MOVES_ELEMENTS = enum.auto()  # a view or a copy, whose edge cases may sweep its arguments
    LAPACK = enum.auto()  # hands matrices to a library that promises nothing for NaN
    WORKHORSE = enum.auto()  # takes most of a model's time, so `--quick` has its real sizes
    EXTERNAL = enum.auto()  # not from the database: it may work in more dtypes than it declares
    SOME_DTYPES = enum.auto()  # those that it declares stand for others, in which it works too
    FIXED_DTYPES = enum.auto()  # the plain tensors of its samples keep theirs

    ARBITRARY_VALUES = enum.auto()  # only the result's dtype and shape are defined
    TAKES_GENERATOR = enum.auto()
    ADDS_NOISE = enum.auto()  # random, but differentiable once the seed is fixed
    REPARAMETERIZED = enum.auto()  # in its `rsample` samples, a draw has a gradient at its rank

    SMOOTH = enum.auto()  # has no kinks, so finite differences hold for large calls too
    BACKWARD_BY_SIZE = enum.auto()  # sizes and memory formats choose among backward kernels
    # Finite differences say nothing of it: it rounds, or runs outside autograd as an optimizer does.
    NO_GRADCHECK = enum.auto()
    UNTRACKED_VIEW = enum.auto()  # hidden from autograd by design
    RESUMABLE = enum.auto()  # with `resume_after=N` it saves and restores its state after N steps

    SPECIAL_METHOD = enum.auto()  # reached through a Python operator
    OUT_MUST_MATCH = enum.auto()  # takes only an `out=` of its result's dtype
    KEEPS_SCALAR_WIDE = enum.auto()  # a Python number is not rounded to a 16-bit tensor's dtype
