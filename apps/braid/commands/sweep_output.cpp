#include "commands/sweep_output.h"

#include <nlohmann/json.hpp>

#include "braid/base/text.h"
#include "braid/base/units.h"
#include "braid/run/status.h"
#include "braid/tools/plan/forecast.h"

namespace braid::app {
namespace {

using sweep::SweepRun;

/// `known` caches the forecasts, since runs that differ in seed or rate take equally long.
double forecast_step_seconds(const SweepRun& run, plan::MachineFacts facts,
                             std::map<run::Values, double>& known) {
  const auto per_node = run.slurm.find("ntasks-per-node");
  if (facts.ranks_per_node == 0) {
    facts.ranks_per_node =
        per_node == run.slurm.end() ? run.row.ranks : parse_integer(per_node->second).value_or(1);
  }
  run::Values key = run.config.spellings;
  std::erase_if(key, [](const auto& entry) {
    return sweep::leaves_plan_alone(entry.first) || entry.first == "run.dir";
  });
  key["ranks"] = fmt::format("{} by {}", run.row.ranks, facts.ranks_per_node);
  if (!known.contains(key)) {
    Config config = run.config;
    config.ranks_per_node = facts.ranks_per_node;
    const compiler::ParallelPlan plan(config, run.row.ranks);
    known[key] = forecast(plan, run.recompute, describe_machine(facts, plan)).step_seconds;
  }
  return known[key];
}

}  // namespace

void print_grid(const sweep::Grid& grid, const sweep::Room& room, const plan::MachineFacts& facts,
                bool as_json) {
  size_t width = 3;
  for (const SweepRun& run : grid.runs) width = std::max(width, run.row.name().size());
  const auto print_row = [&](const auto&... cells) {
    if (!as_json)
      fmt::print("{1:{0}}  {2:>5}  {3:>10}  {4:>7}  {5:>11}  {6:>9}  {7}\n", width, cells...);
  };
  print_row("run", "ranks", "parameters", "tokens", "memory/rank", "time", "state");
  std::map<run::Values, double> forecasts;
  double total = 0;
  int64_t at_a_time = 0;
  for (const SweepRun& run : grid.runs) {
    nlohmann::ordered_json json{{"point", run.row.point}, {"ranks", run.row.ranks}};
    for (const auto& [key, value] : run.row.cells) json[key] = value;
    if (run.row.error.empty()) {
      const run::RunState state = run::read_status(run.config.run.dir).state;
      const int64_t tokens = run.config.train.steps * run.config.batch_tokens();
      const double seconds = forecast_step_seconds(run, facts, forecasts) *
                             static_cast<double>(run.config.train.steps);
      if (run.runs() && state != run::RunState::Finished) total += seconds;
      if (at_a_time == 0) at_a_time = room.capacity(run);
      json.update({{"state", name_of(state)},
                   {"parameters", run.parameters.total},
                   {"active_parameters", run.parameters.active},
                   {"tokens", tokens},
                   {"peak_bytes", run.peak_bytes},
                   {"seconds", seconds}});
      print_row(
          run.row.name(), run.row.ranks, format_count(static_cast<double>(run.parameters.total)),
          format_count(static_cast<double>(tokens)), format_bytes(run.peak_bytes),
          format_duration(seconds), run.is_repeat ? "the same run as one above" : name_of(state));
    } else {
      json.update({{"state", name_of(run::RunState::Impossible)}, {"error", run.row.error}});
      print_row(run.row.name(), run.row.ranks, "", "", "", "", "impossible: " + run.row.error);
    }
    if (as_json)
      fmt::print("{}\n", json.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
  }
  if (as_json) return;
  fmt::print("\n{}; {}, those that are not finished take about {}, without validation\n",
             counted(std::ssize(grid.runs), "run"),
             at_a_time > 1 ? fmt::format("{} at a time", at_a_time) : "one after another",
             format_duration(total / static_cast<double>(std::max<int64_t>(at_a_time, 1))));
}

}  // namespace braid::app
