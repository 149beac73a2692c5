#pragma once

#include <optional>

#include "braid/checkpoint/folder.h"
#include "braid/checkpoint/store.h"
#include "braid/train/datasets.h"
#include "braid/train/network.h"
#include "braid/train/progress.h"
#include "braid/train/replica.h"
#include "braid/train/run_folder.h"
#include "braid/train/trace.h"

namespace braid::train {

/// One rank's part in a run. Rank 0 also writes the run's folder, and talks to the user.
class Trainer {
 public:
  Trainer(const comm::mpi::Session& session, comm::Communicator& communicator);

  /// Trains, or resumes, to the run's last step or to train.stop_after. Nothing is written until
  /// the config, the data and the weights have all proved good.
  void run(const std::filesystem::path& config_file, const std::vector<Setting>& flags);

  /// Notes in status.json why `run` threw, if it had begun to write. Any one rank may call it.
  void record_failure(const std::string& error) noexcept;

 private:
  bool is_first() const { return communicator_.rank() == 0; }
  checkpoint::Folder checkpoints() const {
    return checkpoint::Folder(config_.run.dir / "checkpoints");
  }
  int64_t last_step() const;

  void configure(const std::filesystem::path& config_file, const std::vector<Setting>& flags);
  void restore();
  void resume(const std::filesystem::path& path);
  void open_folder();
  void take_step();
  void validate(Metrics& metrics);
  void record(const Metrics& metrics);
  void save();
  void finish();

  const comm::mpi::Session& session_;
  comm::Communicator& communicator_;
  Device device_;
  checkpoint::Store store_;
  Config config_;
  std::unique_ptr<Network> network_;
  std::unique_ptr<parallel::Teams> teams_;
  std::unique_ptr<Datasets> data_;
  std::unique_ptr<Replica> replica_;
  std::unique_ptr<Trace> trace_;
  std::vector<std::string> warnings_;
  Status status_;
  int fullest_rank_ = 0;
  double status_written_at_ = 0;
  std::unique_ptr<MetricsLog> metrics_;  // Like `progress_`, on rank 0 alone.
  std::unique_ptr<Progress> progress_;
};

}  // namespace braid::train
