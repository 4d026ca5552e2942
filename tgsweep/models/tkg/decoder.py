"""ConvTransE (Shang et al., 2019), the decoder of RE-GCN and DiMNet."""

import torch
from torch import Tensor, nn

from tgsweep.models.layers.basic import Dropout

_CHANNELS, _KERNEL = 50, 3
SLOPE = 11 / 48  # both references call RReLU in its non-random mode, in training too


class ConvTransE(nn.Module):
    """A convolution over two stacked embeddings, projected back to their width."""

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.input_norm = nn.BatchNorm1d(2)
        self.conv = nn.Conv1d(2, _CHANNELS, _KERNEL)
        self.conv_norm = nn.BatchNorm1d(_CHANNELS)
        self.output = nn.Linear(_CHANNELS * width, width)
        self.output_norm = nn.BatchNorm1d(width)
        self.dropout = Dropout(dropout)

    def forward(self, first: Tensor, second: Tensor) -> Tensor:  # [Q, D] twice -> [Q, D]
        pair = self.dropout(self.input_norm(torch.stack([first, second], 1)))
        patches = nn.functional.pad(pair, (1, 1)).unfold(2, first.shape[1], 1).flatten(1, 2)
        patches = nn.functional.pad(patches, (0, 0, 0, 1), value=1.0)  # [Q, 7, D], for the bias
        kernels = self._normalised_kernels(patches[:, :-1]).expand(len(patches), -1, -1)
        hidden = self.dropout(self.output(self.dropout.after_relu(kernels @ patches).flatten(1)))
        # A batch of one has no variance. In evaluation the stored statistics serve any batch.
        return (hidden if self.training and len(hidden) == 1 else self.output_norm(hidden)).relu()

    def _normalised_kernels(self, patches: Tensor) -> Tensor:  # [Q, 6, D] -> [channels, 7]
        """Folds the batch norm into the convolution. The norm's statistics follow from those of the
        six inputs, so the 50 channels are written once and never read for them."""
        norm, weight, bias = self.conv_norm, self.conv.weight.flatten(1), self.conv.bias
        mean, variance = norm.running_mean, norm.running_var
        assert bias is not None
        assert mean is not None
        assert variance is not None
        if self.training:
            inputs = patches.transpose(0, 1).flatten(1)
            centre, count = inputs.mean(1), inputs.shape[1]
            centred = inputs - centre[:, None]
            spread = ((weight @ (centred @ centred.T / count)) * weight).sum(1)
            with torch.no_grad():
                mean.lerp_(weight @ centre + bias, 0.1)
                variance.lerp_(spread * count / max(1, count - 1), 0.1)
            mean, variance = weight @ centre + bias, spread
        scale = norm.weight * (variance + norm.eps).rsqrt()
        return torch.cat([weight * scale[:, None], ((bias - mean) * scale + norm.bias)[:, None]], 1)
