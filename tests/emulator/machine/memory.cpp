#include "memory.h"

#include <algorithm>
#include <cstring>

namespace {

constexpr int TENSOR_SHIFT = 56;    // as in machine.py
constexpr Bits SHARED_BASE = 1024;  // as in ptx.py

// An epoch ends at each barrier and with each block. Zero stands for never.
using Epoch = uint32_t;
using WarpSet = uint32_t;

Epoch now;
Epoch block_start;

// Who has used one element of memory.
struct History {
  Epoch first_read = 0;
  Epoch last_read = 0;
  Epoch last_write = 0;
  WarpSet readers = 0;  // in the epoch of the last read
  WarpSet writers = 0;

  static bool in_earlier_block(Epoch epoch) { return epoch && epoch < block_start; }

  void note_read(WarpSet warp, const char* space) {
    if (in_earlier_block(last_write)) fault("race: reads what another block wrote");
    if (last_write == now && !(writers & warp)) {
      fault("race: reads ", space, " memory that another warp wrote, with no barrier between");
    }
    if (!first_read) first_read = now;
    readers = last_read == now ? readers | warp : warp;
    last_read = now;
  }

  void note_write(WarpSet warp, const char* space, bool changes_value) {
    if (!changes_value) {  // several warps may store copies of one value
      writers |= warp;
      return;
    }
    if (in_earlier_block(last_write) || in_earlier_block(first_read)) {
      fault("race: overwrites what another block used");
    }
    if ((last_write == now && writers != warp) || (last_read == now && readers != warp)) {
      fault("race: overwrites ", space, " memory that another warp used, with no barrier between");
    }
    last_write = now;
    writers = warp;
  }
};

// A tensor, or a block's shared memory.
class Region {
 public:
  Region(const char* space, const Extent& extent)
      : space_(space), extent_(extent), histories_(extent.bytes / extent.element_size) {}

  void read(const Warp& warp, Bits address, void* data, Bits bytes) {
    const Bits offset = checked_offset(address, bytes);
    for (Bits byte = 0; byte < bytes; byte += extent_.element_size) {
      history_at(offset + byte).note_read(1u << warp.index, space_);
    }
    std::memcpy(data, reinterpret_cast<const void*>(address), bytes);
  }

  void write(const Warp& warp, Bits address, const void* data, Bits bytes) {
    const Bits offset = checked_offset(address, bytes);
    const Bits stride = std::min(extent_.element_size, bytes);
    auto* memory = reinterpret_cast<uint8_t*>(address);
    const auto* incoming = static_cast<const uint8_t*>(data);
    for (Bits byte = 0; byte < bytes; byte += stride) {
      const bool changes_value = std::memcmp(memory + byte, incoming + byte, stride) != 0;
      history_at(offset + byte).note_write(1u << warp.index, space_, changes_value);
    }
    std::memcpy(memory, incoming, bytes);
  }

 private:
  History& history_at(Bits offset) {
    return histories_[offset >> std::countr_zero(extent_.element_size)];
  }

  Bits checked_offset(Bits address, Bits bytes) const {
    const Bits offset = address - extent_.address;
    if (offset >= extent_.bytes || offset + bytes > extent_.bytes) {
      fault(space_, " access out of bounds, at byte ", int64_t(offset), " of ", extent_.bytes);
    }
    if (address & (bytes - 1)) fault("misaligned ", space_, " access of ", bytes, " bytes");
    return offset;
  }

  const char* space_;
  Extent extent_;
  std::vector<History> histories_;
};

std::vector<Region> tensors;
alignas(16) uint8_t shared_storage[256 * 1024];
Region shared("shared", {0, 0, 1});

Region& tensor_of(Bits pointer) {
  const Bits index = (pointer >> TENSOR_SHIFT) - 1;
  if (index >= tensors.size()) fault("global access through a pointer to no tensor");
  return tensors[index];
}

Bits host_address_of_global(Bits pointer) { return pointer & ((Bits(1) << TENSOR_SHIFT) - 1); }

Bits host_address_of_shared(Bits address) {
  return reinterpret_cast<Bits>(shared_storage) + uint32_t(address) - SHARED_BASE;
}

}  // namespace

void begin_launch(std::span<const Extent> extents) {
  now = 0;
  tensors.clear();
  for (const Extent& extent : extents) tensors.emplace_back("global", extent);
}

void begin_block(Bits shared_bytes) {
  if (shared_bytes > sizeof shared_storage) fault("no GPU has ", shared_bytes, " shared bytes");
  block_start = ++now;
  std::memset(shared_storage, uint8_t(POISON), shared_bytes);
  shared = Region("shared", {host_address_of_shared(SHARED_BASE), shared_bytes, 1});
}

void pass_barrier() { ++now; }

void read_global(const Warp& warp, Bits pointer, void* data, Bits bytes) {
  tensor_of(pointer).read(warp, host_address_of_global(pointer), data, bytes);
}

void write_global(const Warp& warp, Bits pointer, const void* data, Bits bytes) {
  tensor_of(pointer).write(warp, host_address_of_global(pointer), data, bytes);
}

void read_shared(const Warp& warp, Bits address, void* data, Bits bytes) {
  shared.read(warp, host_address_of_shared(address), data, bytes);
}

void write_shared(const Warp& warp, Bits address, const void* data, Bits bytes) {
  shared.write(warp, host_address_of_shared(address), data, bytes);
}
