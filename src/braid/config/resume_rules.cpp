#include "braid/config/resume_rules.h"

#include "braid/base/error.h"
#include "braid/config/options.h"

namespace braid::config {

std::vector<std::string> check_resumable(const Config& config, const std::string& earlier) {
  Settings before;
  for (const Setting& setting : parse_ini(earlier, "the checkpoint's config")) {
    check_known(setting);
    before[setting.key] = setting;
  }
  const std::vector<std::string> sources = sources_in(before);
  if (!std::ranges::equal(sources, config.data.blend, {}, {}, &Config::Source::name)) {
    throw InputError("the run has other sources now; it had {}",
                     sources.empty() ? "only data.train" : join_list(sources));
  }
  std::vector<std::string> notices;
  for (const Option& option : options_of(config)) {
    // A key that is newer than the checkpoint had its default.
    const std::string was =
        before.contains(option.key) ? before[option.key].value : option.fallback;
    const std::string& now = config.spellings.at(option.key);
    const bool is_free = option.on_resume == OnResume::Free ||
                         (option.on_resume == OnResume::Rounds && !config.train.reproducible);
    const bool was_derived = option.derive && !before.contains(option.key);
    if (was == now || is_free || was_derived) continue;
    const auto file_name = [](const std::string& path) {
      return std::filesystem::path(unquote(path)).filename();
    };
    if (option.on_resume == OnResume::Movable && file_name(was) == file_name(now)) continue;
    const std::string change =
        fmt::format("{} was {} and is now {}", option.key, was.empty() ? "unset" : was,
                    now.empty() ? "unset" : now);
    if (option.on_resume == OnResume::Rounds) {
      notices.push_back(change +
                        ", so in spite of train.reproducible the bits change from here on");
    } else if (option.on_resume == OnResume::Notice) {
      if (option.key == "train.epochs") continue;  // train.steps has changed with it.
      notices.push_back(change + "; the learning rate follows the new length from here on");
    } else {
      throw InputError(change);
    }
  }
  return notices;
}

}  // namespace braid::config
