// The training loop. trainer_start_up.cpp has what precedes the first step.

#include "braid/train/trainer.h"

#include <cmath>

#include "braid/base/log.h"
#include "braid/base/text.h"
#include "braid/base/units.h"
#include "braid/checkpoint/folder.h"

namespace braid::train {
namespace {

constexpr double kSecondsBetweenStatuses = 5;

/// What the ranks add up after a step. Their votes follow.
enum StepScalar : uint8_t {
  kSentBytes,
  kCrossingBytes,
  kCrossingMessages,
  kPrimaryBytes,
  kBackupBytes,
  kFailovers,
  kVotes
};
/// A vote for each reason to stop follows.
enum Vote : uint8_t { kIsOverdue, kSaveHasEnded, kStops };

/// Every rank has the same sums, so all throw together.
void expect_finite(int64_t step, std::string_view what, double value) {
  if (std::isfinite(value)) return;
  throw checkpoint::Diverged(
      step,
      fmt::format("with a {} of {}; try a lower optim.lr in a new run.dir, where train.branch "
                  "can start from an earlier checkpoint",
                  what, value));
}

}  // namespace

void Trainer::run(const std::filesystem::path& config_file, const std::vector<Setting>& flags,
                  run::JobEvents events) {
  events_ = std::move(events);
  configure(config_file, with_relocated_dir(config_file, flags));
  comm::on_first_rank(communicator_, [&] {
    if (std::filesystem::is_directory(config_.run.dir))
      lock_ = std::make_unique<run::RunLock>(config_.run.dir);
  });
  resumed_ = restore(config_, data_->fingerprint, *store_, *engine_, communicator_);
  backend_->tuner().adopt(resumed_.history.tuning);
  create_folder();
  open_folder();
  try {
    train();
  } catch (const comm::SharedError& error) {
    // Status 2 is a fault in the input, such as the data, so the steps so far are worth saving. A
    // save in progress is finished after any error.
    if (error.status() == 2) save();
    saver_->finish();
    throw;
  }
  finish();
}

void Trainer::record_failure(const std::exception& error) noexcept {
  progress_.reset();
  if (status_.state == run::RunState::Pending) return;
  try {
    status_.state = run::RunState::Failed;
    status_.error = error.what();
    status_.has_diverged = dynamic_cast<const checkpoint::Diverged*>(&error) != nullptr;
    run::write_status(dir(), status_, communicator_.rank());
  } catch (const std::exception& second) {
    if (status_.error.find(second.what()) == std::string::npos) log_warning(second.what());
  }
}

std::filesystem::path Trainer::dir() const {
  if (lock_) return lock_->dir();
  return folder_ && !folder_->is_at(config_.run.dir) ? folder_->link() : config_.run.dir;
}

int64_t Trainer::last_step() const {
  const int64_t stop = config_.train.stop_after;
  return stop > 0 ? std::min(stop, config_.train.steps) : config_.train.steps;
}

void Trainer::train() {
  const uint64_t lacks = is_first() && metrics_->lacks_validation() ? 1 : 0;
  owes_validation_ = comm::all_reduce(communicator_, {lacks})[0] > 0 && is_validated(status_.step);
  if (owes_validation_) {
    const std::optional<telemetry::Validation> validation = validate();
    if (validation && is_first()) {
      metrics_->add_validation(*validation);
      progress_->say(fmt::format("{} after step {}", describe(*validation), status_.step));
    }
  }
  const bool starts_from_weights = !config_.train.init.empty() || !config_.train.branch.empty();
  if (starts_from_weights && !resumed_.is_resumed && !data_->valid.empty() &&
      status_.step < last_step()) {
    initial_validation_ = evaluate();
    if (initial_validation_ && is_first())
      progress_->say(describe(*initial_validation_) + " before the first step");
  }
  if (!poll() && config_.tunes() && status_.step < last_step()) {
    tune();
    poll();
  }
  while (status_.step < last_step() && stop_ == cluster::Stop::None) take_step();
  save();
  saver_->finish();
  // Without a new step, the newest checkpoint may be the one from which the last job diverged.
  if (status_.step > resumed_.step) saver_->prune();
}

void Trainer::tune() {
  const double start = now_seconds();
  const std::vector<Tuner::Timing> timings =
      engine_->tune(data_->train, cursor().sequences_of(status_.step + 1).begin);
  if (!is_first() || timings.empty()) return;
  const auto changed =
      std::ranges::count_if(timings, [](const Tuner::Timing& one) { return one.chosen != 0; });
  progress_->say(fmt::format("tuned the kernels for {} in {:.1f} s, and {} left the default",
                             counted(std::ssize(timings), "shape"), now_seconds() - start,
                             changed));
}

Steering Trainer::steering_of(int64_t step) const {
  const Config::Run& run = config_.run;
  const bool is_listed =
      run.dump_steps.empty() ? step == last_step() : Config::Run::lists(run.dump_steps, step);
  return {.dumps = !run.dump.empty() && is_listed,
          .is_traced = run.traces(step),
          .most_norm = spikes_->most_norm(),
          .skipped_updates = spikes_->history().skipped_updates,
          .schedule_origin = resumed_.history.schedule_origin,
          .gap = cursor().sequences_of(step + 1).begin - cursor().sequences_of(step).end,
          .shared = std::bind_front(&Trainer::own_scalars, this)};
}

void Trainer::take_step() {
  const int64_t step = status_.step + 1;
  const Steering steering = steering_of(step);
  const int64_t first_sequence = cursor().sequences_of(step).begin;
  const double start = now_seconds();
  telemetry::Metrics metrics{
      .step = step, .result = engine_->train(data_->train, step, first_sequence, steering)};
  metrics.step_seconds = now_seconds() - start;
  metrics.tokens_per_s = static_cast<double>(config_.batch_tokens()) / metrics.step_seconds;
  metrics.tokens = cursor().position_after(step).tokens;
  metrics.source_tokens = cursor().source_tokens_after(step);
  metrics.initial_validation = std::exchange(initial_validation_, std::nullopt);
  metrics.flops = static_cast<double>(metrics.tokens) * engine_->plan().flops_per_token();
  const auto sum = [&](StepScalar which) {
    return static_cast<int64_t>(metrics.result.sums[which]);
  };
  metrics.sent_bytes = sum(kSentBytes);
  metrics.crossing = {sum(kCrossingBytes), sum(kCrossingMessages)};
  metrics.traffic = {sum(kPrimaryBytes), sum(kBackupBytes), sum(kFailovers)};
  count_votes(std::span(metrics.result.sums).subspan(kVotes));
  if (steering.dumps) {
    follow_folder();
    store_->dump(
        config_.run.dir / fmt::format("dump/step-{:08}-rank-{}.h5", step, communicator_.rank()),
        metrics.result.dumped);
  }
  watch(metrics);

  status_.step = step;
  owes_validation_ = is_validated(step);
  try {
    if (owes_validation_) metrics.validation = validate();
  } catch (const comm::SharedError&) {
    record(metrics);
    throw;
  }
  record(metrics);

  if (is_validated(step) || steering.dumps) poll();  // Those may have taken long.
  if (save_has_ended_) saver_->finish();
  saver_->prune();  // This step has shown that the checkpoint before it is healthy.
  if (saver_->is_due(step) || is_overdue_) save();
}

/// Looks for a spike, and ends a run that has diverged.
void Trainer::watch(telemetry::Metrics& metrics) {
  const int64_t step = metrics.step;
  const auto spiking = spikes_->observe(step, metrics.result, saver_->saved_step());
  metrics.is_spike = spiking.has_value();
  if (is_first()) {
    if (spiking) spike_log_->add(metrics, *spiking, cursor().sequences_of(step));
    spike_log_->sum_up(step, step == last_step());
  }
  if (metrics.result.is_skipped && !spikes_->is_stuck()) return;
  expect_finite(step, "loss", metrics.result.loss);
  expect_finite(step, "gradient norm", metrics.result.grad_norm);
}

bool Trainer::is_validated(int64_t step) const {
  return !data_->valid.empty() &&
         (config::is_multiple(step, config_.train.eval_every) || step == config_.train.steps);
}

/// Returns nothing if a request to stop interrupts it.
std::optional<telemetry::Validation> Trainer::evaluate() {
  telemetry::Validation all;
  std::vector<double> losses;
  for (const ValidationSet& set : data_->valid) {
    const std::optional<telemetry::Validation> one =
        engine_->evaluate(set.dataset, [&] { return poll(); });
    if (!one) return std::nullopt;
    if (losses.empty()) all.mixing = one->mixing;
    if (!set.name.empty()) all.source_losses[set.name] = one->loss;
    losses.push_back(one->loss);
  }
  all.loss = blended_loss(data_->valid, losses);
  return all;
}

std::optional<telemetry::Validation> Trainer::validate() {
  std::optional<telemetry::Validation> validation = evaluate();
  if (validation) expect_finite(status_.step, "validation loss", validation->loss);
  owes_validation_ = !validation;
  return validation;
}

void Trainer::record(const telemetry::Metrics& metrics) {
  if (const Config::Run& run = config_.run; run.traces(metrics.step)) {
    const bool is_traced =
        run.trace_ranks.empty() || Config::Run::lists(run.trace_ranks, communicator_.rank());
    trace_->add(dir(), metrics.step,
                std::span(metrics.result.spans).first(is_traced ? metrics.result.spans.size() : 0));
  }
  if (!is_first()) return;
  metrics_->append(metrics);
  progress_->show(metrics);
  if (now_seconds() - status_written_at_ >= kSecondsBetweenStatuses) {
    run::write_status(dir(), status_);
    status_written_at_ = now_seconds();
  }
}

std::vector<uint64_t> Trainer::own_scalars(const telemetry::StepResult& result) const {
  const int64_t speaks = communicator_.rank() == peak_rank_ ? 1 : 0;
  const comm::tcp::Traffic traffic = network_->traffic();
  const std::array<int64_t, kVotes> counts{
      speaks * result.sent_bytes, speaks * result.crossing.bytes, speaks * result.crossing.messages,
      traffic.primary_bytes,      traffic.backup_bytes,           traffic.failovers};
  std::vector<uint64_t> all = votes();
  all.insert(all.begin(), counts.begin(), counts.end());
  return all;
}

/// This rank's save timer, save progress and stop request.
std::vector<uint64_t> Trainer::votes() const {
  std::vector<uint64_t> own(kStops + static_cast<size_t>(cluster::Stop::Terminated) + 1);
  own[kIsOverdue] = saver_->is_overdue() ? 1 : 0;
  own[kSaveHasEnded] = store_->is_save_done() ? 1 : 0;
  own[kStops + static_cast<size_t>(cluster::stop_request(config_.train.max_minutes))] = 1;
  return own;
}

void Trainer::count_votes(std::span<const uint64_t> sums) {
  is_overdue_ = sums[kIsOverdue] > 0;
  save_has_ended_ = sums[kSaveHasEnded] > 0;
  for (size_t i = kStops; i < sums.size(); ++i) {
    if (sums[i] > 0) stop_ = static_cast<cluster::Stop>(i - kStops);
  }
}

/// Has the ranks vote outside a step. Returns whether to stop.
bool Trainer::poll() {
  count_votes(comm::all_reduce(communicator_, votes()));
  return stop_ != cluster::Stop::None;
}

/// Precedes a write by all ranks.
void Trainer::follow_folder() {
  const std::string moved = comm::from_first_rank(communicator_, [&] {
    const std::filesystem::path now = dir();
    if (config_.checkpoint.saves())
      std::filesystem::create_directory(checkpoint::Folder::of_run(now).path());
    return now == config_.run.dir ? "" : now.string();
  });
  if (!moved.empty()) config_.run.dir = moved;
}

void Trainer::save() {
  const int64_t step = status_.step;
  saver_->start({step,
                 config_text_,
                 data_->fingerprint,
                 cursor().position_after(step),
                 {resumed_.history.schedule_origin, cursor().skipped_tokens_after(step),
                  spikes_->history(), backend_->tuner().tuning()}});
}

void Trainer::finish() {
  const bool finished = status_.step == config_.train.steps && !owes_validation_;
  status_.state = finished ? run::RunState::Finished : run::RunState::Stopped;
  if (!is_first()) return;
  progress_.reset();
  metrics_->sync();
  run::write_status(dir(), status_);
  // Released copies of train.sbatch read these two lines, so their beginnings must stay.
  if (finished) {
    events_.finished(status_.step);
    return log_info(fmt::format("finished at step {}", status_.step));
  }
  const bool is_planned = status_.step >= last_step() && !owes_validation_;
  const std::string_view reason = name_of(is_planned ? cluster::Stop::None : stop_);
  events_.stopped(status_.step, reason);
  log_info(fmt::format("stopped after step {} by {}; {}", status_.step, reason,
                       !config_.checkpoint.saves() ? "checkpoint.every is 0, so nothing was saved"
                       : is_planned                ? "to go on, run again with a later one, or none"
                                                   : "to go on, run again"));
}

}  // namespace braid::train
