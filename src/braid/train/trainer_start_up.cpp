// What the trainer does before its first step.

#include <fcntl.h>

#include <numeric>

#include "braid/base/log.h"
#include "braid/base/text.h"
#include "braid/base/units.h"
#include "braid/checkpoint/folder.h"
#include "braid/cluster/affinity.h"
#include "braid/config/parameter_counts.h"
#include "braid/config/saved_config.h"
#include "braid/config/weight_groups.h"
#include "braid/run/run_folder.h"
#include "braid/train/self_check.h"
#include "braid/train/trainer.h"

namespace braid::train {

namespace fs = std::filesystem;

namespace {

/// A job that lacks its checkpoint's model may have too small a vocabulary, through no fault of the
/// data.
void check_continued_model(const Config& config) {
  if (const auto resumed = config::settings_of_run(config.run.dir)) {
    const fs::path was = config::path_in(*resumed, "train.init");
    if (was.empty() || was.filename() == config.train.init.filename()) return;
    throw InputError("cannot resume from {}: train.init was {} and is now {}. Undo the change",
                     checkpoint::find_checkpoint(config.run.dir).string(), was.string(),
                     config.train.init.empty() ? "unset" : config.train.init.string());
  }
  if (config.train.branch.empty()) return;
  if (!fs::exists(checkpoint::find_checkpoint(config.train.branch)))
    throw InputError("train.branch: {} does not exist", config.train.branch.string());
  const config::Settings parent = config::settings_if_readable(config.train.branch);
  const auto vocab = parent.find("model.vocab");
  if (vocab == parent.end() || parse_integer(vocab->second.value) <= config.model.vocab) return;
  throw InputError(
      "model.vocab was {} in train.branch and is now {}; start the branch from that run's "
      "config.ini, which has its model",
      vocab->second.value, config.model.vocab);
}

}  // namespace

/// A run's config.ini names the folder where the run was, but a copy must not train the original.
std::vector<Setting> Trainer::with_relocated_dir(const fs::path& config_file,
                                                 std::vector<Setting> flags) {
  const std::string dir = comm::from_first_rank(communicator_, [&] {
    return config::has_key(flags, "run.dir") ? "" : run::relocated_run(config_file).value_or("");
  });
  if (dir.empty()) return flags;
  flags.push_back({"run.dir", config::quote(dir), config_file.string()});
  warnings_.push_back(fmt::format(
      "this run has been copied or moved to {}, so it goes on there, and not in the run.dir of its "
      "config.ini",
      dir));
  return flags;
}

void Trainer::configure(const fs::path& config_file, const std::vector<Setting>& flags) {
  const std::vector<cluster::Affinity> affinities = cluster::gather_affinities(communicator_);
  const int rank = communicator_.rank();
  const int ranks = communicator_.size();
  const std::vector<int> nodes = cluster::nodes_of(affinities);
  communicator_.place({nodes, rank});
  std::unique_ptr<compiler::ParallelPlan> plan;
  // All ranks must plan alike, so they plan for the rank with the most threads.
  const int own_threads = cluster::default_threads(affinities, rank);
  const std::vector<uint64_t> threads =
      comm::all_reduce(communicator_, {static_cast<uint64_t>(own_threads)}, comm::Reduction::Max);
  const auto open_data = [&](const Config& config) {
    if (!data_) data_ = std::make_unique<Datasets>(open_datasets(config, facts_));
    return data_->train.count();
  };
  config::Surroundings surroundings{config_file, static_cast<int>(threads[0]), ranks,
                                    /*trains=*/true};
  std::vector<Setting> settings;
  comm::agree(communicator_, [&] {
    settings = config::read_settings(config_file);
    config_ = config::resolve(settings, flags, surroundings);
  });
  facts_ = find_data_facts(config_, communicator_, nodes[rank]);
  comm::agree(communicator_, [&] {
    surroundings.count_epoch = open_data;
    if (config_.train.counts_steps()) config_ = config::resolve(settings, flags, surroundings);
    config_.ranks_per_node = cluster::ranks_per_node(nodes);
    for (const Range traced : config_.run.trace_ranks) {
      if (traced.begin < ranks) continue;
      warnings_.push_back(fmt::format("run.trace_ranks lists rank {}, but the ranks are 0 to {}",
                                      traced.begin, ranks - 1));
    }
    plan = std::make_unique<compiler::ParallelPlan>(config_, ranks);
  });
  config_text_ = comm::broadcast(communicator_, config::to_ini(config_));
  comm::agree(communicator_, [&] { config::check_same_job(config_, rank, config_text_); });
  comm::agree(communicator_, [&] {
    backend_ = open_checked_device(config_, cluster::local_rank(affinities, rank));
  });
  network_ = std::make_unique<cluster::Network>(config_.comm, session_, communicator_);
  communicators_ = std::make_unique<parallel::Communicators>(
      plan->mesh(), communicator_,
      [&](const std::vector<int>& peers) { return network_->connect(peers); }, nodes,
      config_.train.reproducible);
  route_ = cluster::choose_route(config_.comm.backend, !network_->summary().empty(), *backend_,
                                 communicator_);
  groups_ = std::make_unique<cluster::ProcessGroups>(*communicators_, *backend_, route_.kind,
                                                     config_.comm.timeout_seconds(), abort_);
  store_ = std::make_unique<checkpoint::Store>(session_, backend_->device(),
                                               config_.comm.timeout_seconds());
  comm::on_first_rank(communicator_, [&] { check_continued_model(config_); });
  comm::agree(communicator_, [&] {
    open_data(config_);
    make_engine(*plan, own_threads);
    telemetry::check_dumped(*plan, engine_->program().recompute);
  });
  const std::string fingerprint = std::to_string(data_->fingerprint);
  const bool sees_the_same = comm::broadcast(communicator_, fingerprint) == fingerprint;
  comm::agree(communicator_, [&] {
    if (sees_the_same) return;
    throw InputError("{} has other tokens on rank {}, on {}, than on rank 0",
                     config_.data.training_name(), rank, affinities[rank].host);
  });

  if (!config_.uses_gpus()) {
    std::ranges::move(
        cluster::warnings_about_cpus(affinities, engine_->program().program.target.threads),
        std::back_inserter(warnings_));
  }
  const bool is_far = config_.uses_gpus() && !cluster::is_near_pci_device(backend_->pci_bus_id());
  if (const uint64_t far = comm::all_reduce(communicator_, {is_far ? 1U : 0U})[0]; far > 0) {
    warnings_.push_back(fmt::format(
        "for {}, the CPUs are on another NUMA node than the GPU; bind each rank beside its GPU",
        counted(static_cast<int64_t>(far), "rank")));
  }
  for (const std::vector<std::string>& more :
       {network_->warnings(), plan->warnings(), data_->warnings}) {
    warnings_.insert(warnings_.end(), more.begin(), more.end());
  }
  std::vector<uint64_t> peaks(ranks);
  peaks[rank] = engine_->pool().peak_bytes();
  peaks = comm::all_reduce(communicator_, peaks);
  peak_rank_ = static_cast<int>(std::max_element(peaks.begin(), peaks.end()) - peaks.begin());
  status_ = {.peak_bytes = static_cast<int64_t>(peaks[peak_rank_]),
             .device = config_.spellings.at("train.device"),
             .processor = backend_->device().name(),
             .ranks = ranks,
             .layout = config_.parallel,
             .threads = config_.train.threads,
             .parameters = engine_->program().parameter_count(),
             .data_fingerprint = fmt::format("{:016x}", data_->fingerprint),
             .run_dir = config_.run.dir};
}

void Trainer::make_engine(const compiler::ParallelPlan& plan, int own_threads) {
  try {
    engine_ = std::make_unique<Engine>(plan, *backend_, *groups_,
                                       config_.train.threads_are_given ? 0 : own_threads);
  } catch (const OutOfMemory& error) {
    if (!config_.uses_gpus()) throw;
    throw InputError(
        "{}. Set memory.limit to what it has free, and Braid recomputes, or says what would fit",
        error.what());
  }
}

/// Also finds out now, and not at the first save, whether checkpoints can be written.
void Trainer::create_folder() {
  const fs::path& dir = config_.run.dir;
  const checkpoint::Folder checkpoints = checkpoint::Folder::of_run(dir);
  comm::on_first_rank(communicator_, [&] {
    std::error_code error;
    fs::create_directories(config_.checkpoint.saves() ? checkpoints.path() : dir, error);
    if (error) throw InputError("run.dir: cannot create {}: {}", dir.string(), error.message());
    if (lock_) return;
    lock_ = std::make_unique<run::RunLock>(dir);
    if (!checkpoints.steps().empty())
      throw InputError("another job has saved into run.dir {} while this one started",
                       dir.string());
  });
  follow_folder();
  if (fs::is_directory(dir))
    folder_.emplace(dir, O_PATH);  // Only saving needs all ranks to see it.
  if (config_.checkpoint.saves() && resumed_.step < last_step())
    store_->try_saving(checkpoint::Folder::of_run(dir).file(0));
}

void Trainer::open_folder() {
  const fs::path& dir = config_.run.dir;
  const checkpoint::Folder checkpoints = checkpoint::Folder::of_run(dir);
  status_.step = resumed_.step;
  warnings_.insert(warnings_.end(), resumed_.warnings.begin(), resumed_.warnings.end());
  if (!config_.run.dump.empty() && status_.step >= last_step())
    warnings_.emplace_back("run.dump writes nothing, since no step is left to run");
  const std::string checkpoint_config =
      resumed_.is_resumed ? store_->read_header(checkpoints.file(resumed_.step)).config : "";
  const auto current_dir = [this] { return lock_->dir(); };
  comm::on_first_rank(communicator_, [&] {
    for (const auto& [step, why] : resumed_.damaged) {
      warnings_.push_back(
          fmt::format("a damaged checkpoint is set aside as {}, and an older one is used. {}",
                      set_aside(checkpoints.file(step), ".damaged").filename().string(), why));
    }
    if (const auto aside = resumed_.is_resumed ? std::nullopt : run::set_aside_earlier_run(dir)) {
      warnings_.push_back(
          fmt::format("there is no checkpoint to resume from, so the run starts at step {}; what "
                      "the folder held is now in {}",
                      resumed_.step + 1, aside->string()));
    }
    if (const auto aside = run::write_config(dir, config_text_, checkpoint_config))
      warnings_.push_back("the folder's config.ini is now " + aside->string());
    if (config_.checkpoint.saves()) keep_tokenizer();
    if (config_.checkpoint.saves()) keep_packing(dir, facts_.packing);
    metrics_ =
        std::make_unique<telemetry::MetricsLog>(current_dir, status_.step, config_.run.tensorboard);
  });
  trace_ = std::make_unique<telemetry::Trace>(dir, status_.step, communicator_);
  Saver::Callbacks callbacks{[this] { follow_folder(); }};
  if (is_first())
    callbacks = {callbacks.follow_folder, current_dir, [this] { metrics_->sync(); },
                 [this](int64_t step, const std::string& line) {
                   events_.saved(step);
                   progress_->say(line);
                 }};
  spikes_.emplace(config_.optimizer.skip_above, config_.checkpoint.keep_spikes,
                  resumed_.history.spikes);
  saver_ = std::make_unique<Saver>(config_, *store_, *engine_, *spikes_,
                                   resumed_.is_resumed ? resumed_.step : 0, callbacks);
  status_.ranks_per_node = config_.ranks_per_node;
  status_.state = run::RunState::Running;
  if (!is_first()) return;
  run::write_status(dir, status_);
  status_written_at_ = now_seconds();
  log_start_up_summary();
  progress_ = std::make_unique<telemetry::Progress>(status_.step, last_step(), config_.train.steps);
  spike_log_.emplace(config_, data_->train, *spikes_, *progress_, current_dir, status_.step);
}

void Trainer::keep_tokenizer() {
  try {
    if (const auto aside = run::keep_tokenizer(config_.run.dir, data_->tokenizer))
      warnings_.push_back("the folder's tokenizer is now " + aside->string());
  } catch (const std::runtime_error& error) {
    // Training needs none, and the commands that do also look where this one came from.
    warnings_.push_back(fmt::format("the run keeps no copy of its tokenizer: {}", error.what()));
  }
}

void Trainer::log_data() const {
  const data::Blend& blend = data_->train;
  const int64_t seq_len = config_.data.seq_len;
  const auto tokens = [&](int64_t count) {
    return format_count(static_cast<double>(count * seq_len));
  };
  const std::vector<int64_t> taken = cursor().source_sequences_after(config_.train.steps);
  const int64_t sequences = std::accumulate(taken.begin(), taken.end(), int64_t{0});
  const auto epochs = [&](size_t source) {
    return fmt::format("{:.3g} epochs",
                       static_cast<double>(taken[source]) /
                           static_cast<double>(blend.sources()[source].dataset.count()));
  };
  const bool is_blend = !config_.data.blend.empty();
  log_info(fmt::format("{} of {} tokens, from {} tokens of training data{}",
                       counted(config_.train.steps, "step"), config_.batch_tokens(),
                       tokens(blend.count()), is_blend ? "" : fmt::format(" ({})", epochs(0))));
  for (size_t i = 0; is_blend && i < taken.size(); ++i) {
    const data::Blend::Source& source = blend.sources()[i];
    log_info(fmt::format(
        "source {}: {:.1f}% of the sequences, {} of its {} tokens", source.name,
        100 * static_cast<double>(taken[i]) / static_cast<double>(std::max<int64_t>(sequences, 1)),
        epochs(i), tokens(source.dataset.count())));
  }
  for (const data::Blend::Source& source : blend.sources()) {
    const data::PackingCount* packing = source.dataset.packing();
    if (packing == nullptr) continue;
    log_info(fmt::format("{}whole packing cuts {} of {}, and {:.1f}% of the tokens are padding",
                         is_blend ? fmt::format("source {}: ", source.name) : "", packing->cut,
                         counted(packing->documents, "document"),
                         100 * static_cast<double>(packing->padding) /
                             static_cast<double>(source.dataset.count() * (seq_len + 1))));
  }
}

void Trainer::log_start_up_summary() const {
  const compiler::StepProgram& program = engine_->program();
  log_info(fmt::format(
      "{} model of {} parameters, on {} of {} and {} each", config_.spellings.at("model.residual"),
      format_count(static_cast<double>(status_.parameters)), counted(status_.ranks, "rank"),
      config_.uses_gpus() ? status_.processor : counted(status_.threads, "thread"),
      format_bytes(status_.peak_bytes)));
  if (const model::ModelConfig& model = config_.model; model.has_experts(model.layers - 1)) {
    log_info(
        fmt::format("a token goes to {} of {}, so {} parameters are active", model.moe.top_k,
                    counted(model.moe.experts, "expert"),
                    format_count(static_cast<double>(config::count_parameters(model).active))));
  }
  if (const std::string groups = config::describe_groups(config_); !groups.empty())
    log_info(groups);
  if (status_.ranks > 1) log_info(parallel::describe(config_.parallel, status_.ranks));
  log_data();
  log_info(resumed_.log_line);
  if (program.recompute != passes::Recompute::None)
    log_info(fmt::format("memory.recompute is {}", name_of(program.recompute)));
  if (config_.checkpoint.saves() && !program.has_snapshot)
    log_info("memory.limit leaves no room for a snapshot, so training waits while it saves");
  if (route_.kind == cluster::Route::kNccl) log_info("the GPUs talk over NCCL");
  if (route_.kind == cluster::Route::kStaged && status_.ranks > 1) {
    log_info(fmt::format("the GPUs talk through the hosts' memory{}{}",
                         route_.reason.empty() ? "" : ", since ", route_.reason));
  }
  if (!network_->summary().empty()) log_info(network_->summary());
  for (const std::string& warning : warnings_) log_warning(warning);
}

}  // namespace braid::train
