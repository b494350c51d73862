import pytest
import torch

from dlvpm_dist.maths.orthogonalization import gram_schmidt, zca


def deflate(features, weights):
    """The paper's algorithm, a DLV at a time."""
    features = features - features.mean(0)
    dlvs = features[:, :0]
    for weight in weights.T:
        residual = features - dlvs @ torch.linalg.pinv(dlvs) @ features
        dlv = residual @ weight
        dlvs = torch.column_stack([dlvs, dlv / dlv.std(correction=0)])
    return dlvs


def orthogonalized(outputs, method):
    centred = outputs - outputs.mean(0)
    return centred @ method(centred.T @ centred / len(centred))


def seeded(*shape, seed=0):
    return torch.randn(*shape, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))


@pytest.mark.parametrize("n_dlvs", [1, 5, 40])
def test_gram_schmidt_equals_the_papers_deflation_in_value_and_gradient(n_dlvs):
    features, weights = seeded(100, 60) + 3, seeded(60, n_dlvs, seed=1).requires_grad_()
    target = seeded(100, n_dlvs, seed=2)
    fast, slow = orthogonalized(features @ weights, gram_schmidt), deflate(features, weights)
    torch.testing.assert_close(fast, slow, rtol=0, atol=1e-9)
    gradients = [torch.autograd.grad((dlvs * target).sum(), weights)[0] for dlvs in (fast, slow)]
    torch.testing.assert_close(*gradients, rtol=0, atol=1e-8)


def test_a_dlv_does_not_depend_on_later_ones():
    outputs = seeded(50, 6)
    changed = torch.column_stack([outputs[:, :3], seeded(50, 3, seed=1)])
    before, after = (orthogonalized(y, gram_schmidt)[:, :3] for y in (outputs, changed))
    torch.testing.assert_close(before, after)


@pytest.mark.parametrize("method", [gram_schmidt, zca])
@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
def test_the_result_is_white_at_any_scale(method, scale):
    dlvs = orthogonalized(seeded(80, 7) @ seeded(7, 7, seed=1) * scale, method)
    torch.testing.assert_close(dlvs.T @ dlvs / 80, torch.eye(7).double(), rtol=0, atol=1e-8)


@pytest.mark.parametrize("root", [torch.eye(4).double(), seeded(4, 4)])
def test_zca_has_the_right_gradient_even_when_eigenvalues_coincide(root):
    assert torch.autograd.gradcheck(lambda a: zca(a @ a.T), root.clone().requires_grad_())
