"""What happens when the dtypes of operands differ. See docs/type-promotion.md."""

import torch

from opgrid.harness.checks import promotion, promotion_rules, promotion_sparse, promotion_syntax
from opgrid.harness.checks.defaults import check_to_default, takes_the_default
from opgrid.harness.checks.promotion import default_dtype
from opgrid.harness.classes import TestCase, instantiate_device_type_tests
from opgrid.harness.decorators import dtypes, ops, parametrize
from opgrid.harness.trial import run_check
from opgrid.opinfos.database import op_db
from opgrid.opinfos.dtypes import ALL_TYPES, HALVES, dtype_name
from opgrid.opinfos.families.pointwise import pointwise, promoting
from opgrid.opinfos.inputs.mixed_operands import PARTNERS, mixed_inputs
from opgrid.opinfos.opinfo import OpInfo

# The special methods are reached through their symbols, in `test_promotion_operators`.
mixing_ops = tuple(op for op in op_db if promoting(op) and not op.name.startswith("__"))
differentiable_ops = tuple(
    op
    for op in mixing_ops
    if pointwise(op).promotes and not op.lacks and op.result(torch.float32) == torch.float32
)

both_defaults = parametrize(
    "default", (torch.float32, torch.float64), name_fn=lambda dtype: f"default_{dtype_name(dtype)}"
)


def named(*names: str) -> tuple[OpInfo, ...]:
    return tuple(op for op in op_db if op.full_name in names)


class TestTypePromotion(TestCase):
    @ops(promotion_rules.RULES)
    @both_defaults
    def test_promotion_rules(
        self, device: str, dtype: torch.dtype, op: OpInfo, default: torch.dtype
    ) -> None:
        with default_dtype(default):
            run_check(
                promotion_rules.check_rule, op, promotion_rules.rule_inputs(op, device, dtype)
            )

    @ops(mixing_ops)
    @both_defaults
    def test_promotion(
        self, device: str, dtype: torch.dtype, op: OpInfo, default: torch.dtype
    ) -> None:
        with default_dtype(default):
            run_check(promotion.check_promotion, op, mixed_inputs(op, device, dtype))

    @ops(filter(takes_the_default, op_db))
    @dtypes(torch.bool, torch.int64)
    def test_promotion_to_default(self, device: str, dtype: torch.dtype, op: OpInfo) -> None:
        run_check(check_to_default, op, op.sample_inputs(device, dtype))

    @ops(op for op in mixing_ops if op.inplace)
    @dtypes(*ALL_TYPES)
    def test_promotion_inplace(self, device: str, dtype: torch.dtype, op: OpInfo) -> None:
        run_check(promotion.check_inplace_cast, op, promotion.inplace_inputs(op, device, dtype))

    @ops(op for op in mixing_ops if op.supports_out)
    @dtypes(*ALL_TYPES)
    def test_promotion_out(self, device: str, dtype: torch.dtype, op: OpInfo) -> None:
        run_check(promotion.check_out_cast, op, promotion.out_inputs(op, device, dtype))

    @ops(named("neg", "floor", "ceil", "trunc", "round", "sign", "frac"))
    @dtypes(*ALL_TYPES)
    def test_promotion_unary_out(self, device: str, dtype: torch.dtype, op: OpInfo) -> None:
        samples = promotion_rules.unary_out_inputs(op, device, dtype)
        run_check(promotion_rules.check_out_must_match, op, samples)

    @ops(
        op for op in mixing_ops if pointwise(op).numbers and op.result(torch.int8) != torch.float32
    )
    @dtypes(torch.uint8, torch.int8, torch.int32)
    def test_promotion_out_of_range(self, device: str, dtype: torch.dtype, op: OpInfo) -> None:
        samples = promotion.out_of_range_inputs(op, device, dtype)
        run_check(promotion.check_out_of_range, op, samples)

    @ops(named("mul", "div"))
    @dtypes(*HALVES)
    def test_promotion_scaling(self, device: str, dtype: torch.dtype, op: OpInfo) -> None:
        """Loss scaling relies on it: a factor that a 16-bit float cannot hold is not rounded."""
        samples = promotion.out_of_range_inputs(op, device, dtype)
        run_check(promotion.check_out_of_range, op, samples)

    @ops(differentiable_ops)
    @dtypes(torch.float32, torch.float64, torch.complex64)
    def test_promotion_gradients(self, device: str, dtype: torch.dtype, op: OpInfo) -> None:
        samples = promotion.gradient_inputs(op, device, dtype)
        run_check(promotion.check_mixed_gradients, op, samples)

    @ops(named(*promotion_syntax.OPERATORS))
    @both_defaults
    @dtypes(*ALL_TYPES)
    def test_promotion_operators(
        self, device: str, dtype: torch.dtype, op: OpInfo, default: torch.dtype
    ) -> None:
        with default_dtype(default):
            samples = promotion_syntax.operator_inputs(op, device, dtype)
            run_check(promotion_syntax.check_operator, op, samples)

    @ops(named("add"))
    @both_defaults
    @dtypes(*promotion_syntax.NUMPY_DTYPES)
    def test_promotion_numpy(
        self, device: str, dtype: torch.dtype, op: OpInfo, default: torch.dtype
    ) -> None:
        with default_dtype(default):
            samples = promotion_syntax.numpy_inputs(op, device, dtype)
            run_check(promotion_syntax.check_numpy_operand, op, samples)

    @ops(named(*promotion_sparse.SUPPORTED_FORMS))
    @both_defaults
    @dtypes(*ALL_TYPES)
    def test_promotion_sparse(
        self, device: str, dtype: torch.dtype, op: OpInfo, default: torch.dtype
    ) -> None:
        with default_dtype(default):
            samples = promotion_sparse.sparse_inputs(op, device, dtype)
            run_check(promotion_sparse.check_sparse_promotion, op, samples)

    @ops(named(*promotion_sparse.SUPPORTED_FORMS))
    @dtypes(*ALL_TYPES)
    def test_promotion_sparse_inplace(self, device: str, dtype: torch.dtype, op: OpInfo) -> None:
        samples = promotion_sparse.sparse_inputs(op, device, dtype)
        run_check(promotion_sparse.check_sparse_inplace_cast, op, samples)

    @ops(promotion_rules.JOINS)
    @dtypes(*PARTNERS)
    def test_promotion_join(self, device: str, dtype: torch.dtype, op: OpInfo) -> None:
        run_check(promotion_rules.check_join, op, promotion_rules.join_inputs(op, device, dtype))

    @ops([promotion_rules.INDEX_PUT])
    @dtypes(*ALL_TYPES)
    def test_promotion_index_put(self, device: str, dtype: torch.dtype, op: OpInfo) -> None:
        samples = promotion_rules.index_put_inputs(op, device, dtype)
        run_check(promotion_rules.check_index_put, op, samples)

    @ops(promotion_rules.FACTORIES)
    @both_defaults
    def test_promotion_factories(self, device: str, op: OpInfo, default: torch.dtype) -> None:
        with default_dtype(default):
            run_check(promotion_rules.check_factory, op, promotion_rules.factory_inputs(op, device))


instantiate_device_type_tests(TestTypePromotion, globals())
