#include "braid/train/resume_state.h"

#include <fmt/ranges.h>

#include "braid/base/text.h"
#include "braid/base/units.h"
#include "braid/checkpoint/folder.h"
#include "braid/config/saved_config.h"
#include "braid/train/data_changes.h"
#include "braid/train/initial_weights.h"

namespace braid::train {
namespace {

namespace fs = std::filesystem;
using checkpoint::Header;

int64_t saved_integer(const Header& header, std::string_view key) {
  for (const Setting& setting : config::parse_ini(header.config, "the checkpoint's config")) {
    if (setting.key == key) return parse_integer(setting.value).value();
  }
  throw InputError("the checkpoint's config has no {}", key);
}

checkpoint::DataPosition position_of(const Header& header) {
  if (header.position) return *header.position;
  const int64_t tokens = header.step * saved_integer(header, "train.global_batch") *
                         saved_integer(header, "data.seq_len");
  return {tokens, tokens};
}

/// The tokens of the checkpoint's data that it was trained on.
int64_t trained_in_data(const Header& header) {
  int64_t tokens = position_of(header).in_data;
  for (const Range skipped : header.history.skipped_tokens) tokens -= skipped.size();
  return tokens;
}

config::Reached reached_by(const Header& header) {
  return {header.step, header.history.schedule_origin};
}

void warn(ResumeState& state, const std::vector<std::string>& warnings) {
  state.warnings.insert(state.warnings.end(), warnings.begin(), warnings.end());
}

class Restorer {
 public:
  Restorer(const Config& config, uint64_t fingerprint, checkpoint::Store& store, Engine& engine,
           comm::Communicator& world)
      : config_(config), fingerprint_(fingerprint), store_(store), engine_(engine), world_(world) {}

  ResumeState run() {
    const checkpoint::Folder folder = checkpoint::Folder::of_run(config_.run.dir);
    const std::string listed = comm::from_first_rank(
        world_, [&] { return fmt::format("{}", fmt::join(folder.steps(), " ")); });
    std::vector<std::string> steps = split_text(listed, ' ');
    std::reverse(steps.begin(), steps.end());
    std::vector<std::pair<int64_t, std::string>> damaged;
    for (const std::string& text : steps) {
      const int64_t step = parse_integer(text).value();
      try {
        ResumeState resumed = resume(folder.file(step), step);
        resumed.damaged = std::move(damaged);
        return resumed;
      } catch (const checkpoint::Damaged& error) {
        damaged.emplace_back(step, error.what());
      }
    }
    if (!damaged.empty()) {
      throw checkpoint::Damaged(
          fmt::format("the run cannot resume, since every checkpoint of it is damaged; restore "
                      "one, or start over in another run.dir. The newest is {}",
                      damaged.front().second));
    }
    if (!config_.train.branch.empty()) return branch();
    return {.log_line = load_initial_weights(config_, store_, engine_, world_)};
  }

 private:
  void check_length(const Header& header) const {
    if (header.step > config_.train.steps) {
      throw InputError("train.steps is {}, which the run has passed at step {}",
                       config_.train.steps, header.step);
    }
  }

  ResumeState resume(const fs::path& path, int64_t step) {
    const double start = now_seconds();
    const Header header = store_.read_header(path);
    if (header.step != step)
      throw checkpoint::Damaged(fmt::format("{}: it holds step {}", path.string(), header.step));
    ResumeState resumed{.step = step, .history = header.history, .is_resumed = true};
    comm::agree(world_, [&] {
      try {
        resumed.warnings = config::check_resumable(config_, header.config, reached_by(header));
        if (header.data_fingerprint != fingerprint_)
          throw InputError(describe_changed_tokens(config_, header));
        warn(resumed, changes_of_validation(config_, header));
        check_length(header);
        resumed.position = position_of(header);
      } catch (const InputError& error) {
        throw InputError(
            "cannot resume from {}: {}. Undo the change, or go on with it in another run.dir, with "
            "train.branch set to this checkpoint",
            path.string(), error.what());
      }
      const std::string skips = config::describe_past_skips(config_, header.config, step);
      if (skips.empty()) return;
      throw InputError(
          "cannot resume from {}: {}. Undo the change, or go back to an earlier checkpoint, with "
          "train.branch in another run.dir",
          path.string(), skips);
    });
    store_.load(path, engine_.state());
    resumed.log_line = fmt::format("resuming after step {} in {}, read in {:.2f} s", step,
                                   config_.run.dir.string(), now_seconds() - start);
    return resumed;
  }

  /// What a branch takes of its parent's history.
  checkpoint::History inherited_history(const Header& parent) const {
    const checkpoint::History& was = parent.history;
    checkpoint::History history{config_.schedule.restarts ? parent.step : was.schedule_origin};
    history.spikes.skipped_updates = was.spikes.skipped_updates;
    history.tuning = was.tuning;
    if (parent.data_fingerprint != fingerprint_) return history;
    history.skipped_tokens = was.skipped_tokens;
    if (was.spikes.losses.empty() ||
        saved_integer(parent, "train.global_batch") != config_.train.global_batch ||
        saved_integer(parent, "data.seq_len") != config_.data.seq_len)
      return history;
    history.spikes.losses = was.spikes.losses;
    history.spikes.norms = was.spikes.norms;
    return history;
  }

  /// Tells what a branch's schedule and data.skip_steps make of its parent's.
  void compare_steering(const Header& parent, ResumeState& resumed) const {
    const int64_t origin = resumed.history.schedule_origin;
    const std::string jump =
        config::describe_rate_change(config_, origin, parent.config, reached_by(parent));
    if (!jump.empty()) resumed.log_line += "; " + jump;
    const int64_t left = config_.train.steps - origin;
    if (origin > 0 && left > 0 && config_.schedule.warmup > left) {
      resumed.warnings.push_back(fmt::format(
          "optim.warmup is {} steps from step {} on, so this run never reaches optim.lr",
          config_.schedule.warmup, origin + 1));
    }
    const std::string skips = config::describe_past_skips(config_, parent.config, parent.step);
    if (!skips.empty())
      resumed.warnings.push_back(
          skips + ", where the branch starts; it goes on from its parent's place in the data");
  }

  ResumeState branch() {
    const fs::path path = comm::from_first_rank(
        world_, [&] { return checkpoint::find_checkpoint(config_.train.branch); });
    const Header header = store_.read_header(path);
    ResumeState resumed{
        .step = header.step,
        .log_line = fmt::format("branching from step {} of {}, into {}", header.step, path.string(),
                                config_.run.dir.string())};
    comm::agree(world_, [&] {
      resumed.position = position_of(header);
      resumed.history = inherited_history(header);
      if ((config_.train.tokens > 0 || config_.train.flops > 0) &&
          resumed.position.tokens != header.step * config_.batch_tokens()) {
        throw InputError(
            "{} cannot count steps of two sizes; give this branch train.steps, which "
            "includes the {} of train.branch",
            config_.train.tokens > 0 ? "train.tokens" : "train.flops", header.step);
      }
      if (config_.train.epochs > 0 &&
          (header.data_fingerprint != fingerprint_ ||
           trained_in_data(header) != header.step * config_.batch_tokens())) {
        throw InputError(
            "train.epochs cannot count steps on other data, or of two sizes; give this branch "
            "train.steps, which includes the {} of train.branch, or start from train.init",
            header.step);
      }
      check_length(header);
      compare_steering(header, resumed);
      warn(resumed, config::changes_of_model(config_, config::parse_ini(header.config, path)));
    });
    resumed.position.in_data = round_up(resumed.position.in_data, config_.data.seq_len);
    if (header.data_fingerprint != fingerprint_) {
      resumed.position.in_data = 0;
      resumed.warnings.emplace_back(
          config_.data.blend.empty()
              ? "data.train is not that of train.branch, so it is read from its start"
              : "the blend is not that of train.branch, so each source is read from its start; a "
                "new data.seed gives a source that they share another order");
    } else {
      warn(resumed, changes_of_order(config_, header));
      warn(resumed, changes_of_held_out(config_, header));
    }
    warn(resumed, changes_of_validation(config_, header));
    store_.load(path, engine_.state());
    return resumed;
  }

  const Config& config_;
  uint64_t fingerprint_;
  checkpoint::Store& store_;
  Engine& engine_;
  comm::Communicator& world_;
};

}  // namespace

ResumeState restore(const Config& config, uint64_t data_fingerprint, checkpoint::Store& store,
                    Engine& engine, comm::Communicator& world) {
  ResumeState resumed = Restorer(config, data_fingerprint, store, engine, world).run();
  engine.sync_parameters();
  return resumed;
}

}  // namespace braid::train
