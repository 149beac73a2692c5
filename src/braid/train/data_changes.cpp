#include "braid/train/data_changes.h"

#include <fmt/format.h>

#include "braid/config/options.h"
#include "braid/config/values.h"

namespace braid::train {
namespace {

class Changes {
 public:
  Changes(const Config& config, const checkpoint::Header& header) : now_(config.spellings) {
    // A key that is newer than the checkpoint had its default.
    for (const config::Option& option : config::options_of(config))
      was_[option.key] = option.fallback;
    for (const Setting& setting : config::parse_ini(header.config, "the checkpoint's config"))
      was_[setting.key] = setting.value;
  }

  const std::string& was(const std::string& key) const { return was_.at(key); }
  bool has(const std::string& key) const { return was(key) != now_.at(key); }

  /// Data may move, so only the last part of each path counts.
  bool has_other_names(const std::string& key) const {
    const auto names_in = [](const std::string& list) {
      std::vector<std::string> names = config::split_list(list);
      for (std::string& name : names) name = std::filesystem::path(name).filename();
      return names;
    };
    return names_in(was(key)) != names_in(now_.at(key));
  }

  std::string describe(const std::string& key) const {
    const auto shown = [](const std::string& value) { return value.empty() ? "unset" : value; };
    return fmt::format("{} was {} and is now {}", key, shown(was(key)), shown(now_.at(key)));
  }

 private:
  std::map<std::string, std::string> now_, was_;
};

}  // namespace

data::Content content_learnt(const checkpoint::Weights& weights) {
  const Config trained = config::resolve_saved(weights.header().config, weights.path(),
                                               {{"train.device", ""}, {"comm.backend", ""}});
  const data::Format format = trained.data.format;
  if (format == data::Format::Text) return data::Content::Text;
  const data::Content guess = format == data::Format::Auto && trained.model.vocab <= 256
                                  ? data::Content::Bytes
                                  : data::Content::Unknown;
  const std::vector<Config::Source> sources = trained.data.sources();
  const std::string& entry =
      std::ranges::max_element(sources, {}, &Config::Source::weight)->train.front();
  if (entry == config::kSynthetic) return guess;
  try {
    for (const data::FoundFile& found : data::find_files({entry}, trained.run.dir)) {
      if (!found.is_cache) return content_of(open_token_file(found, format));
    }
  } catch (const std::runtime_error&) {
    return guess;
  }
  return guess;
}

std::vector<std::string> changes_of_order(const Config& config, const checkpoint::Header& parent) {
  const Changes changes(config, parent);
  const int64_t seed_was =
      std::stoll(changes.was(changes.was("data.seed").empty() ? "train.seed" : "data.seed"));
  std::vector<std::string> warnings;
  for (const std::string key : {"data.shuffle", "data.seq_len", "data.valid_fraction",
                                "data.packing", "data.seed", "train.seed"}) {
    if (!changes.has(key) ||
        (!config.data.shuffle && key != "data.shuffle" && key != "data.packing"))
      continue;
    if (key.ends_with(".seed") && seed_was == config.data.seed.value_or(config.train.seed))
      continue;
    warnings.push_back(changes.describe(key) +
                       ", so the data has another order: the rest of this epoch repeats tokens "
                       "that train.branch has seen, and misses others");
  }
  return warnings;
}

std::vector<std::string> changes_of_held_out(const Config& config,
                                             const checkpoint::Header& header) {
  const Changes changes(config, header);
  if (config.data.valid_fraction <= std::stod(changes.was("data.valid_fraction"))) return {};
  return {changes.describe("data.valid_fraction") +
          ", so validation takes tokens that the checkpoint may have been trained on"};
}

std::vector<std::string> changes_of_validation(const Config& config,
                                               const checkpoint::Header& header) {
  const Changes changes(config, header);
  bool validates = config.data.valid_fraction > 0;
  bool validated = std::stod(changes.was("data.valid_fraction")) > 0;
  std::vector<std::string> keys;
  for (const Config::Source& source : config.data.sources()) {
    validates = validates || !source.valid.empty();
    validated = validated || !changes.was(keys.emplace_back(source.key("valid"))).empty();
    if (!source.name.empty()) keys.push_back(source.key("weight"));
  }
  if (!validates || !validated) return {};
  keys.insert(keys.end(), {"data.valid_fraction", "data.seq_len", "train.eval_tokens",
                           "data.document_mask", "data.packing"});
  for (const std::string& key : keys) {
    if (!(config::names_data(key) ? changes.has_other_names(key) : changes.has(key))) continue;
    return {fmt::format("{}, so valid_loss is not comparable with that up to step {}",
                        changes.describe(key), header.step)};
  }
  return {};
}

std::string describe_changed_tokens(const Config& config, const checkpoint::Header& header) {
  const Changes changes(config, header);
  std::string text = fmt::format("the tokens of {} have changed", config.data.training_name());
  if (changes.has("data.train") || !changes.has("data.valid")) return text;
  return fmt::format("{}, perhaps since it leaves out the files of data.valid, and {}", text,
                     changes.describe("data.valid"));
}

}  // namespace braid::train
