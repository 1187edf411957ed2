// What machine.py calls. Blocks run in turn.
#include "memory.h"
#include "operations.h"
#include "scheduler.h"

namespace {

// The first registers, as in ptx.py.
enum SpecialRegister { THREAD, LANE, BLOCK, BLOCK_COUNT };

// As in machine.py.
struct Launch {
  const int64_t* code;
  int64_t code_size;
  const Bits* presets;  // each register's first value
  int64_t register_count;
  const Extent* tensors;
  int64_t tensor_count;
  int64_t blocks;
  int64_t threads;
  int64_t shared_bytes;
  int64_t backwards;
  int64_t error_sign;
  int64_t place;  // of a fault, on return
};

// An instruction is the fields of `Instruction`, with the count of its operands before those.
Program read_program(const Launch& launch) {
  Program program;
  for (const int64_t* word = launch.code; word < launch.code + launch.code_size;) {
    Instruction& instruction = program.emplace_back();
    instruction.operation = reinterpret_cast<const Operation*>(*word++);
    instruction.guard = *word++;
    instruction.guard_is_negated = *word++;
    instruction.first_list_size = *word++;
    instruction.operands.resize(*word++);
    for (int& operand : instruction.operands) operand = *word++;
  }
  return program;
}

// In the order in which they take their turns.
void prepare_warps(const Launch& launch, std::vector<Warp>& warps) {
  const int count = launch.threads / WARP_SIZE;
  warps.resize(count);
  for (int index = 0; index < count; ++index) {
    Warp& warp = warps[launch.backwards ? count - 1 - index : index];
    warp.index = index;
    warp.registers.resize(launch.register_count);
    for (int each = 0; each < launch.register_count; ++each) {
      warp.registers[each].fill(launch.presets[each]);
    }
    for (int lane = 0; lane < WARP_SIZE; ++lane) {
      warp.registers[THREAD][lane] = WARP_SIZE * index + lane;
      warp.registers[LANE][lane] = lane;
    }
    warp.registers[BLOCK_COUNT].fill(launch.blocks);
  }
}

void run_blocks(Launch& launch) {
  const Program program = read_program(launch);
  static std::vector<Warp> warps;  // kept, as their registers take megabytes
  prepare_warps(launch, warps);
  error_sign = launch.error_sign;
  begin_launch({launch.tensors, size_t(launch.tensor_count)});
  for (int64_t turn = 0; turn < launch.blocks; ++turn) {
    const int64_t block = launch.backwards ? launch.blocks - 1 - turn : turn;
    for (Warp& warp : warps) warp.registers[BLOCK].fill(block);
    begin_block(launch.shared_bytes);
    run_block(program, warps, launch.place);
  }
}

}  // namespace

extern "C" const void* operation_named(const char* opcode) { return find_operation(opcode); }

// Returns the text of a fault, or null.
extern "C" const char* run_kernel(Launch* launch) {
  static std::string fault_text;
  try {
    run_blocks(*launch);
    return nullptr;
  } catch (const std::exception& error) {
    fault_text = error.what();
    return fault_text.c_str();
  }
}
