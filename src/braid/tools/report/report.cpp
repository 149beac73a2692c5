#include "braid/tools/report/report.h"

#include <fmt/ranges.h>

#include "braid/base/csv.h"
#include "braid/base/file.h"
#include "braid/base/text.h"
#include "braid/config/options.h"
#include "braid/tools/report/sections/sections.h"
#include "braid/tools/report/user_files.h"

namespace braid::report {
namespace {

using Cells = std::vector<std::string>;

std::string shown(std::optional<double> value, std::string_view format = "{}") {
  return value ? fmt::format(fmt::runtime(format), *value) : "";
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
  const std::vector<Tuned> tuned = at_best_rates(study);
  return render_page(
      title, {what_was_trained(study), residual_forms(study, tuned), iso_flop(study, tuned),
              loss_curves(study, tuned), swept_numbers(study, tuned),
              forms_at_each_rate(study, tuned), loss_and_size(study), stream_mixing(study, tuned),
              expert_balance(study), load_of_each_layer(study), speed_and_ranks(study),
              time_in_a_step(study), memory_in_a_step(study), table_of_runs(study)});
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
