import pytest
import torch

from planktosift.training.muon import Muon


@pytest.mark.parametrize("shape", [(12, 40), (40, 12)])
def test_muon_matches_torch(shape):
    torch.manual_seed(0)
    actual = torch.nn.Parameter(torch.ones(shape))
    expected = torch.nn.Parameter(torch.ones(shape))
    optimizer = Muon([actual], 0.1, 0.2, torch.float32)
    reference_optimizer = torch.optim.Muon([expected], 0.1, 0.2, momentum=0.9, adjust_lr_fn="match_rms_adamw")
    for gradient in torch.randn(3, *shape):
        actual.grad = gradient.clone()
        expected.grad = gradient.clone()
        optimizer.step()
        reference_optimizer.step()
    torch.testing.assert_close(actual, expected, atol=0.005, rtol=0)
