// Runs kernels for plugin.py, so that only they need emulating, and not Python or PyTorch.
//
// A number is 64 bits, and an array is its length and then its items. A request is the kernel's
// name and a count of arguments, each with its name, kind, two numbers, shape and bytes. The reply
// is an error message, empty on success, and each argument's bytes.
#include <iostream>
#include <map>
#include <string>

#include "cpu/kernels.h"
#include "cpu/threads.h"

VRK_KERNELS(VRK_DECLARE, neon)

namespace {

template <class T>
T read_number() {
  T number{};
  std::cin.read(reinterpret_cast<char*>(&number), sizeof number);
  return number;
}

template <class Array>
Array read_array() {
  Array items(read_number<vrk::Index>(), 0);
  std::cin.read(reinterpret_cast<char*>(items.data()), items.size() * sizeof items[0]);
  return items;
}

template <class Bytes>
void write_bytes(const Bytes& bytes) {
  const vrk::Index size = bytes.size();
  std::cout.write(reinterpret_cast<const char*>(&size), sizeof size).write(bytes.data(), size);
}

void serve(void (*kernel)(const vrk::Call&)) {
  const auto count = read_number<vrk::Index>();
  std::vector<std::string> names(count);
  std::vector<std::vector<char>> buffers(count);
  vrk::Call call;
  for (vrk::Index i = 0; i < count; ++i) {
    vrk::Argument& argument = call.arguments.emplace_back();
    argument.name = names[i] = read_array<std::string>();
    argument.kind = static_cast<vrk::Kind>(read_number<vrk::Index>());
    argument.real = read_number<double>();
    argument.integer = read_number<vrk::Index>();
    argument.shape = read_array<std::vector<vrk::Index>>();
    buffers[i] = read_array<std::vector<char>>();
    argument.data = buffers[i].data();
  }
  std::string problem;
  try {
    kernel(call);
  } catch (const std::exception& error) {
    problem = error.what();
  }
  write_bytes(problem);
  for (const auto& buffer : buffers) write_bytes(buffer);
  std::cout.flush();
}

}  // namespace

int main() {
  vrk::share_threads_of("libgomp.so.1");
  if (!vrk::parallel_region) {
    std::cerr << "libgomp for aarch64 was not found\n";
    return 1;
  }
#define VRK_ENTRY(isa, name) {#name, vrk::isa::name},
  const std::map<std::string, void (*)(const vrk::Call&)> kernels{VRK_KERNELS(VRK_ENTRY, neon)};
  for (std::string name; !(name = read_array<std::string>()).empty();) serve(kernels.at(name));
}
