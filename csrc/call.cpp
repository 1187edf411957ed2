#include "call.h"

#include <stdexcept>
#include <string>

#include "huge_pages.h"

namespace vrk {

void reject(std::string_view name, std::string_view problem) {
  throw std::invalid_argument(std::string(name) + " " + std::string(problem));
}

const Argument* Call::find(std::string_view name) const {
  for (const Argument& argument : arguments)
    if (argument.name == name) return &argument;
  return nullptr;
}

const Argument& Call::get(std::string_view name, Kind expected) const {
  if (kind(name) != expected) reject(name, "is missing or has the wrong type");
  return *find(name);
}

Kind Call::kind(std::string_view name) const {
  const Argument* argument = find(name);
  return argument ? argument->kind : Kind::none;
}

bool Call::has(std::string_view name) const { return kind(name) != Kind::none; }

Index Call::integer(std::string_view name) const { return get(name, Kind::number).integer; }

double Call::real(std::string_view name) const { return get(name, Kind::number).real; }

const std::vector<Index>& Call::integers(std::string_view name) const {
  return get(name, Kind::int_list).shape;
}

Index Call::dim(std::string_view name, int axis) const {
  const Argument* argument = find(name);
  const int rank = argument ? static_cast<int>(argument->shape.size()) : 0;
  if (axis >= rank || axis < -rank) reject(name, "has too few dimensions");
  return argument->shape[axis < 0 ? axis + rank : axis];
}

void* Call::data(std::string_view name, Kind expected, Shape shape, bool optional) const {
  if (optional && !has(name)) return nullptr;
  const Argument& argument = get(name, expected);
  std::uint64_t wanted = 1, given = 1;
  for (Index size : shape) wanted *= size;
  for (Index size : argument.shape) given *= size;
  if (wanted != given) reject(name, "has the wrong number of elements");
  // An empty tensor has no address, but must still read as present and allow `pointer + 0`.
  static std::uint64_t nothing;
  return given ? argument.data : &nothing;
}

void Call::prefer_huge_pages(std::initializer_list<std::string_view> names) const {
  for (std::string_view name : names) {
    if (kind(name) != Kind::float32 && kind(name) != Kind::bfloat16) continue;
    std::uintptr_t bytes = kind(name) == Kind::float32 ? 4 : 2;
    for (Index size : find(name)->shape) bytes *= size;
    if (bytes >= kHugePageBytes / 2) let_malloc_keep_pages();
    advise_huge_pages(find(name)->data, bytes);
  }
}

}  // namespace vrk
