// The named arguments of one kernel call, free of Python and of libtorch.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string_view>
#include <vector>

namespace vrk {

using Index = std::int64_t;

enum class Kind { none, number, float32, float16, bfloat16, int32, int64, boolean, int_list };

struct Argument {
  std::string_view name;
  Kind kind = Kind::none;
  void* data = nullptr;
  std::vector<Index> shape;  // of a tensor, or the items of an int_list
  double real = 0;
  Index integer = 0;
};

// Each tensor is fetched with the shape that the kernel is about to assume. A mismatch throws, so
// a mistake in a launcher is an exception and never a stray write. `None` gives a null pointer
// where the kernel asks for an optional tensor.
class Call {
 public:
  using Shape = std::initializer_list<Index>;

  std::vector<Argument> arguments;

  bool has(std::string_view name) const;
  Kind kind(std::string_view name) const;
  Index integer(std::string_view name) const;
  double real(std::string_view name) const;
  const std::vector<Index>& integers(std::string_view name) const;
  Index dim(std::string_view name, int axis) const;  // a negative axis counts from the end
  void* data(std::string_view name, Kind kind, Shape shape, bool optional = false) const;

  // For large new tensors, whose first touch of each small page can cost a sixth of a kernel.
  void prefer_huge_pages(std::initializer_list<std::string_view> names) const;

  float* floats(std::string_view name, Shape shape) const {
    return static_cast<float*>(data(name, Kind::float32, shape));
  }
  float* optional_floats(std::string_view name, Shape shape) const {
    return static_cast<float*>(data(name, Kind::float32, shape, true));
  }
  std::int32_t* indices(std::string_view name, Shape shape) const {
    return static_cast<std::int32_t*>(data(name, Kind::int32, shape));
  }
  const std::uint8_t* optional_mask(std::string_view name, Shape shape) const {
    return static_cast<std::uint8_t*>(data(name, Kind::boolean, shape, true));
  }
  const std::uint64_t* seed() const {
    return static_cast<std::uint64_t*>(data("seed", Kind::int64, {1}));
  }

 private:
  const Argument* find(std::string_view name) const;
  const Argument& get(std::string_view name, Kind kind) const;
};

// Raises ValueError in Python.
[[noreturn]] void reject(std::string_view name, std::string_view problem);

}  // namespace vrk
