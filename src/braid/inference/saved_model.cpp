#include "braid/inference/saved_model.h"

#include "braid/checkpoint/folder.h"
#include "braid/train/cpus.h"

namespace braid::inference {

SavedModel::SavedModel(const std::filesystem::path& path, const std::vector<train::Setting>& flags)
    : weights(checkpoint::find_checkpoint(path)) {
  std::vector<train::Setting> changes{
      {"train.threads", std::to_string(train::threads_when_shared(1))},
      {"train.micro_batch", ""},
      {"train.eval_tokens", ""}};
  changes.insert(changes.end(), flags.begin(), flags.end());
  config = train::resolve_saved(weights.header().config, weights.path(), changes);
}

}  // namespace braid::inference
