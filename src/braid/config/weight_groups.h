#pragma once

#include "braid/config/config.h"
#include "braid/model/weight_list.h"

namespace braid::config {

/// How the run updates a weight, by optim.name and the keys that have globs.
optim::WeightGroup group_of(const Config& config, const model::WeightInfo& weight);

/// Throws an InputError if a glob matches no weight, or all are frozen. `shown` gives a key with
/// its value and origin.
void check_weight_globs(const Config& config,
                        const std::function<std::string(const std::string&)>& shown);

/// A line for the log. Empty if AdamW trains every weight at one rate.
std::string describe_groups(const Config& config);

}  // namespace braid::config
