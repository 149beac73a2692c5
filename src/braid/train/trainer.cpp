#include "braid/train/trainer.h"

#include <algorithm>
#include <cmath>

#include "braid/base/log.h"
#include "braid/base/text.h"
#include "braid/base/units.h"
#include "braid/comm/host.h"
#include "braid/kernels/threads.h"
#include "braid/train/cpus.h"

namespace braid::train {
namespace {

namespace fs = std::filesystem;

constexpr double kSecondsBetweenStatuses = 5;

bool is_due(int64_t step, int64_t every) { return every > 0 && step % every == 0; }

/// Every rank has the same sums, so all throw together.
void expect_finite(int64_t step, std::string_view what, double value) {
  if (std::isfinite(value)) return;
  throw comm::SharedError(
      fmt::format(
          "training diverged at step {}, with a {} of {}; try a lower optim.lr, in a new run.dir",
          step, what, value),
      1);
}

}  // namespace

Trainer::Trainer(const comm::mpi::Session& session, comm::Communicator& communicator)
    : session_(session), communicator_(communicator), store_(session, device_) {}

void Trainer::run(const fs::path& config_file, const std::vector<Setting>& flags) {
  configure(config_file, flags);
  restore();
  open_folder();
  while (status_.step < last_step()) take_step();
  finish();
}

void Trainer::record_failure(const std::string& error) noexcept {
  progress_.reset();
  if (status_.state.empty()) return;
  try {
    status_.state = "failed";
    status_.error = error;
    write_status(config_.run.dir, status_);
    trace_->flush();
  } catch (const std::exception& second) {
    log_warning(second.what());
  }
}

int64_t Trainer::last_step() const {
  const int64_t stop = config_.train.stop_after;
  return stop > 0 ? std::min(stop, config_.train.steps) : config_.train.steps;
}

void Trainer::configure(const fs::path& config_file, const std::vector<Setting>& flags) {
  const std::vector<Affinity> affinities = gather_affinities(communicator_);
  const int rank = communicator_.rank();
  // OpenMP's own default is OMP_NUM_THREADS, if that is set.
  const int threads = std::min(fair_threads(affinities, rank), kernels::thread_count());
  std::unique_ptr<Blueprint> blueprint;
  comm::agree(communicator_, [&] {
    config_ =
        resolve(read_settings(config_file), flags, {config_file, threads, communicator_.size()});
    blueprint = std::make_unique<Blueprint>(config_, communicator_.size());
    data_ = std::make_unique<Datasets>(open_datasets(config_));
  });
  network_ = std::make_unique<Network>(config_.comm, session_, communicator_);
  teams_ = std::make_unique<parallel::Teams>(
      blueprint->mesh(), communicator_,
      [&](const std::vector<int>& members) { return network_->connect(members); });
  comm::agree(communicator_, [&] {
    replica_ = std::make_unique<Replica>(*blueprint, device_, *teams_);
    check_dumped(*blueprint, replica_->program().recompute);
  });
  warnings_ = network_->warnings();
  const int64_t cpus = std::ssize(affinities[rank].cpus);
  if (config_.train.threads > cpus) {
    warnings_.push_back(fmt::format(
        "train.threads is {}, but this rank is bound to {}; with mpirun, add --bind-to none",
        config_.train.threads, counted(cpus, "CPU")));
  }

  for (const std::string& doubt : doubts_about(config_)) warnings_.push_back(doubt);

  for (const std::string& doubt : blueprint->doubts()) warnings_.push_back(doubt);

  std::vector<uint64_t> peaks(communicator_.size());
  peaks[rank] = replica_->pool().peak().allocated;
  peaks = comm::all_reduce(communicator_, peaks);
  fullest_rank_ = static_cast<int>(std::max_element(peaks.begin(), peaks.end()) - peaks.begin());
  status_ = {.peak_bytes = static_cast<int64_t>(peaks[fullest_rank_]),
             .processor = device_.name(),
             .ranks = communicator_.size(),
             .layout = config_.parallel,
             .threads = config_.train.threads,
             .parameters = replica_->program().parameter_count(),
             .data_fingerprint = data_->fingerprint};
}

void Trainer::restore() {
  // Rank 0 alone looks, since the ranks' views of a network folder can differ.
  uint64_t newest = 0;
  comm::on_first_rank(communicator_, [&] {
    const std::vector<int64_t> steps = checkpoints().steps();
    if (!steps.empty()) newest = steps.back();
  });
  newest = comm::all_reduce(communicator_, {newest})[0];
  if (newest > 0) {
    resume(checkpoints().file(static_cast<int64_t>(newest)));
  } else if (!config_.train.init.empty()) {
    store_.load(config_.train.init, replica_->weights());
  } else {
    replica_->initialize();
  }
  replica_->publish();
}

void Trainer::resume(const fs::path& path) {
  const auto reading = [](const auto& read) {
    try {
      return read();
    } catch (const comm::SharedError& error) {
      throw comm::SharedError(
          fmt::format("{}. Without that file, the run would go on from the checkpoint before it",
                      error.what()),
          error.status());
    }
  };
  const checkpoint::Header header = reading([&] { return store_.read_header(path); });
  comm::agree(communicator_, [&] {
    try {
      for (const std::string& notice : check_resumable(config_, header.config)) {
        warnings_.push_back(notice);
      }
      if (header.data_fingerprint != data_->fingerprint) {
        throw InputError("the tokens of data.train have changed");
      }
      if (header.step > config_.train.steps) {
        throw InputError("train.steps is {}, which the run has passed", config_.train.steps);
      }
    } catch (const InputError& error) {
      throw InputError(
          "cannot resume from {}: {}. Undo the change, or start a new run in another run.dir, "
          "where train.init can take this checkpoint's weights",
          path.string(), error.what());
    }
  });
  reading([&] { store_.load(path, replica_->state()); });
  status_.step = header.step;
  if (!config_.run.dump.empty() && status_.step >= last_step())
    warnings_.emplace_back("run.dump writes nothing, since no step is left to run");
}

void Trainer::open_folder() {
  const fs::path& dir = config_.run.dir;
  comm::on_first_rank(communicator_, [&] {
    std::error_code error;
    fs::create_directories(config_.checkpoint.every > 0 ? checkpoints().path() : dir, error);
    if (error) throw InputError("run.dir: cannot create {}: {}", dir.string(), error.message());
    if (const auto aside = status_.step == 0 ? set_aside_earlier_run(dir) : std::nullopt) {
      warnings_.push_back(
          fmt::format("there is no checkpoint to resume from, so the run starts at step 1; what "
                      "the folder held is now in {}",
                      aside->string()));
    }
    replace_file(dir / "config.ini", to_ini(config_));
    metrics_ = std::make_unique<MetricsLog>(dir, status_.step);
  });
  trace_ = std::make_unique<Trace>(dir / "trace.json", status_.step, communicator_);
  status_.state = "running";
  if (!is_first()) return;
  write_status(dir, status_);
  status_written_at_ = now_seconds();
  log_info(fmt::format(
      "{} model of {} parameters, on {} of {} and {} each", config_.spellings.at("model.residual"),
      format_count(static_cast<double>(status_.parameters)), counted(status_.ranks, "rank"),
      counted(status_.threads, "thread"), format_bytes(status_.peak_bytes)));
  if (status_.ranks > 1) log_info(parallel::describe(config_.parallel, status_.ranks));
  log_info(
      fmt::format("{} of {} tokens, from {} tokens of training data",
                  counted(config_.train.steps, "step"), config_.batch_tokens(),
                  format_count(static_cast<double>(data_->train.count() * config_.data.seq_len))));
  log_info(status_.step == 0
               ? fmt::format("writing to {}", dir.string())
               : fmt::format("resuming after step {} in {}", status_.step, dir.string()));
  if (replica_->program().recompute != passes::Recompute::None) {
    log_info(fmt::format("memory.recompute is {}", name_of(replica_->program().recompute)));
  }
  if (!network_->summary().empty()) log_info(network_->summary());
  for (const std::string& warning : warnings_) log_warning(warning);
  progress_ = std::make_unique<Progress>(status_.step, last_step(), config_.train.steps);
}

void Trainer::take_step() {
  const int64_t step = status_.step + 1;
  const Config::Run& run = config_.run;
  const bool dumps =
      !run.dump.empty() &&
      (run.dump_steps.empty() ? step == last_step() : Config::Run::lists(run.dump_steps, step));
  const double start = now_seconds();
  Metrics metrics{.step = step, .result = replica_->train(data_->train, step, dumps)};
  metrics.step_seconds = now_seconds() - start;
  metrics.tokens_per_s = static_cast<double>(config_.batch_tokens()) / metrics.step_seconds;
  metrics.tokens = step * config_.batch_tokens();
  metrics.flops = static_cast<double>(metrics.tokens) * replica_->blueprint().flops_per_token();
  const uint64_t sent = communicator_.rank() == fullest_rank_ ? metrics.result.sent_bytes : 0;
  metrics.sent_bytes = static_cast<int64_t>(comm::all_reduce(communicator_, {sent})[0]);
  metrics.traffic = network_->traffic();
  if (dumps) {
    store_.dump(run.dir / fmt::format("dump/step-{:08}-rank-{}.h5", step, communicator_.rank()),
                metrics.result.dumped);
  }
  expect_finite(step, "loss", metrics.result.loss);
  expect_finite(step, "gradient norm", metrics.result.grad_norm);
  if (is_due(step, config_.train.eval_every) || step == config_.train.steps) validate(metrics);
  record(metrics);
  const int64_t every = config_.checkpoint.every;
  if (is_due(step, every) || (every > 0 && step == last_step())) save();
}

void Trainer::validate(Metrics& metrics) {
  if (!data_->valid) return;
  try {
    metrics.valid_loss = replica_->evaluate(*data_->valid);
  } catch (const comm::SharedError&) {
    // A fault in the validation data must not cost the training.
    record(metrics);
    if (config_.checkpoint.every > 0) save();
    throw;
  }
  expect_finite(metrics.step, "validation loss", *metrics.valid_loss);
}

void Trainer::record(const Metrics& metrics) {
  status_.step = metrics.step;
  if (config_.run.traces(metrics.step)) trace_->add(metrics.step, metrics.result.spans);
  if (!config_.run.traces(metrics.step + 1) || metrics.step == last_step()) trace_->flush();
  if (!is_first()) return;
  metrics_->append(metrics);
  progress_->show(metrics);
  if (now_seconds() - status_written_at_ >= kSecondsBetweenStatuses) {
    write_status(config_.run.dir, status_);
    status_written_at_ = now_seconds();
  }
}

void Trainer::save() {
  const fs::path path = checkpoints().file(status_.step);
  trace_->flush();
  if (is_first()) metrics_->sync();
  // Rank 0's text, since a default such as train.threads can differ between ranks.
  const std::string config = comm::all_gather(communicator_, is_first() ? to_ini(config_) : "")[0];
  store_.save(path, {status_.step, config, data_->fingerprint}, replica_->state());
  if (!is_first()) return;
  checkpoints().prune(config_.checkpoint.keep);
  progress_->say("saved " + path.lexically_relative(config_.run.dir).string());
}

void Trainer::finish() {
  const bool finished = status_.step == config_.train.steps;
  status_.state = finished ? "finished" : "stopped";
  if (!is_first()) return;
  progress_.reset();
  write_status(config_.run.dir, status_);
  if (finished) {
    log_info(fmt::format("finished at step {}", status_.step));
  } else {
    log_info(fmt::format("stopped after step {}; {}", status_.step,
                         config_.checkpoint.every > 0
                             ? "to go on, run again with a later train.stop_after, or none"
                             : "checkpoint.every is 0, so nothing was saved"));
  }
}

}  // namespace braid::train
