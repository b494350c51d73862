"""Steps and passes on CUDA tensors that hold no values, so that no GPU is needed."""

from graphlib import TopologicalSorter

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode, unset_fake_temporarily
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from dlvpm_dist.maths.reducer import Reducer
from dlvpm_dist.models.path_model import PathModel
from dlvpm_dist.training.loop import Loop, Schedule
from dlvpm_dist.training.passes import pooled_grams
from tests.gpu.steps import STEPS, WAITS_FOR_EIGH

CUDA = torch.device("cuda", 0)
READ_BACK = {"_linalg_check_errors", "_linalg_eigh", "_linalg_svd"}


class Waits(TorchDispatchMode):
    """Lists the operations that would make the host wait. Those on the host alone really run."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, function.overloadpacket.__name__
        tensors = [t for t in tree_leaves((args, kwargs)) if isinstance(t, torch.Tensor)]
        target = kwargs.get("device")
        if not types and (target is None or target.type == "cpu"):
            with unset_fake_temporarily():
                return function(*args, **kwargs)
        if name == "device":
            return function(*args, **kwargs)
        crosses = name == "_to_copy" and target is not None and target.type != args[0].device.type
        if name in READ_BACK or (crosses and not kwargs.get("non_blocking")):
            self.seen.append(name)
        if name.startswith("index") and any(t.is_cpu and t.dim() for t in tensors):
            self.seen.append(f"{name} from the host")
        # Whatever needs a value, such as `item` or `nonzero`, raises here.
        return function(*args, **kwargs)


def backward(loss):
    """Walk the graph as autograd's engine would, which itself asks for a CUDA driver."""
    children, unseen = {}, [loss.grad_fn]
    while unseen:
        if (node := unseen.pop()) not in children:
            children[node] = [child for child, _ in node.next_functions if child]
            unseen += children[node]
    sums = {(loss.grad_fn, 0): torch.ones_like(loss)}
    with torch.no_grad():
        for node in reversed([*TopologicalSorter(children).static_order()]):
            gradients = [sums.get((node, i)) for i in range(len(node._input_metadata))]
            if hasattr(node, "variable"):
                node.variable.grad = gradients[0]
                continue
            found = getattr(node, "apply", node)(*gradients)
            found = found if isinstance(found, tuple) else [found]
            for edge, part in zip(node.next_functions, found, strict=False):
                if edge[0] and part is not None:
                    wanted = edge[0]._input_metadata[edge[1]]
                    part = part.sum_to_size(wanted.shape).to(wanted.dtype)
                    sums[edge] = sums[edge] + part if edge in sums else part


@pytest.mark.parametrize("case", STEPS)
def test_no_step_or_pass_waits_for_the_gpu(case, monkeypatch):
    monkeypatch.setattr(torch.Tensor, "backward", backward)
    model, batch_on = STEPS[case]()
    with FakeTensorMode(allow_non_fake_inputs=True), Waits() as waits:
        loop, batch = Loop(model.to(CUDA).train(), Schedule(1, 0.01), Reducer(), 0), batch_on(CUDA)
        loop.step(batch(), 0.01)
        waits.seen.clear()  # The first step sends its noise.
        assert loop.step(batch(), 0.01).is_cuda
        in_step, waits.seen = waits.seen, []
        if isinstance(model, PathModel):
            rows = batch()
            outputs = model.eval().mixed(model.unmixed(rows))
            assert pooled_grams(model, [rows._replace(views=[*outputs])]).is_cuda
            assert model.head.scores(0, outputs[0], rows.confounds).is_cuda
    assert waits.seen == []
    assert set(in_step) == ({"_linalg_eigh"} if case in WAITS_FOR_EIGH else set())


def test_the_count_sees_each_kind_of_wait():
    with FakeTensorMode(allow_non_fake_inputs=True), Waits() as waits:
        values = torch.ones(3).to(CUDA)
        values.cpu()
        for needs_values in (lambda: values.sum().item(), lambda: values[values > 0]):
            with pytest.raises(RuntimeError):
                needs_values()
    assert waits.seen == ["_to_copy", "_to_copy"]
