// Integer arithmetic and comparisons.
#include "operations.h"

namespace {

// The low bits of these results depend only on the sources' low bits, so one form serves all types.
void define_wrapping(const std::string& type) {
  define("add." + type, [](Bits a, Bits b) { return a + b; });
  define("sub." + type, [](Bits a, Bits b) { return a - b; });
  define("neg." + type, [](Bits a) { return -a; });
  define("mul.lo." + type, [](Bits a, Bits b) { return a * b; });
  define("mad.lo." + type, [](Bits a, Bits b, Bits c) { return a * b + c; });
}

template <class T>
void define_equality(const std::string& type) {
  define("setp.eq." + type, [](T a, T b) { return a == b; });
  define("setp.ne." + type, [](T a, T b) { return a != b; });
}

template <class T>
void define_order(const std::string& type) {
  define("setp.lt." + type, [](T a, T b) { return a < b; });
  define("setp.le." + type, [](T a, T b) { return a <= b; });
  define("setp.gt." + type, [](T a, T b) { return a > b; });
  define("setp.ge." + type, [](T a, T b) { return a >= b; });
  define("min." + type, [](T a, T b) { return std::min(a, b); });
  define("max." + type, [](T a, T b) { return std::max(a, b); });
  define("abs." + type, [](T a) { return a < 0 ? -Bits(a) : Bits(a); });
}

template <class T>
void define_products_and_quotients(const std::string& type) {
  // Twice the bits, so that nothing overflows: not even the lowest number over -1.
  using Wide = std::conditional_t<sizeof(T) == 8, __int128, int64_t>;
  // A division by zero gives an unspecified value, and no fault.
  define("div." + type, [](T a, T b) { return T(b ? Wide(a) / b : -1); });
  define("rem." + type, [](T a, T b) { return T(b ? Wide(a) % b : -1); });
  define("mul.hi." + type, [](T a, T b) { return T(Wide(a) * b >> 8 * sizeof(T)); });
  if constexpr (sizeof(T) < 8) {
    define("mul.wide." + type, [](T a, T b) { return Bits(a) * Bits(b); });
    define("mad.wide." + type, [](T a, T b, Bits c) { return Bits(a) * Bits(b) + c; });
  }
}

template <class Unsigned>
void define_size() {
  using Signed = std::make_signed_t<Unsigned>;
  const std::string bits = std::to_string(8 * sizeof(Unsigned));
  for (const char* kind : {"b", "s", "u"}) define_equality<Unsigned>(kind + bits);
  for (const char* kind : {"s", "u"}) define_wrapping(kind + bits);
  define_order<Signed>("s" + bits);
  define_order<Unsigned>("u" + bits);
  define_products_and_quotients<Signed>("s" + bits);
  define_products_and_quotients<Unsigned>("u" + bits);
}

}  // namespace

void define_integers() {
  define_size<uint16_t>();
  define_size<uint32_t>();
  define_size<uint64_t>();
}
