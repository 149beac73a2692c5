#include "braid/config/saved_tensors.h"

#include <set>

#include "braid/base/error.h"
#include "braid/base/log.h"
#include "braid/config/weight_groups.h"

namespace braid::config {

void add_missing_tensors(checkpoint::Inspection& inspection, const std::filesystem::path& path) {
  Config config;
  try {
    config = resolve_saved(inspection.header.config, path);
  } catch (const InputError& error) {
    log_to_stderr();
    return log_warning(fmt::format("cannot tell whether a tensor is missing: {}", error.what()));
  }
  std::set<std::string> present;
  for (const checkpoint::Inspection::Tensor& tensor : inspection.tensors)
    present.insert(tensor.path);
  const auto expect = [&](const std::string& name) {
    if (!present.contains(name))
      inspection.tensors.push_back({name, {0}, false, "it has no " + name});
  };
  for (const model::WeightInfo& weight : model::list_weights(config.model)) {
    expect("params/" + weight.name);
    if (!inspection.averaged_steps.empty()) continue;
    for (const std::string& state : optim::state_names(group_of(config, weight).method))
      expect(fmt::format("optim/{}/{}", state, weight.name));
  }
}

}  // namespace braid::config
