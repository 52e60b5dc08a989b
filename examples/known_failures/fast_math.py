"""Two functions that take short cuts, and what they ought to compute."""

import numpy as np
import torch

from opgrid import OpInfo, binary, unary

DTYPES = {torch.float32, torch.float64}


def log1p(x):
    return (1 + x).log()


def larger(x, y):
    return torch.where(x > y, x, y)


OPS = [
    OpInfo("log1p", function=log1p, family=unary, dtypes=DTYPES, reference=np.log1p),
    OpInfo("larger", function=larger, family=binary, dtypes=DTYPES, reference=np.maximum),
]
