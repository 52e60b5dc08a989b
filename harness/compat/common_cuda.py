"""What the CUDA devices here can do."""

import torch

from opgrid.harness.compat.absent import explain_absence

TEST_CUDA = torch.cuda.is_available()
TEST_MULTIGPU = torch.cuda.device_count() > 1
TEST_CUDNN = TEST_CUDA and torch.backends.cudnn.is_available()

_CAPABILITY = torch.cuda.get_device_capability() if TEST_CUDA else (0, 0)
SM53OrLater, SM60OrLater, SM70OrLater, SM75OrLater, SM80OrLater, SM89OrLater, SM90OrLater = (
    divmod(version, 10) <= _CAPABILITY for version in (53, 60, 70, 75, 80, 89, 90)
)

__getattr__ = explain_absence(globals())
