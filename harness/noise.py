"""What torch warns of when the grid does what it means to do."""

EXPECTED_WARNINGS = "|".join(
    (
        # Parts of torch that are on their way in or out.
        "Sparse .* is in beta state",
        r"index_reduce\(\) is in beta",
        "masked_scatter_ received a mask with dtype torch.uint8",
        "The reduce argument of torch.scatter with Tensor src is deprecated",
        "ComplexHalf support is experimental",
        "(stft with return_complex=False|torch.chain_matmul|Using torch.cross .*) is deprecated",
        "`nn.functional.upsample_(nearest|bilinear)` is deprecated",
        r"torch\.\w+ is deprecated in favor of torch\.linalg",
        "`torch.jit.script` is deprecated",  # torch's own forward mode uses it
        "__array_wrap__ must accept context",  # NumPy, of torch's own
        # Calls that are odd or slow on purpose.
        "Casting complex values to real",
        "An output with one or more elements was resized",  # an error in `check_out`
        "Truncating the start/stop/step of slice",
        "A window was not provided",
        "The length of signal is shorter than the length parameter",
        "Using padding='same' with even kernel",
        r"\w+\(\): degrees of freedom is <= 0",
        r"torch.searchsorted\(\): .* is non-contiguous",
    )
)
