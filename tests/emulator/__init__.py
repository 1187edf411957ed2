"""A GPU made of software: it executes the PTX that Triton compiles, on the memory of CPU tensors.

It stands in for the CUDA driver, so the kernel, grid and argument bytes are those that Triton's real
compiler and launcher hand to a GPU. cuBLAS's products run on the CPU.

A launch raises `Fault` on an unknown opcode, a trap, a misaligned access, a global access outside the
tensor that its pointer came from, a shared access beyond the launch's size, a barrier that some threads
miss, and a race between warps or blocks. Registers, shared memory and new tensors begin as NaN.
Approximate instructions err by about their documented bound, in a chosen direction.

It proves nothing about `ptxas`, which turns PTX into machine code and may fuse more multiplies and adds,
nor about the hardware: the true bits of approximate instructions and of tensor cores' sums, races within
a warp, the ordering of warp-group products, streams, or time.

    ptx.py, machine.py, machine/   decode one kernel, and run it
    driver.c, device.py            put that machine behind Triton's launcher and ours
    families.py, verification.py   the calls of each operator, and the check of their results
    inspection.py                  what calls compile and launch, without running a kernel
    build.py, worker.py            the two libraries, and the process in which they pass for a GPU
    fixtures.py, __main__.py       for pytest, and for `python -m tests.emulator --help`
"""
