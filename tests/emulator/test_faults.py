"""The machine stops at each planted fault, and runs the same kernel once it is mended."""

import pytest
import torch

from .ptx import Fault
from .snippets import LANES, run

pytestmark = [pytest.mark.slow, pytest.mark.compiles, pytest.mark.usefixtures("needs_emulator")]

# In `a` and `b`: shared addresses of this thread, and of its counterpart in the other warp.
SHARED = "mad.lo.s32 a, %tid.x, 4, global_smem; xor.b32 b, a, 128;"
FIRST_WARP = "setp.lt.u32 p, %tid.x, 32;"
BARRIER = "bar.sync 0;"

# What the fault says, a kernel with a gap, and what fills the gap wrongly and rightly.
# Two warps run it, on a tensor of one element a thread.
FAULTS = [
    ("global access out of bounds, at byte 512 of 512", "ld.global.b32 x, [own+?];", "8", "4"),
    ("global access out of bounds, at byte -4 of 512", "st.global.b32 [own+?], 0;", "-4", "0"),
    ("misaligned global access of 16 bytes", "ld.global.v2.b64 {x, y}, [data+?];", "8", "16"),
    ("pointer to no tensor", "ld.global.b32 x, [?];", "x", "data"),
    ("shared access out of bounds, at byte 256 of 256", SHARED + "ld.shared.b32 x, [a+?];", "4", "0"),
    ("misaligned shared access", "ld.shared.b32 x, [global_smem+?];", "2", "4"),
    (
        "race: reads shared",
        SHARED + FIRST_WARP + "@p st.shared.b32 [a], 1; ? ld.shared.b32 x, [b];",
        "",
        BARRIER,
    ),
    (
        "race: overwrites shared",
        SHARED + FIRST_WARP + "@p ld.shared.b32 x, [b]; ? st.shared.b32 [a], 1;",
        "",
        BARRIER,
    ),
    ("race: reads global", FIRST_WARP + "@p st.global.b64 [own], 1; ? ld.global.b64 x, [data];", "", BARRIER),
    ("race: overwrites global", "st.global.b64 [data], ?;", "%tid.x", "1"),
    ("race: overwrites what another block", "st.global.b64 [own], ?;", "%ctaid.x", "1"),
    ("race: reads what another block", "ld.global.b64 x, [own]; st.global.b64 [own], ?;", "1", "x"),
    ("different barriers", FIRST_WARP + "? bar.sync 0;", "@p", ""),
    ("only part of a warp", "setp.lt.u32 p, %tid.x, ?; @p bra END; bar.warp.sync -1; END:", "5", "32"),
    ("snippet: the kernel trapped, in `@p trap`", "setp.eq.b32 p, %tid.x, ?; @p trap;", "63", "64"),
    ("unknown opcode sin.approx.f32", "?.approx.f32 x, a;", "sin", "ex2"),
    ("unknown operand %smid", "mov.u32 x, ?;", "%smid", "%laneid"),
    ("expected 3 operands", "max.f32 x, a, b?;", ", c", ""),
]


def run_two_warps(body, blocks, **conditions):
    data = torch.full((2 * LANES,), 99)
    return run(body, data, warps=2, blocks=blocks, shared_bytes=256, **conditions)


@pytest.mark.parametrize(("message", "body", "wrong", "right"), FAULTS, ids=[row[0] for row in FAULTS])
def test_a_planted_fault(message, body, wrong, right):
    blocks = 2 if "another block" in message else 1
    run_two_warps(body.replace("?", right), blocks)
    # In one order, a race's read may come first, and then its write is what is reported.
    with pytest.raises(Fault, match="race" if message.startswith("race") else message):
        run_two_warps(body.replace("?", wrong), blocks, backwards=True)
    with pytest.raises(Fault, match=message):
        run_two_warps(body.replace("?", wrong), blocks)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("", -1),
        ("ld.shared.b64 x, [a];", -1),
        ("COPY ld.shared.b64 x, [a];", -1),
        ("COPY cp.async.wait_group 1; ld.shared.b64 x, [a];", -1),
        ("COPY cp.async.wait_group 0; ld.shared.b64 x, [a];", 7),
    ],
)
def test_what_is_unwritten_or_has_not_arrived_is_nan(body, expected):
    """With every bit set, as in -1, a value is NaN in each format."""
    copy = "cp.async.ca.shared.global [a], [own], 8, 8; cp.async.commit_group;"
    body = f"mad.lo.s32 a, %tid.x, 8, global_smem; {body.replace('COPY', copy)} st.global.b64 [own], x;"
    assert run(body, torch.full((LANES,), 7), shared_bytes=256).tolist() == [expected] * LANES
