import pytest
import torch

from dlvpm_dist.maths.products import linear


@pytest.mark.parametrize("rows", [0, 3, 260])
@pytest.mark.parametrize(
    "layout", [torch.clone, lambda x: x.T.contiguous().T, lambda x: x.repeat(1, 2)[:, ::2]]
)
def test_it_equals_torchs_linear_in_value_and_gradient(rows, layout, monkeypatch):
    monkeypatch.setattr(
        "dlvpm_dist.maths.products._MKL_IS_SLOW", torch.backends.mkldnn.is_available()
    )
    torch.manual_seed(0)
    tensors = [layout(torch.randn(rows, 300)), layout(torch.randn(70, 300)), torch.randn(70)]
    tensors = [tensor.detach().requires_grad_() for tensor in tensors]
    results = []
    for function in (linear, torch.nn.functional.linear):
        outputs = function(*tensors)
        results.append([outputs, *torch.autograd.grad((outputs / 20).sin().sum(), tensors)])
    is_onednn = results[0][0].grad_fn.name() == "_LinearBackward"
    assert is_onednn == (rows == 260 and torch.backends.mkldnn.is_available())
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)
