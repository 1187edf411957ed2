// Global and shared memory. Each access is checked for its bounds, its alignment, and races.
#pragma once

#include <span>

#include "warp.h"

// The memory of one tensor. A pointer's top byte holds the number of its tensor, from 1.
struct Extent {
  Bits address;
  Bits bytes;
  Bits element_size;
};

void begin_launch(std::span<const Extent> tensors);
void begin_block(Bits shared_bytes);  // fills shared memory with NaN
void pass_barrier();

void read_global(const Warp& warp, Bits pointer, void* data, Bits bytes);
void write_global(const Warp& warp, Bits pointer, const void* data, Bits bytes);
void read_shared(const Warp& warp, Bits address, void* data, Bits bytes);
void write_shared(const Warp& warp, Bits address, const void* data, Bits bytes);
