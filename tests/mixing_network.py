"""A network whose first layer is Gaussian with a known covariance."""

import torch
from torch import nn

MIXING = torch.tensor([[1.0, 0.8, 0.3], [0, 0.6, 0.5], [0, 0, 0.2]])
COVARIANCE = MIXING.T @ MIXING
TOTAL_CORRELATION = float(COVARIANCE.diag().log2().sum() - COVARIANCE.det().log2()) / 2


def compute_capacity(relative_noise):
    variances = relative_noise**2 * COVARIANCE.diag()
    return float((torch.eye(3) + COVARIANCE / variances).det().log2()) / 2


def create_mixing_network():
    convolution = nn.Conv2d(3, 3, 1)
    convolution.weight.data = MIXING.T[..., None, None].clone()
    return nn.Sequential(convolution, nn.ReLU(inplace=True))
