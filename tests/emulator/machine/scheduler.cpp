#include "scheduler.h"

#include "memory.h"
#include "operations.h"

namespace {

constexpr int64_t MOST_STEPS = 1 << 28;  // of one warp, between barriers
constexpr int FINISHED = -1;

bool needs_whole_warp(const Instruction& instruction) {
  const Flow flow = instruction.operation->flow;
  return flow == Flow::whole_warp || flow == Flow::barrier;
}

// Lanes that took different branches meet again at the first instruction that they have in common.
void merge_paths(std::vector<Path>& paths) {
  std::ranges::sort(paths, {}, &Path::next_instruction);
  for (size_t index = paths.size() - 1; index > 0; --index) {
    if (paths[index].next_instruction == paths[index - 1].next_instruction) {
      paths[index - 1].lanes |= paths[index].lanes;
      paths.erase(paths.begin() + index);
    }
  }
}

// The path that is furthest behind, of those that need not wait for other lanes.
Path& next_path(const Program& program, Warp& warp) {
  if (warp.paths.size() == 1) return warp.paths[0];
  merge_paths(warp.paths);
  for (Path& path : warp.paths) {
    if (!needs_whole_warp(program[path.next_instruction])) return path;
  }
  return warp.paths[0];
}

Mask lanes_past_guard(const Instruction& instruction, const Warp& warp) {
  if (instruction.guard < 0) return ALL_LANES;
  const Mask holding = lanes_where(warp.registers[instruction.guard]);
  return instruction.guard_is_negated ? ~holding : holding;
}

void leave_path(Warp& warp, Path& path, Mask lanes) {
  path.lanes &= ~lanes;
  std::erase_if(warp.paths, [](const Path& each) { return !each.lanes; });
}

// Returns the place of the barrier at which the warp stops, or FINISHED.
int run_warp(const Program& program, Warp& warp, int64_t& place) {
  for (int64_t steps = 0; !warp.paths.empty(); ++steps) {
    if (steps > MOST_STEPS) fault("a warp does not end");
    Path& path = next_path(program, warp);
    place = path.next_instruction++;
    const Instruction& instruction = program[place];
    const Step step = {warp, instruction, path.lanes & lanes_past_guard(instruction, warp)};
    if (!step.active) continue;
    if (needs_whole_warp(instruction) && step.active != ALL_LANES) {
      fault("only part of a warp reaches an instruction that needs all of it");
    }
    switch (instruction.operation->flow) {
      case Flow::barrier:
        return place;
      case Flow::exit:
        leave_path(warp, path, step.active);
        break;
      case Flow::branch:
        leave_path(warp, path, step.active);
        warp.paths.push_back({int(step.constant(0)), step.active});
        break;
      default:
        instruction.operation->action(step);
    }
  }
  return FINISHED;
}

}  // namespace

void run_block(const Program& program, std::vector<Warp>& warps, int64_t& place) {
  for (Warp& warp : warps) {
    warp.paths = {{0, ALL_LANES}};
    warp.committed_groups = 0;
    warp.pending_copies.clear();
  }
  while (true) {
    const int stop = run_warp(program, warps[0], place);
    for (Warp& warp : std::span(warps).subspan(1)) {
      if (run_warp(program, warp, place) != stop) fault("warps wait at different barriers");
    }
    if (stop == FINISHED) return;
    pass_barrier();
  }
}
