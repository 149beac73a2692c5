#include "braid/tools/report/compared_inputs.h"

#include <fmt/format.h>

#include <set>

#include "braid/base/error.h"
#include "braid/run/inputs.h"

namespace braid::report {
namespace {

/// A run outside a sweep has recorded only samples of its data. Where those match for two paths,
/// the files are read, if they are still there.
void digest_lookalikes(std::vector<RunRecord>& records) {
  const std::string key = "data.train";
  std::map<std::string, std::set<std::string>> paths;
  for (const RunRecord& record : records) {
    if (record.config) paths[record.settings.at(key)].insert(record.config->spellings.at(key));
  }
  run::InputDigests digests;
  for (RunRecord& record : records) {
    if (!record.config || record.inputs.contains(key) || paths[record.settings.at(key)].size() < 2)
      continue;
    try {
      record.inputs.emplace(key, digests.of(key, record.config->spellings.at(key)));
    } catch (const InputError&) {
      continue;
    }
  }
}

void name_by_digest(std::vector<RunRecord>& records, const std::string& key) {
  std::map<std::string, std::set<std::string>> digests;  // By setting.
  std::vector<RunRecord*> known;
  for (RunRecord& record : records) {
    if (!record.config || !record.inputs.contains(key)) continue;
    digests[record.settings[key]].insert(record.inputs.at(key));
    known.push_back(&record);
  }
  std::map<std::string, std::string> names;  // By content.
  for (RunRecord* record : known) {
    std::string& setting = record->settings.at(key);
    const std::string& digest = record->inputs.at(key);
    if (digests[setting].size() > 1) setting += fmt::format(" [{:.8}]", digest);
    // The same bytes may have been read as other tokens.
    const std::string tokens = key == "data.train" ? record->status.data_fingerprint : "";
    const std::string content = digest + tokens;
    setting = names.emplace(content, setting).first->second;
  }
}

}  // namespace

void compare_inputs(std::vector<RunRecord>& records) {
  for (RunRecord& record : records) {
    if (!record.config) continue;
    // A path may have held other data for another run, or a later checkpoint.
    std::string& data = record.settings["data.train"];
    data = fmt::format("{} ({:.6})", std::filesystem::path(data).filename().string(),
                       record.status.data_fingerprint);
    if (std::string& branch = record.settings["train.branch"];
        !branch.empty() && record.has_steps())
      branch += fmt::format(" (step {})", record.metrics.at("step").front() - 1);
  }
  digest_lookalikes(records);
  std::set<std::string> keys;
  for (const RunRecord& record : records) {
    for (const auto& input : record.inputs) keys.insert(input.first);
  }
  for (const std::string& key : keys) name_by_digest(records, key);
}

}  // namespace braid::report
