#include "braid/tools/sweep/identity.h"

#include <fmt/format.h>

#include "braid/base/random.h"
#include "braid/config/saved_config.h"

namespace braid::sweep {

bool is_circumstance(std::string_view key) {
  return key.starts_with("checkpoint.") || key.starts_with("run.") || is_for_slurm(key) ||
         key == "train.stop_after" || key == "train.max_minutes" || key == "comm.timeout" ||
         key == "comm.failover_timeout" || key == "memory.poison" || key == "train.graphs" ||
         key == "data.tokenizer";
}

bool follows_machine(std::string_view key) {
  return key == "train.threads" || key == "train.micro_batch" || key == "comm.rank_table";
}

bool is_default(const Config& config, const config::Option& option) {
  return config::mean_the_same(config, option.key, config.spelling(option.key),
                               option.derive ? option.derive(config, {}) : option.fallback);
}

run::Values digest_inputs(const Config& config, run::InputDigests& digests) {
  run::Values inputs;
  for (const auto& [key, value] : config.spellings) {
    if (!run::is_input(key) || value.empty() ||
        (key == "train.init" && !config.train.branch.empty()))
      continue;
    inputs[key] = digests.of(key, value);
  }
  return inputs;
}

Traits traits_of(const SweepRun& run, const std::vector<Setting>& base,
                 const std::vector<Setting>& swept) {
  const Config& config = run.config;
  Traits traits{run.identity.inputs};
  traits.essence["ranks"] = std::to_string(run.row.ranks);
  // A file's name, too, may decide how its bytes are read.
  traits.essence["tokens"] = fmt::format("{} {}", run.fingerprint, run.valid_sequences);
  for (const config::Option& option : config::options_of(config)) {
    const std::string& key = option.key;
    const std::string& value = config.spellings.at(key);
    if (value == option.fallback || ignores(config, key)) continue;
    // Weak scaling gives the batch.
    const bool is_given = has_key(base, key) || has_key(swept, key) || key == "train.global_batch";
    if (is_given) (is_circumstance(key) ? traits.circumstances : traits.given)[key] = value;
    if (is_circumstance(key) || run::is_input(key)) continue;
    if (follows_machine(key) ? is_given : !is_default(config, option)) traits.essence[key] = value;
  }
  for (const auto& [option, value] : run.slurm) traits.circumstances["slurm." + option] = value;
  return traits;
}

void find_variants(std::vector<Traits>& all) {
  std::map<std::string, std::vector<Traits*>> by_essence;
  for (Traits& traits : all) by_essence[tag_of(traits.essence, {})].push_back(&traits);
  for (const auto& [tag, alike] : by_essence) {
    std::map<std::pair<std::string, std::string>, size_t> counts;
    for (const Traits* traits : alike) {
      for (const auto& entry : traits->circumstances) ++counts[entry];
    }
    for (Traits* traits : alike) {
      for (const auto& entry : traits->circumstances) {
        if (counts[entry] < alike.size()) traits->variant.insert(entry);
      }
    }
  }
}

std::string tag_of(run::Values essence, const run::Values& variant, int digits) {
  essence.insert(variant.begin(), variant.end());
  uint64_t sum = 0;
  for (const auto& [key, value] : essence) sum = hash(hash(sum, key), value);
  return fmt::format("{:016x}", sum).substr(0, digits);
}

}  // namespace braid::sweep
