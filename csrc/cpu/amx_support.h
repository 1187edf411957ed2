// Whether Intel's Advanced Matrix Extensions (AMX) are built, and may be used.
#pragma once

// The assemblers that came with older compilers lack the instructions.
#if defined(VRK_X86) && defined(__linux__) && (__GNUC__ >= 11 || __clang_major__ >= 12)
#define VRK_AMX
#include <sys/syscall.h>
#include <unistd.h>
#endif

namespace vrk {

// Linux gives a process the tile registers on request, and refuses on a CPU that has none.
inline bool request_amx() {
#if defined(VRK_AMX) && defined(VRK_EMULATE_AVX512)
  return true;
#elif defined(VRK_AMX)
  constexpr int kRequestPermission = 0x1023;  // ARCH_REQ_XCOMP_PERM
  constexpr int kTileData = 18;               // XFEATURE_XTILEDATA
  return syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
#else
  return false;
#endif
}

}  // namespace vrk
