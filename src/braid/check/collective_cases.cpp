#include "braid/check/collective_cases.h"

#include <fmt/format.h>

#include "braid/base/random.h"

namespace braid::check {
namespace {

constexpr std::array kSummedTypes{DType::F32, DType::BF16, DType::F64, DType::I64};

/// One rank's view of one way to cut one buffer.
struct CollectiveProblem {
  comm::Collectives& group;
  int rank;
  DType dtype;
  std::vector<Range> parts;
  bool is_in_place;

  /// Terms of such different sizes that another order of a sum gives other bits.
  kernels::View terms(Trial& t, int64_t count) const {
    return t.given(dtype, count, 1, [&](int64_t i) {
      return 1e3 * std::exp(3 * normal(rank, 2 * i)) * normal(rank, 2 * i + 1);
    });
  }

  void all_gather_v(Trial& t) const {
    const kernels::View whole = terms(t, parts.back().end);
    const kernels::View part =
        is_in_place ? whole.slice(parts[rank]) : terms(t, parts[rank].size());
    group.all_gather_v(part.address, whole.address, parts, dtype);
    t.expect("the whole", whole, 0);
  }

  void reduce_scatter_v(Trial& t) const {
    const kernels::View whole = terms(t, parts.back().end);
    const kernels::View part =
        is_in_place ? whole.slice(parts[rank]) : t.blank(dtype, parts[rank].size(), 1);
    group.reduce_scatter_v(whole.address, part.address, parts, dtype);
    t.expect("the part", part, 0);
  }

  void all_reduce(Trial& t) const {
    const kernels::View input = terms(t, parts.back().end);
    const kernels::View output = is_in_place ? input : t.blank(dtype, input.rows, 1);
    group.all_reduce(input.address, output.address, input.rows, dtype);
    t.expect("the sum", output, 0);
  }

  /// Each rank passes its part to the next, round a ring.
  void send_receive(Trial& t) const {
    const auto ranks = static_cast<int>(parts.size());
    const int before = (rank + ranks - 1) % ranks;
    const kernels::View sent = terms(t, parts[rank].size());
    const kernels::View received = t.blank(dtype, parts[before].size(), 1);
    group.send_receive(std::array<comm::Message, 2>{
        {{comm::Operation::Send, (rank + 1) % ranks, sent.address, sent.rows, dtype},
         {comm::Operation::Recv, before, received.address, received.rows, dtype}}});
    t.expect("the message", received, 0);
  }

  /// Ranks r and p swap their parts r + p, and each leaves a gap behind what it receives.
  kernels::View exchange_blocks(Trial& t, const kernels::View& input) const {
    const auto ranks = static_cast<int>(parts.size());
    std::vector<Range> to(ranks), from(ranks);
    int64_t end = 0;
    for (int peer = 0; peer < ranks; ++peer) {
      to[peer] = parts[(rank + peer) % ranks];
      from[peer] = {end, end + to[peer].size()};
      end = from[peer].end + 1;
    }
    const kernels::View output = t.given(input.dtype, end, 1, [](int64_t) { return -1; });
    group.all_to_all_v(input.address, to, output.address, from, input.dtype);
    return output;
  }

  void all_to_all_v(Trial& t) const {
    t.expect("the blocks", exchange_blocks(t, terms(t, parts.back().end)), 0);
  }

  /// The host must see what the collective before has delivered.
  void download(Trial& t) const {
    const kernels::View counts = exchange_blocks(
        t, t.given(DType::I32, parts.back().end, 1,
                   [&](int64_t i) { return static_cast<double>(hash(rank, i) % 1000); }));
    std::vector<int32_t> on_host(counts.rows);
    group.download(counts.address, on_host);
    t.expect("the counts",
             t.given(DType::I32, counts.rows, 1, [&](int64_t i) { return on_host[i]; }), 0);
  }
};

/// Each way has a name, and a part for each rank.
std::vector<std::pair<const char*, std::vector<Range>>> ways_to_cut(int ranks, int64_t most) {
  const auto cut = [=](const std::function<int64_t(int)>& size) {
    std::vector<Range> parts(ranks);
    for (int64_t i = 0, end = 0; i < ranks; end = parts[i++].end)
      parts[i] = {end, end + size(static_cast<int>(i))};
    return parts;
  };
  return {{"even", cut([=](int) { return most; })},
          {"uneven", cut([=](int rank) { return static_cast<int64_t>(hash(most, rank) % most); })},
          {"partly empty", cut([](int rank) { return rank % 2 * 3; })},
          {"empty", cut([](int) { return 0; })}};
}

}  // namespace

KernelCases collective_cases(comm::Collectives& group, int rank, int ranks, int64_t most) {
  using Problem = CollectiveProblem;
  KernelCases cases;
  for (const auto& [name, call] : {std::pair("all_gather_v", &Problem::all_gather_v),
                                   std::pair("reduce_scatter_v", &Problem::reduce_scatter_v),
                                   std::pair("all_reduce", &Problem::all_reduce),
                                   std::pair("send_receive", &Problem::send_receive)}) {
    for (const DType dtype : kSummedTypes) {
      for (const auto& [cut, parts] : ways_to_cut(ranks, most)) {
        for (const bool is_in_place : {false, true}) {
          cases.push_back(
              {name,
               fmt::format("{}, {} parts{}", name_of(dtype), cut, is_in_place ? ", in place" : ""),
               std::bind_front(call, Problem{group, rank, dtype, parts, is_in_place})});
        }
      }
    }
  }
  for (const auto& [cut, parts] : ways_to_cut(ranks, most)) {
    const auto add = [&, cut = cut, parts = parts](const char* name, auto call, DType dtype) {
      cases.push_back({name, fmt::format("{}, {} parts", name_of(dtype), cut),
                       std::bind_front(call, Problem{group, rank, dtype, parts, false})});
    };
    for (const DType dtype : {DType::F32, DType::BF16})
      add("all_to_all_v", &Problem::all_to_all_v, dtype);
    add("download", &Problem::download, DType::I32);
  }
  return cases;
}

KernelCases all_reduce_cases(comm::Collectives& group, int rank, int64_t count) {
  KernelCases cases;
  for (const DType dtype : kSummedTypes) {
    cases.push_back({"all_reduce", std::string(name_of(dtype)),
                     std::bind_front(&CollectiveProblem::all_reduce,
                                     CollectiveProblem{group, rank, dtype, {{0, count}}, true})});
  }
  return cases;
}

}  // namespace braid::check
