#include <fmt/ranges.h>

#include "braid/base/text.h"
#include "braid/base/units.h"
#include "braid/tools/report/sections/sections.h"

namespace braid::report {
namespace {

using Texts = std::vector<std::string>;

std::string loss_text(std::optional<double> loss) {
  return loss ? fmt::format("{:.4f}", *loss) : "";
}
std::string count_text(std::optional<double> value) { return value ? format_count(*value) : ""; }

std::string size_text(const config::ParameterCounts& counts) {
  const std::string total = count_text(counts.total);
  return counts.routed == 0 ? total
                            : fmt::format("{} ({} active)", total, count_text(counts.active));
}

/// The distinct texts in their order, and of many only the first.
std::string listing(const Texts& texts) {
  constexpr size_t kMostListed = 10;
  Texts listed;
  std::set<std::string> seen{""};
  for (const std::string& text : texts) {
    if (seen.insert(text).second && listed.size() < kMostListed) listed.push_back(text);
  }
  const size_t more = seen.size() - 1 - listed.size();
  return fmt::format("{}{}", fmt::join(listed, "; "),
                     more > 0 ? fmt::format("; and {} more", more) : "");
}

std::string data_of(const RunRecord& run, const std::string& field) {
  Texts lists;
  for (const Config::Source& source : run.config->data.sources()) {
    if (const std::string list = run.config->spelling(source.key(field)); !list.empty())
      lists.push_back(list);
  }
  if (field == "valid" && run.config->data.valid_fraction > 0)
    lists.push_back(
        fmt::format("the last {:g}% of the data", 100 * run.config->data.valid_fraction));
  return lists.empty() ? "none" : fmt::format("{}", fmt::join(lists, ", "));
}

std::string command_of(const RunRecord& run) {
  if (run.is_swept) return run.command;
  return fmt::format("mpirun -np {} braid train {}", run.row.ranks,
                     shell_word(run.config->run.dir / "config.ini"));
}

}  // namespace

std::string tally(const Study& study) {
  std::map<std::string, int> counts;
  for (const RunRecord& record : study.records()) ++counts[record.state()];
  Texts parts;
  for (const char* state :
       {"finished", "running", "stopped", "pending", "diverged", "failed", "impossible"}) {
    if (counts[state] > 0) parts.push_back(fmt::format("{} {}", counts[state], state));
  }
  return fmt::format("{}", fmt::join(parts, ", "));
}

Section what_was_trained(const Study& study) {
  Section section{.title = "What was trained", .needs = "A run that has been started."};
  std::vector<const RunRecord*> runs;
  for (const RunRecord& run : study.records()) {
    if (run.config) runs.push_back(&run);
  }
  if (runs.empty()) return section;
  const auto add = [&](const char* label, const auto& text_of) {
    Texts texts(runs.size());
    std::ranges::transform(runs, texts.begin(),
                           [&](const RunRecord* run) { return text_of(*run); });
    if (const std::string all = listing(texts); !all.empty()) section.table.push_back({label, all});
  };
  const auto add_key = [&](const char* label, const char* key) {
    add(label, [&](const RunRecord& run) { return run.config->spelling(key); });
  };
  const auto add_range = [&](const char* label, const auto& number_of, const auto& format) {
    const auto number = [&](const RunRecord* run) { return static_cast<double>(number_of(*run)); };
    const auto [least, most] = std::ranges::minmax(runs, {}, number);
    const std::string from = format(number(least)), to = format(number(most));
    section.table.push_back({label, from == to ? from : from + " to " + to});
  };
  section.table.push_back({"Runs", tally(study)});
  add_key("Residual forms", "model.residual");
  add("Layers × width", [](const RunRecord& run) {
    return fmt::format("{} × {}", run.config->model.layers, run.config->model.hidden);
  });
  add_range(
      "Parameters", [&](const RunRecord& run) { return study.size(run).total; }, format_count);
  add_range("Tokens of a run", Study::tokens, format_count);
  add_range(
      "FLOPs of a run", [&](const RunRecord& run) { return study.flops(run); },
      [](double flops) { return fmt::format("{:.3g}", flops); });
  add("Sequences × tokens in a step", [](const RunRecord& run) {
    return fmt::format("{} × {}", run.config->train.global_batch, run.config->data.seq_len);
  });
  add_key("Optimizer", "optim.name");
  add_key("Learning rates", "optim.lr");
  add_key("Seeds", "train.seed");
  for (const auto& [label, key] :
       {std::pair("Initial weights", "train.init"), std::pair("Branched from", "train.branch")})
    add(label, [key = key](const RunRecord& run) {
      return run.starts.contains(key) ? run.starts.at(key) : "";
    });
  add("Training data", [](const RunRecord& run) { return data_of(run, "train"); });
  add("Validation data", [](const RunRecord& run) { return data_of(run, "valid"); });
  add("Device", [](const RunRecord& run) {
    return run.config->spelling("train.device") + " in " + run.config->spelling("model.dtype");
  });
  add("Command", command_of);
  return section;
}

Section table_of_runs(const Study& study) {
  Section section{"Runs",
                  {tally(study) + "."},
                  {{"Run", "State", "Steps", "Ranks", "Parameters", "Tokens", "Loss",
                    "Validation loss", "Tokens/s", "Memory per rank"}}};
  if (study.drawn().size() < study.variants().size()) {
    section.notes.front() += fmt::format(
        " The charts of loss, mixing, time and memory draw {} of the {} settings: those with the "
        "lowest loss. Tables and comparisons count all.",
        study.drawn().size(), study.variants().size());
  }
  Texts diverged, failed;
  int64_t unfinished = 0;
  for (const RunRecord& run : study.records()) {
    if (run.status.state == run::RunState::Failed) {
      (run.status.has_diverged ? diverged : failed).push_back(run.name);
    } else if (!run.is_finished() && run.status.state != run::RunState::Impossible) {
      ++unfinished;
    }
    if (!run.status.error.empty()) section.notes.push_back(run.name + ": " + run.status.error);
    if (run.status.is_abandoned) {
      section.notes.push_back(
          run.name +
          ": no job holds its folder, so it was probably killed. Its command resumes it.");
    }
    Texts& cells = section.table.emplace_back(Texts{run.name, run.state()});
    if (!run.config) continue;
    cells.insert(
        cells.end(),
        {fmt::format("{:.0f} of {}", run.last("step").value_or(0), run.config->train.steps),
         std::to_string(run.row.ranks), size_text(study.size(run)), count_text(run.last("tokens")),
         loss_text(run.last("loss")), loss_text(run.last("valid_loss")),
         count_text(run.median("tokens_per_s")), format_bytes(study.peak_bytes(run))});
  }
  if (!diverged.empty()) {
    section.findings.push_back(
        fmt::format("{} diverged: {}.", counted(std::ssize(diverged), "run"), listing(diverged)));
  }
  if (!failed.empty()) {
    section.findings.push_back(fmt::format("{} failed, but not by diverging: {}.",
                                           counted(std::ssize(failed), "run"), listing(failed)));
  }
  if (unfinished > 0) {
    section.findings.push_back(
        fmt::format("With {} unfinished, the findings may change.", counted(unfinished, "run")));
  }
  return section;
}

}  // namespace braid::report
