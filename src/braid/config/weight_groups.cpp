#include "braid/config/weight_groups.h"

#include <fmt/ranges.h>
#include <fnmatch.h>

#include "braid/base/error.h"
#include "braid/base/text.h"
#include "braid/base/units.h"

namespace braid::config {
namespace {

bool glob_matches(const std::string& glob, const std::string& name) {
  return ::fnmatch(glob.c_str(), name.c_str(), 0) == 0;
}

std::string without_negation(const std::string& glob) {
  return glob.substr(glob.starts_with('!') ? 1 : 0);
}

/// The last glob that matches decides.
bool globs_select(const std::vector<std::string>& globs, const std::string& name) {
  bool is_selected = false;
  for (const std::string& glob : globs) {
    if (glob_matches(without_negation(glob), name)) is_selected = !glob.starts_with('!');
  }
  return is_selected;
}

std::string advice_on_glob(const std::string& glob, const Config& config,
                           const std::vector<model::WeightInfo>& weights) {
  if (glob.find_first_of("{} ") != std::string::npos ||
      std::ranges::count(glob, '[') != std::ranges::count(glob, ']'))
    return "commas separate globs, which have no spaces or braces; write a choice as in "
           "layers.[01].*";
  if (config.model.tie_embeddings && glob_matches(glob, "lm_head.weight"))
    return "with model.tie_embeddings, the head is embed_tokens.weight";
  const auto fits = [&](const std::string& other) {
    return std::ranges::any_of(
        weights, [&](const model::WeightInfo& weight) { return glob_matches(other, weight.name); });
  };
  const std::string bare = glob.starts_with("model.") ? glob.substr(glob.find('.') + 1) : glob;
  for (const std::string& other :
       {bare, bare + ".*", "*." + bare, "*." + bare + ".*", "*" + bare + "*"}) {
    if (fits(other)) return fmt::format("did you mean {}?", other);
  }
  return fmt::format("this model's have names such as {} and {}", weights.front().name,
                     weights[weights.size() / 2].name);
}

}  // namespace

optim::WeightGroup group_of(const Config& config, const model::WeightInfo& weight) {
  if (globs_select(config.train.freeze, weight.name)) return {optim::Method::Frozen};
  if (weight.role == model::Role::Buffer) return {optim::Method::Balancing};
  const bool decays =
      weight.shape.size() == 2 && !globs_select(config.optimizer.no_decay, weight.name);
  optim::WeightGroup group{
      weight.role == model::Role::Projection ? config.optimizer.method : optim::Method::AdamW, 1,
      decays ? config.adamw.weight_decay : 0};
  for (const auto& [glob, factor] : config.optimizer.lr_scales) {
    if (glob_matches(glob, weight.name)) group.lr_scale = factor;
  }
  return group;
}

void check_weight_globs(const Config& config,
                        const std::function<std::string(const std::string&)>& shown) {
  std::vector<std::pair<std::string, std::string>> globs;  // With their keys.
  for (const auto& [key, list] : {std::pair("train.freeze", config.train.freeze),
                                  std::pair("optim.no_decay", config.optimizer.no_decay)}) {
    if (!list.empty() && list.front().starts_with('!'))
      throw InputError("{}: a glob with ! only takes out earlier matches, so start with *",
                       shown(key));
    for (const std::string& glob : list) globs.emplace_back(key, without_negation(glob));
  }
  for (const auto& scale : config.optimizer.lr_scales)
    globs.emplace_back("optim.lr_scale", scale.first);
  if (globs.empty()) return;

  const std::vector<model::WeightInfo> weights = model::list_weights(config.model);
  for (const auto& entry : globs) {
    const auto matches = [&](const model::WeightInfo& weight) {
      return glob_matches(entry.second, weight.name);
    };
    if (std::ranges::any_of(weights, matches)) continue;
    throw InputError("{}: {} matches no weight; {}", shown(entry.first), entry.second,
                     advice_on_glob(entry.second, config, weights));
  }
  const auto is_trained = [&](const model::WeightInfo& weight) {
    return group_of(config, weight).has_gradient();
  };
  if (std::ranges::none_of(weights, is_trained))
    throw InputError("{} leaves no weight to train", shown("train.freeze"));
}

std::string describe_groups(const Config& config) {
  if (config.optimizer.method == optim::Method::AdamW && config.train.freeze.empty() &&
      config.optimizer.lr_scales.empty())
    return "";
  std::map<std::string, std::pair<int64_t, int64_t>> counts;  // Tensors and parameters.
  for (const model::WeightInfo& weight : model::list_weights(config.model)) {
    const optim::WeightGroup group = group_of(config, weight);
    if (group.method == optim::Method::Balancing) continue;
    std::string how = !group.has_gradient()                 ? "frozen"
                      : group.method == optim::Method::Muon ? "Muon"
                                                            : "AdamW";
    if (group.has_gradient() && group.lr_scale != 1)
      how += fmt::format(" at {} times the rate", group.lr_scale);
    ++counts[how].first;
    counts[how].second += size_of(weight.shape);
  }
  std::vector<std::string> parts;
  parts.reserve(counts.size());
  for (const auto& [how, count] : counts) {
    parts.push_back(fmt::format("{}: {} parameters in {}", how,
                                format_count(static_cast<double>(count.second)),
                                counted(count.first, "tensor")));
  }
  return fmt::format("{}", fmt::join(parts, "; "));
}

}  // namespace braid::config
