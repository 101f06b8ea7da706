"""The names and shapes in a state_dict of ResNet-18."""

Shapes = dict[str, tuple[int, ...]]
COUNTER = "num_batches_tracked"  # These tensors are int64. All the others are float32.


def _convolution_and_norm(convolution: str, norm: str, shape: tuple[int, ...]) -> Shapes:
    vectors = ("weight", "bias", "running_mean", "running_var")
    return {
        f"{convolution}.weight": shape,
        **{f"{norm}.{name}": shape[:1] for name in vectors},
        f"{norm}.{COUNTER}": (),
    }


def resnet_18_shapes(width: int = 64) -> Shapes:
    """`width` is the number of channels in the first layer. Less width makes a smaller model."""
    shapes = _convolution_and_norm("conv1", "bn1", (width, 3, 7, 7))
    inputs = width
    for layer in range(4):
        outputs = width << layer
        for block in (f"layer{layer + 1}.0", f"layer{layer + 1}.1"):
            for i, channels in ((1, inputs), (2, outputs)):
                shape = (outputs, channels, 3, 3)
                shapes |= _convolution_and_norm(f"{block}.conv{i}", f"{block}.bn{i}", shape)
            if inputs != outputs:
                names = (f"{block}.downsample.0", f"{block}.downsample.1")
                shapes |= _convolution_and_norm(*names, (outputs, inputs, 1, 1))
            inputs = outputs
    return shapes | {"fc.weight": (1000, inputs), "fc.bias": (1000,)}
