#pragma once

#include "braid/checkpoint/store.h"
#include "braid/train/engine.h"

namespace braid::train {

/// The state that a job starts from.
struct ResumeState {
  int64_t step = 0;
  checkpoint::DataPosition position;
  checkpoint::History history;
  bool is_resumed = false;  ///< The state is from the run's own checkpoint.
  std::string log_line;
  std::vector<std::string> warnings;
  /// The newer checkpoints that could not be used, and why.
  std::vector<std::pair<int64_t, std::string>> damaged;
};

/// Loads the engine from the first of these that exists: the run's newest good checkpoint,
/// train.branch, the weights of train.init, or a fresh initialisation. It writes no file. All ranks
/// call it together.
ResumeState restore(const Config& config, uint64_t data_fingerprint, checkpoint::Store& store,
                    Engine& engine, comm::Communicator& world);

}  // namespace braid::train
