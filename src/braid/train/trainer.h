#pragma once

#include "braid/cluster/network.h"
#include "braid/cluster/stop_requests.h"
#include "braid/run/job_events.h"
#include "braid/run/run_lock.h"
#include "braid/run/status.h"
#include "braid/telemetry/progress.h"
#include "braid/telemetry/spike_log.h"
#include "braid/telemetry/trace.h"
#include "braid/train/data_cursor.h"
#include "braid/train/datasets.h"
#include "braid/train/resume_state.h"
#include "braid/train/saver.h"

namespace braid::train {

/// One rank's part in a run. Rank 0 also writes the run's folder, and talks to the user.
class Trainer {
 public:
  Trainer(const comm::mpi::Session& session, comm::Communicator& communicator, cluster::Abort abort)
      : session_(session), communicator_(communicator), abort_(std::move(abort)) {}

  /// Trains, or resumes, to the run's last step or until it is asked to stop. Nothing is written
  /// until the config, the data and the weights have all proved good.
  void run(const std::filesystem::path& config_file, const std::vector<Setting>& flags,
           run::JobEvents events);

  /// Records in status.json why `run` threw, if the run had begun to write. One rank may call it.
  void record_failure(const std::exception& error) noexcept;

 private:
  bool is_first() const { return communicator_.rank() == 0; }
  /// The run's folder, wherever it has been moved. config_.run.dir learns that in `follow_folder`.
  std::filesystem::path dir() const;
  int64_t last_step() const;
  DataCursor cursor() const { return {config_, data_->train, resumed_}; }

  // These methods precede the first step, and are in trainer_start_up.cpp.
  void configure(const std::filesystem::path& config_file, const std::vector<Setting>& flags);
  void make_engine(const compiler::ParallelPlan& plan, int own_threads);
  std::vector<Setting> with_relocated_dir(const std::filesystem::path& config_file,
                                          std::vector<Setting> flags);
  void create_folder();
  void open_folder();
  void keep_tokenizer();
  void log_data() const;
  void log_start_up_summary() const;

  void train();
  void tune();
  void take_step();
  Steering steering_of(int64_t step) const;
  void watch(telemetry::Metrics& metrics);
  bool is_validated(int64_t step) const;
  std::optional<telemetry::Validation> evaluate();
  std::optional<telemetry::Validation> validate();
  void record(const telemetry::Metrics& metrics);
  std::vector<uint64_t> own_scalars(const telemetry::StepResult& result) const;
  std::vector<uint64_t> votes() const;
  void count_votes(std::span<const uint64_t> sums);
  bool poll();
  void follow_folder();
  void save();
  void finish();

  const comm::mpi::Session& session_;
  comm::Communicator& communicator_;
  cluster::Abort abort_;
  std::unique_ptr<backend::Backend> backend_;
  Config config_;
  std::unique_ptr<run::RunLock> lock_;  // Only rank 0 has it, the logs and `progress_`.
  std::optional<File> folder_;
  std::unique_ptr<telemetry::MetricsLog> metrics_;
  std::unique_ptr<telemetry::Progress> progress_;
  std::optional<telemetry::SpikeDetector> spikes_;
  std::optional<telemetry::SpikeLog> spike_log_;
  std::unique_ptr<cluster::Network> network_;
  std::unique_ptr<parallel::Communicators> communicators_;
  cluster::Route route_;
  std::unique_ptr<cluster::ProcessGroups> groups_;
  DataFacts facts_;
  std::unique_ptr<Datasets> data_;
  std::unique_ptr<Engine> engine_;
  std::unique_ptr<checkpoint::Store> store_;
  std::unique_ptr<Saver> saver_;
  std::unique_ptr<telemetry::Trace> trace_;

  std::vector<std::string> warnings_;
  std::string config_text_;  // Rank 0's config, since a path can differ between hosts.
  ResumeState resumed_;
  std::optional<telemetry::Validation> initial_validation_;  // Until the first step has logged it.
  run::Status status_;
  run::JobEvents events_;
  int peak_rank_ = 0;
  double status_written_at_ = 0;

  // All ranks agree on the values below.
  cluster::Stop stop_ = cluster::Stop::None;
  bool is_overdue_ = false;
  bool save_has_ended_ = false;
  bool owes_validation_ = false;  // The last step taken is still to be validated.
};

}  // namespace braid::train
