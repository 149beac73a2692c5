#pragma once

#include <algorithm>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "braid/backend/backend.h"
#include "braid/config/ini.h"
#include "braid/config/resume_rules.h"
#include "braid/data/dataset.h"
#include "braid/kernels/optimizers.h"
#include "braid/model/model_config.h"
#include "braid/optim/lr_schedule.h"
#include "braid/optim/weight_group.h"
#include "braid/parallel/options.h"
#include "braid/passes/passes.h"

namespace braid::config {

/// Every setting of a run, checked and resolved. options.cpp describes each field.
struct Config {
  model::ModelConfig model;
  /// A [source NAME] section, or without a name, data.train and data.valid.
  struct Source {
    std::string name;
    std::vector<std::string> train, valid;
    double weight = 1;

    std::string key(const std::string& field) const {
      return (name.empty() ? "data." : "source." + name + ".") + field;
    }
  };
  struct Data {
    std::vector<std::string> train, valid;
    std::vector<Source> blend;  ///< Sorted by name.
    double valid_fraction = 0;
    data::Format format{};
    int64_t seq_len = 0;
    bool shuffle = false;
    std::optional<int64_t> seed;
    std::filesystem::path tokenizer;  ///< As given. config/tokenizers.h finds the default.
    bool document_mask = false;
    std::optional<int64_t> eos;
    data::Packing packing{};
    std::vector<Range> skip_steps;

    std::vector<Source> sources() const {
      return blend.empty() ? std::vector<Source>{{"", train, valid}} : blend;
    }
    /// What messages call the training data.
    const char* training_name() const { return blend.empty() ? "data.train" : "the blend"; }
    bool uses_documents() const { return document_mask || packing == data::Packing::Whole; }
  } data;
  struct Train {
    backend::DeviceKind device{};
    int64_t global_batch = 0;
    int64_t micro_batch = 0;
    int64_t tokens = 0;
    double epochs = 0;
    double flops = 0;
    int64_t steps = 0;
    int64_t seed = 0;
    std::filesystem::path init, branch;
    int64_t threads = 0;
    bool threads_are_given = false;
    int64_t eval_every = 0;
    int64_t eval_tokens = 0;
    int64_t stop_after = 0;
    double max_minutes = 0;
    bool reproducible = false;
    bool graphs = false;
    bool tune = false;
    std::vector<std::string> freeze;

    /// Whether `steps` has to be counted from the data or the model.
    bool counts_steps() const { return epochs > 0 || flops > 0; }
  } train;
  optim::LrSchedule schedule;
  kernels::AdamWOptions adamw;
  struct Optim {
    optim::Method method{};  ///< For the projections. All else has AdamW.
    std::vector<std::string> no_decay;
    std::vector<std::pair<std::string, double>> lr_scales;
    double z_loss = 0;
    double skip_above = 0;
  } optimizer;
  parallel::Options parallel;
  struct Comm {
    enum class Backend : uint8_t { Auto, Nccl, Host };
    Backend backend{};
    std::string interface, backup_interface;
    std::filesystem::path rank_table;
    std::vector<Range> use_backup;
    double timeout = 0;
    double failover_timeout = 0;
    int64_t bucket_size = 0;

    /// `timeout`, or comm::kNever if it is 0.
    double timeout_seconds() const;
  } comm;
  struct Memory {
    int64_t limit = 0;
    std::optional<passes::Recompute> recompute;  ///< Empty for auto.
    bool poison = false;
  } memory;
  struct Checkpoint {
    int64_t every = 0;
    double every_minutes = 0;
    int64_t keep = 0;
    int64_t keep_every = 0;
    int64_t keep_spikes = 0;

    bool saves() const { return every > 0 || every_minutes > 0 || keep_every > 0; }
  } checkpoint;
  struct Run {
    std::filesystem::path dir;
    std::vector<Range> trace;
    std::vector<Range> trace_ranks;
    std::vector<std::string> dump;
    std::vector<Range> dump_steps;
    bool tensorboard = false;

    static bool lists(const std::vector<Range>& listed, int64_t step) {
      return std::any_of(listed.begin(), listed.end(),
                         [&](Range steps) { return steps.contains(step); });
    }
    bool traces(int64_t step) const { return lists(trace, step); }
  } run;

  /// No key, but a fact of the job: each node has a multiple of so many consecutive ranks. It is 0
  /// for a single node.
  int64_t ranks_per_node = 0;

  /// Each key's value, in its normal spelling.
  std::map<std::string, std::string> spellings;
  /// About values that came from elsewhere than the file or the flags, or clash with those.
  std::vector<std::string> warnings;

  /// Empty for a key of a source that this config lacks.
  std::string spelling(const std::string& key) const {
    return spellings.contains(key) ? spellings.at(key) : "";
  }
  int64_t batch_tokens() const { return train.global_batch * data.seq_len; }
  bool uses_gpus() const { return train.device != backend::DeviceKind::Cpu; }
  bool tunes() const { return train.tune && uses_gpus() && !train.reproducible; }
  kernels::Target target() const {
    return backend::target_of(train.device, model.dtype, static_cast<int>(train.threads));
  }
};

/// Whether a period such as checkpoint.every is due at `step`. A period of 0 never is.
inline bool is_multiple(int64_t step, int64_t every) { return every > 0 && step % every == 0; }

/// Whether the key lists files of data, as data.train and a source's `valid` do.
inline bool names_data(std::string_view key) {
  return (key.starts_with("data.") || key.starts_with("source.")) &&
         (key.ends_with(".train") || key.ends_with(".valid"));
}

/// What defaults depend on, besides other settings.
struct Surroundings {
  std::filesystem::path config_file;
  int threads = 1;
  int ranks = 1;
  bool trains = false;  ///< The job will resume from run.dir, or else needs train.init.
  /// Opens the data, and counts the sequences of an epoch. Without it, train.steps stays as given,
  /// also beside train.flops.
  std::function<int64_t(const Config&)> count_epoch = nullptr;
};

/// The file must be UTF-8 of at most 1 MiB.
std::string read_config_text(const std::filesystem::path& file);
inline std::vector<Setting> read_settings(const std::filesystem::path& file) {
  return parse_ini(read_config_text(file), file);
}

/// Throws an InputError, with the closest key as advice, unless the setting's key exists.
void check_known(const Setting& setting);

/// The value's normal spelling. A value that no config could have is an InputError.
std::string spelling_of(const Setting& setting);

/// Defaults, overridden by `file`, overridden by `flags`, where an empty one restores the default.
/// The model in train.init gives its own keys. Anything wrong is an InputError.
Config resolve(const std::vector<Setting>& file, const std::vector<Setting>& flags,
               const Surroundings& surroundings);

/// The config that a run saved, without the files that it began from or needed on its machine, and
/// with `flags`. `origin` names the text in messages.
Config resolve_saved(const std::string& text, const std::filesystem::path& origin,
                     const std::vector<Setting>& flags = {});

/// Whether the run is the same with any value of this key.
bool ignores(const Config& config, std::string_view key);

/// Warnings about settings that are allowed, but are probably not what the user meant.
std::vector<std::string> warnings_about(const Config& config);

/// A config file that resolves to `config` from anywhere.
std::string to_ini(const Config& config);

/// Throws an InputError unless this rank's config equals `first_ranks`, the text of rank 0's, but
/// for the data's paths and the NICs.
void check_same_job(const Config& config, int rank, const std::string& first_ranks);

}  // namespace braid::config

namespace braid {
using config::Config;
}  // namespace braid
