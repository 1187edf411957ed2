// Floating-point arithmetic and comparisons, and the approximate functions.
#include "operations.h"

namespace {

// Defines each of `stems` for a type, and in 16 bits also for its packed pair.
template <class T>
struct Definer {
  std::string type;

  void operator()(std::initializer_list<std::string> stems, const LaneFunction& function) const {
    for (const std::string& stem : stems) {
      define(stem + "." + type, function);
      if (sizeof(T) == 2) define_packed(stem + "." + type + "x2", function);
    }
  }
};

// NaN loses to any number, and -0 is less than +0.
float smaller(float a, float b) {
  return a < b || std::isnan(b) || (a == b && std::signbit(a)) ? a : b;
}
float larger(float a, float b) { return -smaller(-a, -b); }

template <class T>
T fused_multiply_add(T a, T b, T c) {
  if constexpr (sizeof(T) == 2) {
    return T(double(a) * b + c);  // a float would round twice
  } else {
    return T(std::fma(float(a), float(b), float(c)));
  }
}

template <class T>
void define_arithmetic(const Definer<T>& define) {
  define({"add", "add.rn"}, [](T a, T b) { return T(a + b); });
  define({"sub", "sub.rn"}, [](T a, T b) { return T(a - b); });
  define({"mul", "mul.rn"}, [](T a, T b) { return T(a * b); });
  define({"fma.rn"}, [](T a, T b, T c) { return fused_multiply_add(a, b, c); });
  define({"neg"}, [](T a) { return T(-a); });
  define({"abs"}, [](T a) { return T(std::abs(float(a))); });
  define({"min"}, [](T a, T b) { return T(smaller(a, b)); });
  define({"max"}, [](T a, T b) { return T(larger(a, b)); });
  define({"min.NaN"}, [](T a, T b) { return T(a != a || b != b ? NAN : smaller(a, b)); });
  define({"max.NaN"}, [](T a, T b) { return T(a != a || b != b ? NAN : larger(a, b)); });
}

template <class T, class Holds>
void define_comparison(const Definer<T>& definer, const std::string& name, Holds holds) {
  definer({"setp." + name}, [holds](T a, T b) { return holds(a, b); });
  if constexpr (sizeof(T) == 2) {
    const std::string pair = "." + definer.type + "x2";
    define_packed("set." + name + pair + pair, [holds](T a, T b) { return T(holds(a, b)); });
  }
}

// A comparison with NaN is false, unless its name ends in `u`, for unordered.
template <class T>
void define_comparisons(const Definer<T>& definer) {
  define_comparison(definer, "eq", [](float a, float b) { return a == b; });
  define_comparison(definer, "ne", [](float a, float b) { return a < b || a > b; });
  define_comparison(definer, "lt", [](float a, float b) { return a < b; });
  define_comparison(definer, "le", [](float a, float b) { return a <= b; });
  define_comparison(definer, "gt", [](float a, float b) { return a > b; });
  define_comparison(definer, "ge", [](float a, float b) { return a >= b; });
  define_comparison(definer, "equ", [](float a, float b) { return !(a < b || a > b); });
  define_comparison(definer, "neu", [](float a, float b) { return a != b; });
  define_comparison(definer, "ltu", [](float a, float b) { return !(a >= b); });
  define_comparison(definer, "leu", [](float a, float b) { return !(a > b); });
  define_comparison(definer, "gtu", [](float a, float b) { return !(a <= b); });
  define_comparison(definer, "geu", [](float a, float b) { return !(a < b); });
  define_comparison(definer, "num", [](float a, float b) { return a == a && b == b; });
  define_comparison(definer, "nan", [](float a, float b) { return a != a || b != b; });
}

// Off by the relative `error` in the run's direction, unless the result is a power of two.
float approximate(double exact, double error) {
  const bool has_empty_mantissa = std::bit_cast<Bits>(exact) << 12 == 0;
  return has_empty_mantissa ? exact : exact * (1 + error_sign * error);
}

float approximate_tanh(float a, double error) {
  return std::clamp(approximate(std::tanh(a), error), -1.0f, 1.0f);
}

// Near 1 its error is absolute, so a small logarithm has few good bits.
float approximate_log2(float a) {
  const double exact = std::log2(double(a));
  if (exact == std::floor(exact)) return exact;
  return exact + error_sign * 0x1p-23 * std::max(1.0, std::abs(exact));
}

float approximate_reciprocal(float a) { return approximate(1.0 / a, 0x1p-24); }

// As the hardware does it: a product with the reciprocal, after scaling an extreme divisor.
float divide_in_full_range(float a, float b) {
  const float scale = std::abs(b) > 0x1p126f ? 0.25f : std::abs(b) < 0x1p-126f ? 0x1p24f : 1;
  return a * scale * approximate_reciprocal(b * scale);
}

template <class T>
void define_for_32_bits(const Definer<T>& define) {
  define_arithmetic(define);
  define_comparisons(define);
  define({"div.rn"}, [](T a, T b) { return T(a / b); });
  define({"rcp.rn"}, [](T a) { return T(1 / a); });
  define({"sqrt.rn"}, [](T a) { return T(std::sqrt(float(a))); });
  define({"div.full"}, [](T a, T b) { return T(divide_in_full_range(a, b)); });
  define({"div.approx"}, [](T a, T b) { return T(a * flush_to_zero(approximate_reciprocal(b))); });
  define({"rcp.approx"}, [](T a) { return T(approximate_reciprocal(a)); });
  define({"sqrt.approx"}, [](T a) { return T(approximate(std::sqrt(double(a)), 0x1p-24)); });
  define({"rsqrt.approx"}, [](T a) { return T(approximate(1 / std::sqrt(double(a)), 0x1p-24)); });
  define({"ex2.approx"}, [](T a) { return T(approximate(std::exp2(float(a)), 0x1p-23)); });
  define({"lg2.approx"}, [](T a) { return T(approximate_log2(a)); });
}

template <class T>
void define_for_16_bits(const Definer<T>& define, double epsilon) {
  define_arithmetic(define);
  define_comparisons(define);
  define({"fma.rn.relu"}, [](T a, T b, T c) {
    const T sum = fused_multiply_add(a, b, c);
    return sum < 0 ? T(0) : sum;
  });
  // With the rounding that follows, these are within one unit of the last place.
  define({"tanh.approx"}, [epsilon](T a) { return T(approximate_tanh(a, epsilon / 4)); });
  const auto exp2 = [epsilon](float a) { return approximate(std::exp2(a), epsilon / 4); };
  if constexpr (std::is_same_v<T, Half>) {
    define({"ex2.approx"}, [exp2](T a) { return T(exp2(a)); });
  } else {
    define({"ex2.approx.ftz"}, [exp2](T a) { return T(flush_to_zero(exp2(a))); });
  }
}

}  // namespace

void define_floats() {
  define_for_32_bits<float>({"f32"});
  define_for_32_bits<FlushedFloat>({"ftz.f32"});
  define_for_16_bits<Half>({"f16"}, 0x1p-10);
  define_for_16_bits<BFloat>({"bf16"}, 0x1p-7);
  define("tanh.approx.f32", [](float a) { return approximate_tanh(a, 0x1p-11); });
  define("copysign.f32",
         [](float sign, float magnitude) { return std::copysign(magnitude, sign); });
}
