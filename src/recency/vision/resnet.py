"""Define ResNet-26 for small images, with three groups of four two-layer residual blocks."""

from torch import Tensor, nn


def _convolution(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs))


class _Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        first, second = _convolution(inputs, outputs, 3, stride), _convolution(outputs, outputs, 3)
        self.path = nn.Sequential(first, nn.ReLU(inplace=True), second)
        self.skip = nn.Identity() if stride == 1 else _convolution(inputs, outputs, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        return (self.path(x) + self.skip(x)).relu_()


class ResNet26(nn.Module):
    """An image classifier made of a stem, twelve residual blocks and a linear head.

    Args:
        channels: The number of colour channels in an image.
        width: The number of channels in the first group of blocks. Each later group doubles it.
        classes: The number of classes to tell apart.
    """

    def __init__(self, channels: int, width: int, classes: int) -> None:
        super().__init__()
        widths = [width] * 5 + [2 * width] * 4 + [4 * width] * 4
        self.stem = nn.Sequential(_convolution(channels, width, 3), nn.ReLU(inplace=True))
        self.blocks = nn.Sequential(*map(_Block, widths, widths[1:]))
        self.head = nn.Linear(widths[-1], classes)

    def forward(self, x: Tensor) -> Tensor:
        """Return the (image, class) logits of a batch of shape (image, channel, y, x)."""
        return self.head(self.blocks(self.stem(x)).mean((2, 3)))

    def features(self, x: Tensor) -> list[Tensor]:
        """Return each block's mean over the image, padded with zeros to (image, 4 * width)."""
        x, pooled = self.stem(x), []
        for block in self.blocks:
            x = block(x)
            pooled.append(
                nn.functional.pad(x.mean((2, 3)), (0, self.head.in_features - x.shape[1]))
            )
        return pooled
