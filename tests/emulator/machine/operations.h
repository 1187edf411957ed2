// The table of opcodes. Most take one line, in the file of their kind:
//
//   define("popc.b32", [](uint32_t a) { return std::popcount(a); });
//
// The lambda's types say how each source is read. `names` are opcodes, separated by spaces.
#pragma once

#include <functional>
#include <string>
#include <utility>

#include "numbers.h"
#include "warp.h"

enum class Flow { any_lanes, whole_warp, branch, barrier, exit };

using Action = std::function<void(const Step&)>;

struct Operation {
  Flow flow;
  Action action;
};

// Null for an unknown opcode.
const Operation* find_operation(const std::string& opcode);

void define_action(const std::string& names, Flow flow, Action action = nullptr);

// Computes each lane's result from that lane's sources.
struct LaneFunction {
  static constexpr int MOST_SOURCES = 4;
  using Sources = std::array<const Bits*, MOST_SOURCES>;

  int source_count;
  std::function<Lanes(const Sources&)> apply;

  template <class Lambda>
  LaneFunction(Lambda lambda) : LaneFunction(lambda, &Lambda::operator()) {}

 private:
  template <class Lambda, class Result, class... Types>
  LaneFunction(Lambda lambda, Result (Lambda::*)(Types...) const) : source_count(sizeof...(Types)) {
    apply = [lambda](const Sources& sources) {
      return on_each_lane<Types...>(lambda, sources, std::index_sequence_for<Types...>());
    };
  }

  template <class... Types, class Lambda, size_t... source>
  static Lanes on_each_lane(Lambda lambda, const Sources& sources, std::index_sequence<source...>) {
    Lanes results;
    for (int lane = 0; lane < WARP_SIZE; ++lane) {
      results[lane] = to_bits(lambda(from_bits<Types>(sources[source][lane])...));
    }
    return results;
  }
};

void define(const std::string& names, const LaneFunction& function);

// Applies a function of 16-bit numbers to both halves of each source. The two results are packed
// into one register, or go to one each, as a comparison's `p|q` do.
void define_packed(const std::string& names, const LaneFunction& function);

// Each is in the file of its name.
void define_bitwise();
void define_conversions();
void define_floats();
void define_integers();
void define_products();
void define_transfers();
void define_warp_wide();

// 1 or -1: the direction in which approximate instructions err. With 0 they round well.
inline int error_sign = 0;
