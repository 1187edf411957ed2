// A warp, and the instructions that it executes.
//
// Every operand is a register of 32 lanes and 64 bits. Constants and parameters are preset ones.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <deque>
#include <sstream>
#include <stdexcept>
#include <vector>

constexpr int WARP_SIZE = 32;

using Bits = uint64_t;
using Lanes = std::array<Bits, WARP_SIZE>;
using Mask = uint32_t;  // a bit for each lane

constexpr Mask ALL_LANES = ~Mask(0);
constexpr Bits POISON = ~Bits(0);  // NaN in every floating-point format

// Stops the launch: a kernel did what a GPU would refuse, or what has no defined result.
template <class... Words>
[[noreturn]] void fault(const Words&... words) {
  std::ostringstream text;
  (text << ... << words);
  throw std::runtime_error(text.str());
}

template <class Visit>
void for_each_lane(Mask mask, Visit visit) {
  for (; mask; mask &= mask - 1) visit(std::countr_zero(mask));
}

inline Mask lanes_where(const Lanes& predicate) {
  Mask mask = 0;
  for (int lane = 0; lane < WARP_SIZE; ++lane) mask |= Mask(predicate[lane] & 1) << lane;
  return mask;
}

struct Operation;

struct Instruction {
  const Operation* operation;
  int guard;  // a predicate's register, or -1
  bool guard_is_negated;
  int first_list_size;        // how many operands the first braces hold, or 1
  std::vector<int> operands;  // registers; an address is two, a base and an offset
};

// Lanes that have taken the same branches.
struct Path {
  int next_instruction;
  Mask lanes;
};

// An asynchronous copy that has not yet arrived in shared memory.
struct PendingCopy {
  int group;
  Bits address;
  Bits bytes;
  std::array<uint8_t, 16> data;
};

struct Warp {
  int index;  // within its block
  std::vector<Lanes> registers;
  std::vector<Path> paths;
  int committed_groups = 0;
  std::deque<PendingCopy> pending_copies;
};

// One instruction, as the active lanes of one warp execute it.
struct Step {
  Warp& warp;
  const Instruction& instruction;
  Mask active;

  int operand_count() const { return instruction.operands.size(); }
  Lanes& operator[](int operand) const { return warp.registers[instruction.operands[operand]]; }
  Bits constant(int operand) const { return (*this)[operand][0]; }

  Lanes addresses(int operand) const {
    Lanes sums = (*this)[operand];
    for (Bits& sum : sums) sum += constant(operand + 1);
    return sums;
  }

  void write(int operand, const Lanes& values) const {
    Lanes& target = (*this)[operand];
    if (active == ALL_LANES) {
      target = values;
    } else {
      for_each_lane(active, [&](int lane) { target[lane] = values[lane]; });
    }
  }
};
