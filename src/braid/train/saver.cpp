#include "braid/train/saver.h"

#include "braid/base/file.h"
#include "braid/base/log.h"
#include "braid/base/units.h"
#include "braid/checkpoint/folder.h"

namespace braid::train {

using checkpoint::Folder;

Saver::Saver(const Config& config, checkpoint::Store& store, Engine& engine,
             const telemetry::SpikeDetector& spikes, int64_t saved_step, Callbacks callbacks)
    : config_(config),
      store_(store),
      engine_(engine),
      spikes_(spikes),
      callbacks_(std::move(callbacks)),
      step_(saved_step),
      started_at_(now_seconds()) {}

bool Saver::is_due(int64_t step) const {
  return config::is_multiple(step, config_.checkpoint.every) ||
         config::is_multiple(step, config_.checkpoint.keep_every);
}

bool Saver::is_overdue() const {
  const double minutes = config_.checkpoint.every_minutes;
  return minutes > 0 && now_seconds() - started_at_ >= 60 * minutes;
}

void Saver::start(const checkpoint::Header& header) {
  if (header.step == step_ || !config_.checkpoint.saves()) return;
  const double begin = now_seconds();
  finish();
  prune();
  callbacks_.follow_folder();
  step_ = header.step;
  const bool in_background = engine_.program().has_snapshot;
  // Only a program on the host can lack room for a snapshot.
  const Snapshot saved = in_background ? engine_.snapshot() : Snapshot{engine_.state()};
  store_.start_save(Folder::of_run(config_.run.dir).file(step_), header, saved.shards, saved.filled,
                    [callbacks = callbacks_, step = step_] {
                      callbacks.sync_log();
                      commit_file(Folder::of_run(callbacks.run_dir()).file(step));
                    });
  paused_seconds_ = now_seconds() - begin;
  if (!in_background) finish();
  started_at_ = now_seconds();
}

void Saver::finish() {
  if (!store_.is_saving()) return;
  const double begin = now_seconds();
  const double seconds = store_.finish_save();
  paused_seconds_ += now_seconds() - begin;
  has_saved_ = true;
  if (!callbacks_.on_saved) return;
  // Released copies of train.sbatch read the beginning of this line.
  callbacks_.on_saved(
      step_, fmt::format("saved {} in {:.2f} s, for which training waited {:.2f} s",
                         Folder::of_run("").file(step_).string(), seconds, paused_seconds_));
}

void Saver::prune() {
  if (spikes_.history().not_finite > 0) return;
  if (!std::exchange(has_saved_, false) || !callbacks_.on_saved || !config_.checkpoint.saves())
    return;
  store_.in_background(
      [run_dir = callbacks_.run_dir, rules = config_.checkpoint, spared = spikes_.kept_steps()] {
        try {
          Folder::of_run(run_dir()).prune(rules.keep, rules.keep_every, spared);
        } catch (const std::exception& error) {
          log_warning(fmt::format("old checkpoints were not deleted: {}", error.what()));
        }
      });
}

}  // namespace braid::train
