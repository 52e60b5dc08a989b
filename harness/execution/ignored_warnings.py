"""Warnings that the checks trigger on purpose."""

EXPECTED_WARNINGS = "|".join(
    (
        # Parts of torch that are in beta or deprecated.
        "Sparse .* is in beta state",
        "The PyTorch API of nested tensors is in prototype stage",
        r"index_reduce\(\) is in beta",
        "masked_scatter_ received a mask with dtype torch.uint8",
        "The reduce argument of torch.scatter with Tensor src is deprecated",
        "(ComplexHalf|BComplex32) support is experimental",
        "torch.(triangular_solve|range) is deprecated",
        "Sparse invariant checks are implicitly disabled",  # by torch.masked itself
        "(stft with return_complex=False|torch.chain_matmul|Using torch.cross .*) is deprecated",
        "`nn.functional.upsample_(nearest|bilinear)` is deprecated",
        r"torch\.\w+ is deprecated in favor of torch\.linalg",
        "`torch.jit.script` is deprecated",  # torch's own forward mode uses it
        "__array_wrap__ must accept context",  # NumPy, of torch's own
        "torch.quantize_per_tensor, .* are deprecated",
        # Calls that are odd or slow on purpose.
        "Casting complex values to real",
        "An output with one or more elements was resized",  # an error in `check_out`
        "sparse_compressed_to_sparse_bs. executing on the CPU",
        "log1p_backward. received self with sparse layout",
        "Truncating the start/stop/step of slice",
        "Singular sample detected",  # by Wishart, of every draw that is not
        "A window was not provided",
        "reduction: 'mean' divides the total loss",
        "FOUND weight out of range",
        "All inputs of this cat operator must share",
        "The length of signal is shorter than the length parameter",
        "Using padding='same' with even kernel",
        "LSTM with projections is not supported with oneDNN",
        r"\w+\(\): degrees of freedom is <= 0",
        r"torch.searchsorted\(\): .* is non-contiguous",
    )
)
