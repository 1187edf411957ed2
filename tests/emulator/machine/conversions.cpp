// The forms of `cvt`, which names its result's type and then its source's.
#include <limits>

#include "operations.h"

namespace {

template <class T>
void define_from_integer(const std::string& source) {
  for (std::string result : {"s16", "u16", "s32", "u32", "s64", "u64"}) {
    define("cvt." + result + "." + source, [](T a) { return a; });
  }
  define("cvt.rn.f32." + source, [](T a) { return float(a); });
  define("cvt.rn.f16." + source, [](T a) { return Half(a); });
  define("cvt.rn.bf16." + source, [](T a) { return BFloat(a); });
}

// It saturates, and NaN becomes zero.
template <class Integer>
Integer truncated(float value) {
  using Limits = std::numeric_limits<Integer>;
  if (value >= float(Limits::max())) return Limits::max();
  if (value <= float(Limits::min())) return Limits::min();
  return std::isnan(value) ? 0 : Integer(value);
}

template <class T>
void define_to_integers(const std::string& rounding, const std::string& source) {
  define("cvt." + rounding + ".s32." + source, [](T a) { return truncated<int32_t>(a); });
  define("cvt." + rounding + ".u32." + source, [](T a) { return truncated<uint32_t>(a); });
  define("cvt." + rounding + ".s64." + source, [](T a) { return truncated<int64_t>(a); });
}

template <class T>
void define_whole_numbers(const std::string& types) {
  define("cvt.rni." + types, [](T a) { return std::nearbyint(float(a)); });
  define("cvt.rzi." + types, [](T a) { return std::trunc(float(a)); });
  define("cvt.rmi." + types, [](T a) { return std::floor(float(a)); });
  define("cvt.rpi." + types, [](T a) { return std::ceil(float(a)); });
}

template <class T>
void define_for_16_bits(const std::string& type) {
  define_to_integers<T>("rzi", type);
  define("cvt.f32." + type, [](T a) { return float(a); });
  define("cvt.rn." + type + ".f32", [](float a) { return T(a); });
  define("cvt.rn." + type + "x2.f32",
         [](float high, float low) { return to_bits(T(high)) << 16 | to_bits(T(low)); });
  define("cvt.rn.relu." + type + "x2.f32", [](float high, float low) {
    return to_bits(T(high < 0 ? 0 : high)) << 16 | to_bits(T(low < 0 ? 0 : low));
  });
}

}  // namespace

void define_conversions() {
  define_from_integer<int8_t>("s8");
  define_from_integer<uint8_t>("u8");
  define_from_integer<int16_t>("s16");
  define_from_integer<uint16_t>("u16");
  define_from_integer<int32_t>("s32");
  define_from_integer<uint32_t>("u32");
  define_from_integer<int64_t>("s64");
  define_from_integer<uint64_t>("u64");
  define_to_integers<float>("rzi", "f32");
  define_to_integers<FlushedFloat>("rzi.ftz", "f32");
  define_whole_numbers<float>("f32.f32");
  define_whole_numbers<FlushedFloat>("ftz.f32.f32");
  define_for_16_bits<Half>("f16");
  define_for_16_bits<BFloat>("bf16");
  define("cvt.rn.f16.bf16 cvt.f16.bf16", [](BFloat a) { return Half(float(a)); });
  define("cvt.rn.bf16.f16 cvt.bf16.f16", [](Half a) { return BFloat(float(a)); });
  define("cvt.sat.f32.f32", [](float a) { return a > 0 ? std::min(a, 1.0f) : 0.0f; });
}
