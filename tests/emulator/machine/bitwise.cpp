// Moves, logic, shifts and fields of bits.
#include "operations.h"

namespace {

// ptx.py gives the names `pack` and `unpack` to the forms of `mov` that have a list in braces.
void define_packing(int bits) {
  define_action("pack.b" + std::to_string(bits), Flow::any_lanes, [bits](const Step& step) {
    const int parts = step.operand_count() - 1;
    const int part_bits = bits / parts;
    Lanes whole = {};
    for (int part = 0; part < parts; ++part) {
      for (int lane = 0; lane < WARP_SIZE; ++lane) {
        whole[lane] |= (step[1 + part][lane] & low_bits(part_bits)) << part * part_bits;
      }
    }
    step.write(0, whole);
  });
  define_action("unpack.b" + std::to_string(bits), Flow::any_lanes, [bits](const Step& step) {
    const int parts = step.operand_count() - 1;
    Lanes rest = step[parts];
    for (int part = 0; part < parts; ++part) {
      step.write(part, rest);
      for (Bits& lane : rest) lane >>= bits / parts;
    }
  });
}

void define_moves() {
  for (std::string type : {"pred", "b16", "b32", "b64", "s32", "u16", "u32", "u64", "f32"}) {
    define("mov." + type, [](Bits a) { return a; });
    define("ld.param." + type, [](Bits parameter, Bits offset) { return parameter >> 8 * offset; });
    define("selp." + type, [](Bits a, Bits b, bool takes_a) { return takes_a ? a : b; });
  }
  // Its register may be wider, so the sign is extended.
  define("ld.param.s32",
         [](Bits parameter, Bits offset) { return int32_t(parameter >> 8 * offset); });
  define_packing(32);
  define_packing(64);
}

// Bit 4 a + 2 b + c of the table is the result for the bits a, b and c.
uint32_t look_up_bits(uint32_t a, uint32_t b, uint32_t c, uint8_t table) {
  uint32_t result = 0;
  for (int row = 0; row < 8; ++row) {
    if (table >> row & 1) result |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
  }
  return result;
}

void define_logic() {
  for (std::string type : {"pred", "b16", "b32", "b64"}) {
    define("and." + type, [](Bits a, Bits b) { return a & b; });
    define("or." + type, [](Bits a, Bits b) { return a | b; });
    define("xor." + type, [](Bits a, Bits b) { return a ^ b; });
    define("not." + type, [](Bits a) { return ~a; });
  }
  define("lop3.b32",
         [](Bits a, Bits b, Bits c, Bits table) { return look_up_bits(a, b, c, table); });
}

Bits joined(uint32_t low, uint32_t high) { return Bits(high) << 32 | low; }

void define_funnel_shifts(const std::string& mode, uint32_t (*limit)(uint32_t)) {
  define("shf.l." + mode + ".b32", [limit](Bits low, Bits high, uint32_t by) {
    return joined(low, high) << limit(by) >> 32;
  });
  define("shf.r." + mode + ".b32",
         [limit](Bits low, Bits high, uint32_t by) { return joined(low, high) >> limit(by); });
}

template <class Unsigned>
void define_shifts() {
  using Signed = std::make_signed_t<Unsigned>;
  static constexpr uint32_t BITS = 8 * sizeof(Unsigned);
  const std::string bits = std::to_string(BITS);
  define("shl.b" + bits, [](Bits a, uint32_t by) { return by < BITS ? a << by : 0; });
  define("shr.b" + bits + " shr.u" + bits,
         [](Unsigned a, uint32_t by) { return by < BITS ? a >> by : 0; });
  define("shr.s" + bits, [](Signed a, uint32_t by) { return a >> std::min(by, BITS - 1); });
}

template <class Unsigned>
void define_fields() {
  using Signed = std::make_signed_t<Unsigned>;
  static constexpr int BITS = 8 * sizeof(Unsigned);
  const std::string bits = std::to_string(BITS);
  define("bfe.u" + bits, [](Unsigned a, uint8_t first, uint8_t count) {
    return first < BITS ? a >> first & low_bits(count) : 0;
  });
  define("bfe.s" + bits, [](Signed a, uint8_t first, uint8_t count) {
    const int64_t field = int64_t(a) >> std::min<int>(first, 63);
    const int unused = 64 - std::min<int>(count, 64);
    return count ? field << unused >> unused : 0;
  });
  define("bfi.b" + bits, [](Bits field, Bits base, uint8_t first, uint8_t count) {
    if (first >= BITS) return base;
    return (base & ~(low_bits(count) << first)) | (field & low_bits(count)) << first;
  });
  define("popc.b" + bits, [](Unsigned a) { return std::popcount(a); });
  define("clz.b" + bits, [](Unsigned a) { return std::countl_zero(a); });
  define("brev.b" + bits, [](Unsigned a) {
    Bits reversed = 0;
    for (int bit = 0; bit < BITS; ++bit) reversed = reversed << 1 | (a >> bit & 1);
    return reversed;
  });
}

// Each four bits of `choices` pick a byte, and their top one asks for that byte's sign instead.
Bits permute_bytes(Bits bytes, uint32_t choices) {
  Bits result = 0;
  for (int place = 0; place < 4; ++place, choices >>= 4) {
    const int8_t byte = bytes >> 8 * (choices & 7);
    result |= Bits(uint8_t(choices & 8 ? byte >> 7 : byte)) << 8 * place;
  }
  return result;
}

}  // namespace

void define_bitwise() {
  define_moves();
  define_logic();
  define_shifts<uint16_t>();
  define_shifts<uint32_t>();
  define_shifts<uint64_t>();
  define_funnel_shifts("wrap", [](uint32_t by) { return by % 32; });
  define_funnel_shifts("clamp", [](uint32_t by) { return std::min(by, 32u); });
  define_fields<uint32_t>();
  define_fields<uint64_t>();
  define("prmt.b32", [](Bits low, Bits high, uint32_t choices) {
    return permute_bytes(joined(low, high), choices);
  });
}
