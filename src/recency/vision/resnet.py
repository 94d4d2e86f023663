"""ResNet-26 for small images: a stem, three groups of four two-layer blocks, and a classifier."""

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
    """`width` is the channels of the first group, which each later group doubles."""

    def __init__(self, channels: int, width: int, classes: int) -> None:
        super().__init__()
        widths = [width] * 5 + [2 * width] * 4 + [4 * width] * 4
        self.stem = nn.Sequential(_convolution(channels, width, 3), nn.ReLU(inplace=True))
        self.blocks = nn.Sequential(*map(_Block, widths, widths[1:]))
        self.head = nn.Linear(widths[-1], classes)

    def forward(self, x: Tensor) -> Tensor:
        """(image, channel, y, x) -> (image, class) logits."""
        return self.head(self.blocks(self.stem(x)).mean((2, 3)))

    def features(self, x: Tensor) -> list[Tensor]:
        """Each block's output averaged over the image, padded with zeros to the widest."""
        x, pooled = self.stem(x), []
        for block in self.blocks:
            x = block(x)
            pooled.append(
                nn.functional.pad(x.mean((2, 3)), (0, self.head.in_features - x.shape[1]))
            )
        return pooled
