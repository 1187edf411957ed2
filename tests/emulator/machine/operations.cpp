#include "operations.h"

#include <map>

namespace {

std::map<std::string, Operation> operations;

void define_control_flow() {
  define_action("bra bra.uni", Flow::branch);
  define_action("bar.sync", Flow::barrier);
  define_action("ret exit", Flow::exit);
  define_action("trap", Flow::any_lanes, [](const Step&) { fault("the kernel trapped"); });
}

// The last operands. Some opcodes have longer forms, which must not pass for the short one.
LaneFunction::Sources sources_of(const Step& step, int results, int count) {
  if (step.operand_count() != results + count) fault("expected ", results + count, " operands");
  LaneFunction::Sources sources;
  for (int index = 0; index < count; ++index) sources[index] = step[results + index].data();
  return sources;
}

}  // namespace

const Operation* find_operation(const std::string& opcode) {
  if (operations.empty()) {
    define_bitwise();
    define_control_flow();
    define_conversions();
    define_floats();
    define_integers();
    define_products();
    define_transfers();
    define_warp_wide();
  }
  const auto found = operations.find(opcode);
  return found == operations.end() ? nullptr : &found->second;
}

void define_action(const std::string& names, Flow flow, Action action) {
  std::istringstream list(names);
  for (std::string name; list >> name;) operations[name] = {flow, action};
}

void define(const std::string& names, const LaneFunction& function) {
  define_action(names, Flow::any_lanes, [function](const Step& step) {
    step.write(0, function.apply(sources_of(step, 1, function.source_count)));
  });
}

void define_packed(const std::string& names, const LaneFunction& function) {
  define_action(names, Flow::any_lanes, [function](const Step& step) {
    const int results = step.instruction.first_list_size;
    LaneFunction::Sources sources = sources_of(step, results, function.source_count);
    Lanes low = function.apply(sources);

    Lanes upper_halves[LaneFunction::MOST_SOURCES];
    for (int index = 0; index < function.source_count; ++index) {
      Lanes& halves = upper_halves[index];
      for (int lane = 0; lane < WARP_SIZE; ++lane) halves[lane] = sources[index][lane] >> 16;
      sources[index] = halves.data();
    }
    const Lanes high = function.apply(sources);

    if (results == 2) {
      step.write(1, high);
    } else {
      for (int lane = 0; lane < WARP_SIZE; ++lane) low[lane] |= high[lane] << 16;
    }
    step.write(0, low);
  });
}
