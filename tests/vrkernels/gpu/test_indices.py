"""An index out of range fails on the device. That ends the CUDA context, so each case has its own process."""

import subprocess
import sys

import pytest
import torch

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")]

START = """
import torch, vrkernels
x = torch.ones(2, 6, 8, device="cuda")
subsets = vrkernels.sample_subsets(6, [2, 3], 2, device="cuda")
edges = torch.tensor([[0, 1], [1, 2]], device="cuda")
logits = torch.zeros(1, 2, device="cuda")
def pool(): return vrkernels.subset_pool(x, subsets)
def on_reference():
    with vrkernels.use_backend("reference"): return pool()
def walk(): return vrkernels.propagate_sparse(x[0, 0], edges, logits)
def captured():
    global subsets
    subsets = subsets.clone()
    pool()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph): pool()
    return graph.replay
"""
# For each case: the call, and what then spoils its indices.
CASES = {
    "beyond the end": ("pool", "subsets[0, 0, 0, :1].fill_(6)"),
    "negative, on the reference": ("on_reference", "subsets[0, 0, 0, :1].fill_(-2)"),
    "beyond 32 bits": ("walk", "edges[1, :1].fill_(2**32)"),
    "compiled": ("torch.compile(pool, fullgraph=True, backend='aot_eager')", "subsets.fill_(6)"),
    "replayed": ("captured()", "subsets.fill_(6)"),
}


@pytest.mark.parametrize("name", CASES)
def test_an_index_out_of_range_fails_on_the_device(name):
    call, spoil = CASES[name]
    script = f"""{START}
call = {call}
call()
torch.cuda.synchronize()
torch.cuda.set_sync_debug_mode("error")
call()
torch.cuda.set_sync_debug_mode("default")
print("valid indices pass without a wait", flush=True)
{spoil}
call()
torch.cuda.synchronize()
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert "valid indices pass" in done.stdout, done.stderr
    assert done.returncode != 0
    assert "index out of bounds" in done.stdout + done.stderr, done.stderr
