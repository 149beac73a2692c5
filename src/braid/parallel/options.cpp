#include "braid/parallel/options.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <tuple>

#include "braid/base/error.h"
#include "braid/base/text.h"

namespace braid::parallel {
namespace {

constexpr std::array<std::pair<std::string_view, int64_t Options::*>, 7> kNumbers{
    {{"tensor", &Options::tensor},
     {"context", &Options::context},
     {"pipeline", &Options::pipeline},
     {"expert", &Options::expert},
     {"replicate", &Options::replicate},
     {"zero", &Options::zero},
     {"slack", &Options::slack}}};

std::vector<int64_t> divisors(int64_t number) {
  std::vector<int64_t> found;
  for (int64_t small = 1; small * small <= number; ++small) {
    if (number % small != 0) continue;
    found.push_back(small);
    if (small * small != number) found.push_back(number / small);
  }
  std::sort(found.begin(), found.end());
  return found;
}

/// Why the layout is impossible on `ranks`; empty if it is possible.
std::string obstacle(const Options& o, int64_t ranks, int64_t most_stages) {
  if (o.pipeline > most_stages) {
    return fmt::format(
        "parallel.pipeline is {}, but the model has only {} sublayers to make stages of, with the "
        "head as one",
        o.pipeline, most_stages);
  }
  if (o.pipeline * o.stage_chunks() > most_stages) {
    return fmt::format(
        "parallel.pipeline x parallel.chunks is {} x {}, but the model has only {} sublayers to "
        "make chunks of, with the head as one",
        o.pipeline, o.chunks, most_stages);
  }
  if (ranks % o.model_ranks() != 0) {
    return fmt::format(
        "parallel.tensor x parallel.context x parallel.pipeline is {} x {} x {} = {}, which does "
        "not divide the job's {}",
        o.tensor, o.context, o.pipeline, o.model_ranks(), counted(ranks, "rank"));
  }
  const int64_t data = ranks / o.model_ranks();
  if (data % o.replicate != 0) {
    return fmt::format("parallel.replicate is {}, which does not divide the {}", o.replicate,
                       counted(data, "data-parallel rank"));
  }
  if (data / o.replicate % o.expert != 0) {
    return fmt::format("parallel.expert is {}, which does not divide the {}{}", o.expert,
                       counted(data / o.replicate, "data-parallel rank"),
                       o.replicate > 1 ? " in each group of parallel.replicate" : "");
  }
  if (!o.shares.empty() && std::ssize(o.shares) != data) {
    return fmt::format("parallel.shares has {}, but the job has {}",
                       counted(std::ssize(o.shares), "weight"),
                       counted(data, "data-parallel rank"));
  }
  return "";
}

double distance(const Options& a, const Options& b) {
  double sum = a.shares == b.shares ? 0 : 0.5;
  for (const auto& [name, field] : kNumbers) {
    if (a.*field == b.*field) continue;
    sum += 1 + std::abs(std::log(static_cast<double>(a.*field) / static_cast<double>(b.*field)));
  }
  return sum;
}

std::vector<std::string> nearest_layouts(const Options& given, int64_t ranks, int64_t most_stages) {
  constexpr size_t kShown = 3;
  std::vector<std::pair<double, std::string>> ranked;
  for (Options other : factorings(given, ranks, most_stages)) {
    const int64_t data = ranks / other.model_ranks();
    for (const int64_t replicate : divisors(data)) {
      other.replicate = replicate;
      for (const int64_t expert : divisors(given.expert == 1 ? 1 : data / replicate)) {
        other.expert = expert;
        ranked.emplace_back(distance(given, other), flags_between(given, other));
      }
    }
  }
  std::sort(ranked.begin(), ranked.end());
  std::vector<std::string> flags(std::min(ranked.size(), kShown));
  for (size_t i = 0; i < flags.size(); ++i) flags[i] = ranked[i].second;
  return flags;
}

std::vector<int64_t> nearest_rank_counts(const Options& given, int64_t ranks, int64_t most_stages) {
  const int64_t unit = given.model_ranks() * (given.shares.empty() ? given.replicate * given.expert
                                                                   : std::ssize(given.shares));
  std::vector<int64_t> counts{ranks / unit * unit, (ranks / unit + 1) * unit};
  if (!given.shares.empty()) counts = {unit};
  std::erase_if(counts, [&](int64_t count) {
    return count == 0 || !obstacle(given, count, most_stages).empty();
  });
  return counts;
}

}  // namespace

void check_possible(const Options& options, int64_t ranks, int64_t most_stages) {
  const std::string why = obstacle(options, ranks, most_stages);
  if (why.empty()) return;
  const std::vector<int64_t> counts = nearest_rank_counts(options, ranks, most_stages);
  throw InputError(
      "{}. {} on {}, add {}", why,
      counts.empty() ? "To run"
                     : fmt::format("Use {} ranks; or to stay", fmt::join(counts, " or ")),
      counted(ranks, "rank"), fmt::join(nearest_layouts(options, ranks, most_stages), ", or "));
}

std::vector<Options> factorings(const Options& like, int64_t ranks, int64_t most_stages) {
  std::vector<Options> all;
  for (const int64_t tensor : divisors(ranks)) {
    for (const int64_t context : divisors(ranks / tensor)) {
      for (const int64_t pipeline : divisors(ranks / tensor / context)) {
        Options layout = like;
        std::tie(layout.tensor, layout.context, layout.pipeline) =
            std::tie(tensor, context, pipeline);
        if (pipeline * layout.stage_chunks() > most_stages) break;
        if (std::ssize(like.shares) != ranks / layout.model_ranks()) layout.shares.clear();
        all.push_back(layout);
      }
    }
  }
  return all;
}

std::string describe(const Options& options, int64_t ranks) {
  std::vector<std::string> factors;
  for (const auto& [name, size] : {std::pair{"data", ranks / options.model_ranks()},
                                   {"pipeline", options.pipeline},
                                   {"context", options.context},
                                   {"tensor", options.tensor}}) {
    if (size > 1) factors.push_back(fmt::format("{} {}", size, name));
  }
  if (factors.empty()) return "1 rank";
  return fmt::format(
      "{} ranks, with parallel.zero = {}{}{}{}", fmt::join(factors, " x "), options.zero,
      options.replicate > 1 ? fmt::format(" in {} groups", options.replicate) : "",
      options.expert > 1 ? fmt::format(" and parallel.expert = {}", options.expert) : "",
      options.pipeline > 1 && options.schedule != Schedule::OneFOneB
          ? fmt::format(", on the {} schedule", name_of(options.schedule))
          : "");
}

std::string flags_between(const Options& from, const Options& to) {
  std::vector<std::string> flags;
  for (const auto& [name, field] : kNumbers) {
    if (from.*field != to.*field) flags.push_back(fmt::format("--parallel.{}={}", name, to.*field));
  }
  if (from.schedule != to.schedule)
    flags.push_back(fmt::format("--parallel.schedule={}", name_of(to.schedule)));
  if (from.shares != to.shares)
    flags.push_back(to.shares.empty()
                        ? "--parallel.shares=''"
                        : fmt::format("--parallel.shares={}", fmt::join(to.shares, ",")));
  return fmt::format("{}", fmt::join(flags, " "));
}

}  // namespace braid::parallel
