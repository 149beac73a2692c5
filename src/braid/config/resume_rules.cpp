#include "braid/config/resume_rules.h"

#include "braid/base/error.h"
#include "braid/config/saved_config.h"
#include "braid/data/skipped_batches.h"

namespace braid::config {
namespace {

Settings settings_of_checkpoint(const std::string& text) {
  Settings settings;
  for (const Setting& setting : parse_ini(text, "the checkpoint's config"))
    settings[setting.key] = setting;
  return settings;
}

std::string describe_change(const std::string& key, const std::string& was,
                            const std::string& now) {
  return fmt::format("{} was {} and is now {}", key, was.empty() ? "unset" : was,
                     now.empty() ? "unset" : now);
}

}  // namespace

std::string describe_rate_change(const Config& config, int64_t origin, const std::string& earlier,
                                 Reached reached) {
  const int64_t step = reached.step;
  if (step <= reached.schedule_origin || step >= config.train.steps) return "";
  const Config before = read_options(settings_of_checkpoint(earlier), {});
  const auto rate_before = [&](int64_t at) {
    return optim::learning_rate(before.schedule, std::min(at, before.train.steps),
                                before.train.steps, reached.schedule_origin);
  };
  const double last = rate_before(step);
  const double next = optim::learning_rate(config.schedule, step + 1, config.train.steps, origin);
  if (next == rate_before(step + 1)) return "";
  return fmt::format("the rate jumps from {:.3g} at step {} to {:.3g} at step {}{}", last, step,
                     next, step + 1,
                     last > 0 ? fmt::format(", a factor of {:.3g}", next / last) : "");
}

std::string describe_past_skips(const Config& config, const std::string& earlier, int64_t step) {
  const Config before = read_options(settings_of_checkpoint(earlier), {});
  const auto past = [&](const Config& of) {
    return data::SkippedBatches(of.data.skip_steps).through(step);
  };
  if (past(before) == past(config)) return "";
  const std::string key = "data.skip_steps";
  return fmt::format("{}, which changes the batches of the steps up to {}",
                     describe_change(key, before.spelling(key), config.spelling(key)), step);
}

std::vector<std::string> check_resumable(const Config& config, const std::string& earlier,
                                         Reached reached) {
  Settings before = settings_of_checkpoint(earlier);
  for (const auto& entry : before) check_known(entry.second);
  const std::vector<std::string> sources = sources_in(before);
  if (!std::ranges::equal(sources, config.data.blend, {}, {}, &Config::Source::name)) {
    throw InputError("the run has other sources now; it had {}",
                     sources.empty() ? "only data.train" : join_list(sources));
  }
  std::vector<std::string> notices;
  std::string jump = describe_rate_change(config, reached.schedule_origin, earlier, reached);
  for (const Option& option : options_of(config)) {
    // A key that is newer than the checkpoint had its default.
    const std::string was =
        before.contains(option.key) ? before[option.key].value : option.fallback;
    const std::string& now = config.spellings.at(option.key);
    const bool is_free = option.on_resume == OnResume::Free ||
                         option.on_resume == OnResume::Ahead ||
                         (option.on_resume == OnResume::Rounds &&
                          (!config.train.reproducible || ignores(config, option.key)));
    const bool was_derived = option.derive && !before.contains(option.key);
    if (mean_the_same(config, option.key, was, now) || is_free || was_derived) continue;
    const auto file_name = [](const std::string& path) {
      return std::filesystem::path(unquote(path)).filename();
    };
    if (option.on_resume == OnResume::Movable && file_name(was) == file_name(now)) continue;
    const std::string change = describe_change(option.key, was, now);
    if (option.on_resume == OnResume::Rounds) {
      notices.push_back(change +
                        ", so in spite of train.reproducible the bits change from here on");
    } else if (option.on_resume == OnResume::Notice) {
      // train.steps has changed with these.
      if (option.key == "train.epochs" || option.key == "train.flops") continue;
      notices.push_back(fmt::format("{}; the learning rate follows the new {} from here on", change,
                                    option.key == "optim.milestones" ? "milestones" : "length"));
      if (!jump.empty()) notices.back() += ", so " + std::exchange(jump, "");
    } else {
      throw InputError(change);
    }
  }
  return notices;
}

}  // namespace braid::config
