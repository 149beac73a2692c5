#include "braid/tools/report/report.h"

#include <fmt/ranges.h>

#include "braid/base/csv.h"
#include "braid/base/file.h"
#include "braid/base/text.h"
#include "braid/base/units.h"
#include "braid/config/options.h"
#include "braid/tools/report/sections.h"
#include "braid/tools/report/user_files.h"

namespace braid::report {
namespace {

using Cells = std::vector<std::string>;

std::string shown(std::optional<double> value, std::string_view format = "{}") {
  return value ? fmt::format(fmt::runtime(format), *value) : "";
}

std::string count_of(std::optional<double> value) { return value ? format_count(*value) : ""; }

std::string size_text(const config::ParameterCounts& counts) {
  const std::string total = count_of(counts.total);
  return counts.routed == 0 ? total : fmt::format("{} ({} active)", total, count_of(counts.active));
}

std::string tally(const Study& study) {
  std::map<std::string, int> counts;
  for (const RunRecord& record : study.records())
    ++counts[std::string(name_of(record.status.state))];
  Cells parts;
  for (const char* state : {"finished", "running", "stopped", "pending", "failed", "impossible"}) {
    if (counts[state] > 0) parts.push_back(fmt::format("{} {}", counts[state], state));
  }
  return fmt::format("{}", fmt::join(parts, ", "));
}

size_t runs_in(const std::vector<RunGroup>& groups) {
  size_t runs = 0;
  for (const RunGroup& group : groups) runs += group.runs.size();
  return runs;
}

Section table_of_runs(const Study& study) {
  Section section{"Runs",
                  {tally(study) + "."},
                  {{"Run", "State", "Steps", "Ranks", "Parameters", "Tokens", "Loss",
                    "Validation loss", "Tokens/s", "Memory per rank"}}};
  if (const size_t drawn = runs_in(study.drawn()); drawn < runs_in(study.variants())) {
    section.notes.front() += fmt::format(
        " The charts of loss, mixing, time and memory draw {} of the runs: the first seeds of "
        "those with the lowest loss. Tables and comparisons count all.",
        drawn);
  }
  for (const RunRecord& run : study.records()) {
    if (!run.status.error.empty()) section.notes.push_back(run.name + ": " + run.status.error);
    if (run.status.is_abandoned) {
      section.notes.push_back(
          run.name +
          ": no job holds its folder, so it was probably killed. Its command resumes it.");
    }
    Cells& cells =
        section.table.emplace_back(Cells{run.name, std::string(name_of(run.status.state))});
    if (!run.config) continue;
    cells.insert(
        cells.end(),
        {fmt::format("{:.0f} of {}", run.last("step").value_or(0), run.config->train.steps),
         std::to_string(run.row.ranks), size_text(study.size(run)), count_of(run.last("tokens")),
         shown(run.last("loss"), "{:.4f}"), shown(run.last("valid_loss"), "{:.4f}"),
         count_of(run.median("tokens_per_s")), format_bytes(study.peak_bytes(run))});
  }
  return section;
}

const Cells kFirstColumns{"point", "ranks"};
const Cells kLastColumns{
    "state",      "parameters",   "tokens",     "flops",      "loss",
    "valid_loss", "tokens_per_s", "efficiency", "peak_bytes", "non_embedding_parameters",
    "folder",     "error"};
/// The first releases did not write these.
const Cells kAddedColumns{"active_parameters", "active_non_embedding_parameters"};

/// Whether the heading is that of results.csv, with nothing but keys between its own columns.
bool is_results_csv(std::string_view start) {
  Cells heading = split_text(start.substr(0, start.find('\n')), ',');
  std::erase_if(heading, [](const std::string& cell) {
    return cell.starts_with("slurm.") || cell.starts_with("source.") ||
           std::ranges::count(config::options(), cell, &config::Option::key) > 0;
  });
  Cells own = kFirstColumns;
  own.insert(own.end(), kLastColumns.begin(), kLastColumns.end());
  if (heading == own) return true;
  own.insert(own.end(), kAddedColumns.begin(), kAddedColumns.end());
  return heading == own;
}

/// The text of results.csv, with a column for each of the `swept` keys.
std::string results_csv(const Study& study, const Cells& swept) {
  std::string csv;
  const auto add = [&](Cells cells, const Cells& middle, const Cells& rest) {
    cells.insert(cells.end(), middle.begin(), middle.end());
    cells.insert(cells.end(), rest.begin(), rest.end());
    std::transform(cells.begin(), cells.end(), cells.begin(), csv_cell);
    csv += fmt::format("{}\n", fmt::join(cells, ","));
  };
  Cells last_columns = kLastColumns;
  last_columns.insert(last_columns.end(), kAddedColumns.begin(), kAddedColumns.end());
  add(kFirstColumns, swept, last_columns);
  for (const RunRecord& run : study.records()) {
    Cells values;
    for (const std::string& key : swept)
      values.push_back(run.row.cells.contains(key) ? run.row.cells.at(key) : "");
    using Counts = config::ParameterCounts;
    const auto sized = [&](auto count) {
      return run.config ? std::to_string(std::invoke(count, study.size(run))) : "";
    };
    const std::optional<Study::Scaling> scaling = study.scaling(run);
    add({run.row.point, std::to_string(run.row.ranks)}, values,
        {std::string(name_of(run.status.state)), sized(&Counts::total),
         shown(run.last("tokens"), "{:.0f}"), shown(run.last("flops")), shown(run.last("loss")),
         shown(run.last("valid_loss")), shown(run.median("tokens_per_s")),
         scaling ? shown(scaling->efficiency) : "",
         run.config || run.status.peak_bytes > 0 ? std::to_string(study.peak_bytes(run)) : "",
         sized(&Counts::non_embedding), run.row.folder, run.status.error, sized(&Counts::active),
         sized(&Counts::active_non_embedding)});
  }
  return csv;
}

}  // namespace

std::string report_html(const Study& study, const std::string& title) {
  return render_page(
      title, {table_of_runs(study), residual_forms(study), loss_curves(study), loss_and_size(study),
              speed_and_ranks(study), stream_mixing(study), expert_balance(study),
              load_of_each_layer(study), time_in_a_step(study), memory_in_a_step(study)});
}

std::string write_results(const std::filesystem::path& dir) {
  const run::Manifest manifest = run::read_manifest(dir);
  const Study study(read_sweep(dir, manifest));
  keep_user_file(dir / "results.csv", is_results_csv);
  replace_file(dir / "results.csv", results_csv(study, manifest.columns));
  keep_user_file(dir / "report.html", is_page);
  replace_file(dir / "report.html", report_html(study, manifest.title));
  return tally(study);
}

}  // namespace braid::report
