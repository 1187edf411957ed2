// Threads and their scratch memory.
#pragma once

#include <atomic>
#include <exception>
#include <new>

#include "scratch_meter.h"
#include "simd.h"
#include "threads.h"

namespace vrk::VRK_ISA {

// Uninitialised, cache-line aligned memory.
template <class T = float, bool Metered = true>
class Scratch {
 public:
  explicit Scratch(Index count)
      : bytes_(count * sizeof(T)),
        data_(static_cast<T*>(::operator new(bytes_, std::align_val_t{64}))) {
    if (Metered && bytes_) scratch_meter.add(bytes_);
#ifdef VRK_POISON_SCRATCH
    std::memset(data_, 0xFF, bytes_);  // NaN as a float, -1 as an integer
#endif
  }
  Scratch(const Scratch&) = delete;
  ~Scratch() {
    if (Metered && bytes_) scratch_meter.add(-bytes_);
    ::operator delete(data_, std::align_val_t{64});
  }
  operator T*() const { return data_; }

 private:
  Index bytes_;
  T* data_;
};

// What a thread keeps between calls, as fresh pages would cost more than a small product. It is
// not metered, or it would count against whichever call a thread happened to take first.
using KeptScratch = Scratch<float, false>;

// Saturated softmaxes make subnormal products, which cost over 100 cycles each on some chips.
struct FlushSubnormals {
#ifdef __SSE2__
  const unsigned saved = _mm_getcsr();
  FlushSubnormals() { _mm_setcsr(saved | _MM_FLUSH_ZERO_ON); }
  ~FlushSubnormals() { _mm_setcsr(saved); }
#elif defined(__aarch64__)
  static constexpr std::uint64_t kFlushToZero = 1 << 24;
  std::uint64_t saved;
  FlushSubnormals() {
    asm volatile("mrs %0, fpcr" : "=r"(saved));
    set_control(saved | kFlushToZero);
  }
  ~FlushSubnormals() { set_control(saved); }
  static void set_control(std::uint64_t bits) {
    asm volatile("msr fpcr, %0" ::"r"(bits) : "memory");
  }
#endif
};

// Hands out task numbers: `for (Index i; tasks.next(i);)`.
class Tasks {
 public:
  Tasks(Index count, Index run, std::atomic<Index>& cursor)
      : count_(count), run_(run), cursor_(cursor) {}

  bool next(Index& task) {
    if (at_ == end_) {
      at_ = cursor_.fetch_add(run_, std::memory_order_relaxed);
      end_ = at_ + run_;
    }
    task = at_++;
    return task < count_;
  }

 private:
  Index count_, run_, at_ = 0, end_ = 0;
  std::atomic<Index>& cursor_;
};

// Tasks write to disjoint memory, so results do not depend on which thread takes which.
struct Team {
  Index threads;

  explicit Team(const Call& call)
      : threads(parallel_region ? std::max<Index>(1, call.integer("threads")) : 1) {}

  // One thread where `work`, in element operations, is worth less than waking the others.
  Index threads_for(double work) const { return work < 3e4 ? 1 : threads; }

  // Runs worker(tasks) on each thread; the worker sets up its scratch, then drains the tasks.
  template <class Worker>
  void run(Index count, double work_per_task, Worker worker) const {
    if (count <= 0) return;
    const Index size = count > 1 ? threads_for(count * work_per_task) : 1;
    // Threads take runs of tasks, about 16 each: neighbours share data, and the load still evens
    // out.
    std::atomic<Index> cursor{0};
    std::exception_ptr failure;
    std::atomic<bool> failed{false};
    auto member = [&] {
      try {
        [[maybe_unused]] const FlushSubnormals flush;
        Tasks tasks(count, std::max<Index>(1, count / (16 * size)), cursor);
        worker(tasks);
      } catch (...) {
        if (!failed.exchange(true)) failure = std::current_exception();
      }
    };
    const auto call_member = [](void* body) { (*static_cast<decltype(member)*>(body))(); };
    // One thread or the whole team: libgomp ends and restarts threads when the team's size changes.
    if (size > 1)
      parallel_region(call_member, &member, static_cast<unsigned>(size), 0);
    else
      member();
    if (failure) std::rethrow_exception(failure);
  }

  template <class Body>
  void for_each(Index count, double work_per_task, Body body) const {
    run(count, work_per_task, [&](Tasks& tasks) {
      for (Index task; tasks.next(task);) body(task);
    });
  }

  // Into how many parts to cut each of `count` tasks so that no thread idles.
  Index parts_for(Index count, Index most) const {
    return std::clamp<Index>(ceil_div(threads, std::max<Index>(count, 1)), 1,
                             std::max<Index>(most, 1));
  }
};

// Lists the positions in [begin, end) that `mask` keeps, and returns how many there are.
inline Index list_kept(const std::uint8_t* mask, Index begin, Index end, Index* kept) {
  Index count = 0;
  for (Index i = begin; i < end; ++i)
    if (!mask || mask[i]) kept[count++] = i;
  return count;
}

// pointer + offset, for a tensor that may be absent.
template <class T>
VRK_INLINE T* advance(T* pointer, Index offset) {
  return pointer ? pointer + offset : nullptr;
}

}  // namespace vrk::VRK_ISA
