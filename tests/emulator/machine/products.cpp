// The tensor cores: `mma` for one warp, and `wgmma` for a group of four.
#include "memory.h"
#include "operations.h"

namespace {

// Where a warp group finds an operand in shared memory.
class Descriptor {
 public:
  explicit Descriptor(Bits bits)
      : start_((bits & 0x3fff) << 4),
        leading_offset_((bits >> 16 & 0x3fff) << 4),
        stride_offset_((bits >> 32 & 0x3fff) << 4),
        swizzle_bytes_(256 >> (bits >> 62)) {
    const bool is_swizzled = bits >> 62;
    const bool has_base_offset = bits >> 49 & 7;
    if (!is_swizzled || has_base_offset) fault("this kind of descriptor is not emulated");
  }

  // Of the byte `along` the contiguous axis, in the line `across` it.
  Bits address(Bits along, Bits across) const {
    const Bits within_tile = across % 8 * swizzle_bytes_ + along % swizzle_bytes_;
    const Bits tile = across / 8 * stride_offset_ + along / swizzle_bytes_ * leading_offset_;
    const Bits plain = start_ + tile + within_tile;
    return plain ^ (plain >> 7 & (swizzle_bytes_ / 16 - 1)) << 4;
  }

 private:
  Bits start_;
  Bits leading_offset_;
  Bits stride_offset_;
  Bits swizzle_bytes_;
};

// One operand of a warp's share of a product: rows that are 32 bytes deep.
template <class T>
struct Factor {
  static constexpr int PER_REGISTER = 4 / sizeof(T);
  static constexpr int DEPTH = 8 * PER_REGISTER;
  static constexpr int MOST_ROWS = 256;

  float values[MOST_ROWS][DEPTH];

  // Tensor cores ignore the low 13 bits of a float.
  static float element(Bits bits) { return from_bits<T>(sizeof(T) == 4 ? bits & ~0x1fff : bits); }

  // A register holds 8 rows of 16 bytes. The registers go down the rows, and then deeper.
  void read_registers(const Step& step, int operand, int rows) {
    for (int first_depth = 0; first_depth < DEPTH; first_depth += DEPTH / 2) {
      for (int first_row = 0; first_row < rows; first_row += 8, ++operand) {
        for (int lane = 0; lane < WARP_SIZE; ++lane) {
          float* held = &values[first_row + lane / 4][first_depth + lane % 4 * PER_REGISTER];
          for (int place = 0; place < PER_REGISTER; ++place) {
            held[place] = element(step[operand][lane] >> 16 * place);
          }
        }
      }
    }
  }

  void read_memory(const Step& step, int operand, int first_row, int rows, bool transposed) {
    const Descriptor descriptor(step.constant(operand));
    for (int row = first_row; row < first_row + rows; ++row) {
      for (int depth = 0; depth < DEPTH; ++depth) {
        const Bits address = transposed ? descriptor.address(row * sizeof(T), depth)
                                        : descriptor.address(depth * sizeof(T), row);
        Bits bits = 0;
        read_shared(step.warp, address, &bits, sizeof(T));
        values[row - first_row][depth] = element(bits);
      }
    }
  }
};

constexpr int WARP_ROWS = 16;
constexpr int NO_ADDEND = -1;

// The results are the first operands, and the sums so far begin at the operand `addend`.
template <class T>
void multiply(const Step& step, const Factor<T>& left, const Factor<T>& right, int addend) {
  for (int index = 0; index < step.instruction.first_list_size; ++index) {
    for (int lane = 0; lane < WARP_SIZE; ++lane) {
      const int row = index / 2 % 2 * 8 + lane / 4;
      const int column = index / 4 * 8 + lane % 4 * 2 + index % 2;
      double total = addend == NO_ADDEND ? 0 : from_bits<float>(step[addend + index][lane]);
      for (int depth = 0; depth < Factor<T>::DEPTH; ++depth) {
        total += double(left.values[row][depth]) * right.values[column][depth];
      }
      step[index][lane] = to_bits(float(total));
    }
  }
}

// The operands: 4 results, 4 of the left factor, 2 of the right one, and 4 sums so far.
template <class T>
void multiply_by_warp(const Step& step) {
  Factor<T> left, right;
  left.read_registers(step, 4, WARP_ROWS);
  right.read_registers(step, 8, 8);
  multiply(step, left, right, 10);
}

// The operands: the sums, the left factor (4 registers or a descriptor), the right one's
// descriptor, whether to add, two signs, and in 16 bits whether each descriptor is transposed.
template <class T>
void multiply_by_warp_group(const Step& step) {
  constexpr bool CAN_TRANSPOSE = sizeof(T) == 2;
  const int sums = step.instruction.first_list_size;
  const int last = step.operand_count() - 1;
  const bool left_is_in_registers = last - sums == (CAN_TRANSPOSE ? 8 : 7);
  const int right_operand = sums + (left_is_in_registers ? 4 : 1);
  const bool adds = step.constant(right_operand + 1) & 1;
  if (step.constant(right_operand + 2) != 1 || step.constant(right_operand + 3) != 1) {
    fault("negated factors are not emulated");
  }

  Factor<T> left, right;
  if (left_is_in_registers) {
    left.read_registers(step, sums, WARP_ROWS);
  } else {
    const int first_row = step.warp.index % 4 * WARP_ROWS;
    left.read_memory(step, sums, first_row, WARP_ROWS, CAN_TRANSPOSE && step.constant(last - 1));
  }
  right.read_memory(step, right_operand, 0, 2 * sums, CAN_TRANSPOSE && step.constant(last));
  multiply(step, left, right, adds ? 0 : NO_ADDEND);
}

template <class T>
void define_for(const std::string& type) {
  const std::string depth = "k" + std::to_string(Factor<T>::DEPTH);
  const std::string types = ".f32." + type + "." + type;
  define_action("mma.sync.aligned.m16n8" + depth + ".row.col" + types + ".f32", Flow::whole_warp,
                multiply_by_warp<T>);
  for (int columns = 8; columns <= Factor<T>::MOST_ROWS; columns *= 2) {
    define_action("wgmma.mma_async.sync.aligned.m64n" + std::to_string(columns) + depth + types,
                  Flow::whole_warp, multiply_by_warp_group<T>);
  }
}

}  // namespace

void define_products() {
  define_for<BFloat>("bf16");
  define_for<Half>("f16");
  define_for<float>("tf32");
  // A warp group's product is done when it is issued, so there is nothing to wait for.
  define_action(
      "wgmma.fence.sync.aligned wgmma.commit_group.sync.aligned wgmma.wait_group.sync.aligned "
      "fence.proxy.async.shared",
      Flow::whole_warp, [](const Step&) {});
}
