#include "braid/config/weight_groups.h"

#include <fnmatch.h>

#include "braid/base/error.h"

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

std::string advice_on_glob(const std::string& glob, const std::vector<model::WeightInfo>& weights) {
  const auto fits = [&](const std::string& other) {
    return std::ranges::any_of(
        weights, [&](const model::WeightInfo& weight) { return glob_matches(other, weight.name); });
  };
  const std::string bare = glob.starts_with("model.") ? glob.substr(glob.find('.') + 1) : glob;
  for (const std::string& other : {bare, bare + "*", "*" + bare, "*" + bare + "*"}) {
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
                     advice_on_glob(entry.second, weights));
  }
  const auto is_trained = [&](const model::WeightInfo& weight) {
    return group_of(config, weight).has_gradient();
  };
  if (std::ranges::none_of(weights, is_trained))
    throw InputError("{} leaves no weight to train", shown("train.freeze"));
}

}  // namespace braid::config
