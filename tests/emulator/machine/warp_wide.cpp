// Instructions in which a warp's lanes exchange values: shuffles, votes and reductions.
#include "operations.h"

namespace {

// Their last operand lists the lanes that take part.
void define_exchange(const std::string& name, Action action) {
  define_action(name, Flow::whole_warp, [action](const Step& step) {
    const Mask members = step.constant(step.operand_count() - 1);
    if (members != ALL_LANES) fault("only exchanges among a whole warp are emulated");
    action(step);
  });
}

// A lane whose source lies outside the warp keeps its own value.
void define_shuffle(const std::string& mode, int (*source_of)(int lane, int argument)) {
  const Bits last_source = mode == "up" ? 0 : WARP_SIZE - 1;
  define_exchange("shfl.sync." + mode + ".b32", [=](const Step& step) {
    const bool is_plain = step.operand_count() == 5 && step.constant(3) == last_source;
    if (!is_plain) fault("shuffles within segments, or with a predicate, are not emulated");
    Lanes shuffled;
    for (int lane = 0; lane < WARP_SIZE; ++lane) {
      const int source = source_of(lane, step[2][lane] % WARP_SIZE);
      shuffled[lane] = step[1][0 <= source && source < WARP_SIZE ? source : lane];
    }
    step[0] = shuffled;
  });
}

void define_vote(const std::string& name, Mask (*outcome)(Mask in_favour)) {
  define_exchange("vote.sync." + name,
                  [=](const Step& step) { step[0].fill(outcome(lanes_where(step[1]))); });
}

template <class T>
void define_reduction(const std::string& name, T (*combine)(T, T)) {
  define_exchange("redux.sync." + name, [=](const Step& step) {
    T total = step[1][0];
    for (int lane = 1; lane < WARP_SIZE; ++lane) total = combine(total, step[1][lane]);
    step[0].fill(total);
  });
}

template <class T>
void define_arithmetic_reductions(const std::string& type) {
  define_reduction<T>("add." + type, [](T a, T b) { return a + b; });
  define_reduction<T>("min." + type, [](T a, T b) { return std::min(a, b); });
  define_reduction<T>("max." + type, [](T a, T b) { return std::max(a, b); });
}

}  // namespace

void define_warp_wide() {
  define_shuffle("bfly", [](int lane, int argument) { return lane ^ argument; });
  define_shuffle("idx", [](int, int argument) { return argument; });
  define_shuffle("up", [](int lane, int argument) { return lane - argument; });
  define_shuffle("down", [](int lane, int argument) { return lane + argument; });

  define_vote("ballot.b32", [](Mask votes) { return votes; });
  define_vote("any.pred", [](Mask votes) -> Mask { return votes != 0; });
  define_vote("all.pred", [](Mask votes) -> Mask { return votes == ALL_LANES; });
  define_vote("uni.pred", [](Mask votes) -> Mask { return votes == 0 || votes == ALL_LANES; });

  define_arithmetic_reductions<int32_t>("s32");
  define_arithmetic_reductions<uint32_t>("u32");
  define_reduction<Bits>("and.b32", [](Bits a, Bits b) { return a & b; });
  define_reduction<Bits>("or.b32", [](Bits a, Bits b) { return a | b; });
  define_reduction<Bits>("xor.b32", [](Bits a, Bits b) { return a ^ b; });

  // A warp is always in lockstep here.
  define_action("bar.warp.sync", Flow::whole_warp, [](const Step&) {});
}
