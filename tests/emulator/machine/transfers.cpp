// Loads, stores, asynchronous copies, and the loads and stores of whole matrices.
#include <cstring>

#include "memory.h"
#include "operations.h"

namespace {

constexpr int WIDEST_ACCESS = 16;  // in bytes

// One lane's access: `count` registers, of `size` bytes each.
struct Vector {
  int count;
  int size;

  int bytes() const { return count * size; }
};

void load(const Step& step, Vector vector, decltype(read_global) read) {
  const Lanes addresses = step.addresses(vector.count);
  for_each_lane(step.active, [&](int lane) {
    uint8_t data[WIDEST_ACCESS];
    read(step.warp, addresses[lane], data, vector.bytes());
    for (int index = 0; index < vector.count; ++index) {
      Bits value = 0;
      std::memcpy(&value, data + index * vector.size, vector.size);
      step[index][lane] = value;
    }
  });
}

void store(const Step& step, Mask lanes, Vector vector, decltype(write_global) write) {
  const Lanes addresses = step.addresses(0);
  for_each_lane(lanes, [&](int lane) {
    uint8_t data[WIDEST_ACCESS];
    for (int index = 0; index < vector.count; ++index) {
      std::memcpy(data + index * vector.size, &step[2 + index][lane], vector.size);
    }
    write(step.warp, addresses[lane], data, vector.bytes());
  });
}

// Of lanes that store to one address, one wins. They may hold sums that were rounded differently,
// and the losers' values would otherwise look like a race with other warps that store the same sum.
Mask last_lane_of_each_address(const Step& step) {
  Mask winners = step.active;
  const Lanes& addresses = step[0];
  for_each_lane(step.active, [&](int lane) {
    for_each_lane(winners & low_bits(lane), [&](int earlier) {
      if (uint32_t(addresses[earlier]) == uint32_t(addresses[lane])) winners &= ~(1u << earlier);
    });
  });
  return winners;
}

void define_loads_and_stores(Vector vector, const std::string& kind) {
  const std::string count = vector.count > 1 ? ".v" + std::to_string(vector.count) : "";
  const std::string shape = count + "." + kind + std::to_string(8 * vector.size);
  define_action("ld.global" + shape, Flow::any_lanes,
                [=](const Step& step) { load(step, vector, read_global); });
  define_action("ld.shared" + shape, Flow::any_lanes,
                [=](const Step& step) { load(step, vector, read_shared); });
  define_action("st.global" + shape, Flow::any_lanes,
                [=](const Step& step) { store(step, step.active, vector, write_global); });
  define_action("st.shared" + shape, Flow::any_lanes, [=](const Step& step) {
    store(step, last_lane_of_each_address(step), vector, write_shared);
  });
}

// A copy arrives as late as it may, and until then its destination holds NaN.
void begin_copy(const Step& step) {
  const Lanes destinations = step.addresses(0);
  const Lanes sources = step.addresses(2);
  const Bits bytes = step.constant(4);
  const Bits poison[] = {POISON, POISON};
  for_each_lane(step.active, [&](int lane) {
    PendingCopy copy = {step.warp.committed_groups, destinations[lane], bytes, {}};
    const uint32_t bytes_to_read = step.operand_count() > 5 ? step[5][lane] : bytes;
    if (bytes_to_read && bytes_to_read != bytes) fault("a partial copy is not emulated");
    if (bytes_to_read) read_global(step.warp, sources[lane], &copy.data, bytes);
    write_shared(step.warp, copy.address, poison, bytes);
    step.warp.pending_copies.push_back(copy);
  });
}

void wait_for_copies(const Step& step) {
  const int finished_groups = step.warp.committed_groups - step.constant(0);
  auto& copies = step.warp.pending_copies;
  for (; !copies.empty() && copies.front().group < finished_groups; copies.pop_front()) {
    write_shared(step.warp, copies.front().address, &copies.front().data, copies.front().bytes);
  }
}

// Lanes 8 m to 8 m + 7 point to the rows of matrix m, and each lane holds two neighbours of a row.
struct Matrix {
  uint16_t rows[8][8];

  uint16_t& held_by(int lane, int half, bool transposed) {
    const int row = lane / 4;
    const int column = lane % 4 * 2 + half;
    return transposed ? rows[column][row] : rows[row][column];
  }
};

void load_matrices(const Step& step, int count, bool transposed) {
  const Lanes addresses = step.addresses(count);
  for (int index = 0; index < count; ++index) {
    Matrix matrix;
    for (int row = 0; row < 8; ++row) {
      read_shared(step.warp, addresses[8 * index + row], matrix.rows[row], sizeof matrix.rows[row]);
    }
    for (int lane = 0; lane < WARP_SIZE; ++lane) {
      const Bits high = matrix.held_by(lane, 1, transposed);
      step[index][lane] = high << 16 | matrix.held_by(lane, 0, transposed);
    }
  }
}

void store_matrices(const Step& step, int count, bool transposed) {
  const Lanes addresses = step.addresses(0);
  for (int index = 0; index < count; ++index) {
    Matrix matrix;
    for (int lane = 0; lane < WARP_SIZE; ++lane) {
      matrix.held_by(lane, 0, transposed) = step[2 + index][lane];
      matrix.held_by(lane, 1, transposed) = step[2 + index][lane] >> 16;
    }
    for (int row = 0; row < 8; ++row) {
      write_shared(step.warp, addresses[8 * index + row], matrix.rows[row],
                   sizeof matrix.rows[row]);
    }
  }
}

void define_matrix_transfers(int count, bool transposed) {
  const std::string shape = "x" + std::to_string(count) + (transposed ? ".trans" : "");
  const std::string suffix = "matrix.sync.aligned.m8n8." + shape + ".shared.b16";
  define_action("ld" + suffix, Flow::whole_warp,
                [=](const Step& step) { load_matrices(step, count, transposed); });
  define_action("st" + suffix, Flow::whole_warp,
                [=](const Step& step) { store_matrices(step, count, transposed); });
}

}  // namespace

void define_transfers() {
  for (int count : {1, 2, 4}) {
    for (int size : {1, 2, 4, 8}) {
      if (count * size > WIDEST_ACCESS) continue;
      for (const char* kind : {"b", "u", "f"}) define_loads_and_stores({count, size}, kind);
    }
    define_matrix_transfers(count, false);
    define_matrix_transfers(count, true);
  }
  define_action("cp.async.ca.shared.global cp.async.cg.shared.global", Flow::any_lanes, begin_copy);
  define_action("cp.async.commit_group", Flow::whole_warp,
                [](const Step& step) { ++step.warp.committed_groups; });
  define_action("cp.async.wait_group", Flow::whole_warp, wait_for_copies);
  // There is no cache, and ptx.py drops the hints that would use these.
  for (std::string policy : {"evict_first", "evict_last"}) {
    define_action("createpolicy.fractional.L2::" + policy + ".b64", Flow::any_lanes,
                  [](const Step&) {});
  }
}
