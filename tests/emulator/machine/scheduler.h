// Runs a block: each warp goes alone until its next barrier, and then the next warp does.
#pragma once

#include "warp.h"

using Program = std::vector<Instruction>;

// `place` follows the running instruction, so that a fault can be traced to it.
void run_block(const Program& program, std::vector<Warp>& warps, int64_t& place);
