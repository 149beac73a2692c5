#include "braid/checkpoint/history.h"

#include <nlohmann/json.hpp>

#include "braid/checkpoint/hdf5.h"

namespace braid {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Range, begin, end)

namespace checkpoint {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(SpikeHistory::Spike, steps, checkpoint, earlier, has_updated)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(SpikeHistory::Kept, step, earlier, loss)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(SpikeHistory, losses, norms, saved, saved_before,
                                   skipped_updates, not_finite, latest, kept)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(History, schedule_origin, skipped_tokens, spikes)

std::string to_text(const History& history) {
  nlohmann::json json = history;
  if (!history.tuning.empty()) json["tuning"] = history.tuning;
  return json.dump();
}

History parse_history(const std::string& text) try {
  const nlohmann::json json = nlohmann::json::parse(text);
  auto history = json.get<History>();
  history.tuning = json.value("tuning", Tuning());
  return history;
} catch (const nlohmann::json::exception& error) {
  throw hdf5::Corrupt("cannot read the attribute history: {}", error.what());
}

}  // namespace checkpoint
}  // namespace braid
