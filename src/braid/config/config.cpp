#include "braid/config/config.h"

#include <fcntl.h>

#include <cmath>
#include <numeric>
#include <set>

#include "braid/base/error.h"
#include "braid/base/file.h"
#include "braid/base/text.h"
#include "braid/checkpoint/average.h"
#include "braid/comm/transport.h"
#include "braid/config/initial_model.h"
#include "braid/config/options.h"
#include "braid/config/saved_config.h"
#include "braid/config/tokenizers.h"
#include "braid/model/weight_list.h"

namespace braid::config {
namespace {

size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char c : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j <= b.size(); ++j) {
      const size_t best =
          std::min({row[j] + 1, row[j - 1] + 1, diagonal + (c == b[j - 1] ? 0 : 1)});
      diagonal = std::exchange(row[j], best);
    }
  }
  return row.back();
}

std::string_view name_in_section(std::string_view key) { return key.substr(key.rfind('.') + 1); }

/// Advice about a mistake in `text` that a reader cannot see, or would not suspect.
std::string_view hint_about(std::string_view text) {
  if (text.find("\xC2\xA0") != std::string_view::npos) return " (it holds a no-break space)";
  if (text.starts_with("\xE2\x80\x9C") || text.starts_with("\xE2\x80\x98"))
    return " (its quotes are curly)";
  const bool is_number = text.find_first_not_of("0123456789+-eE.,\"' ") == std::string_view::npos;
  return is_number && text.find(',') != std::string_view::npos
             ? " (a comma is no decimal point, and does not group digits)"
             : "";
}

/// The option that `setting` names. An unknown key is an InputError that suggests the closest.
Option option_for(const Setting& setting) {
  const std::string source = source_in(setting.key);
  if (setting.key.starts_with("source.") &&
      (source.empty() ||
       source.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_-") != std::string::npos)) {
    throw InputError(
        "{}: {} needs a source's name of small letters, digits, - and _, as in [source web] or "
        "--source.web.weight",
        setting.origin, setting.key);
  }
  const std::vector<Option> of_source =
      source.empty() ? std::vector<Option>{} : options_of_source(source);
  const std::vector<Option>& known = source.empty() ? options() : of_source;
  const auto found = std::ranges::find(known, setting.key, &Option::key);
  if (found != known.end()) return *found;
  std::string advice = "'braid train --help' lists the keys";
  size_t closest = 4;
  for (const Option& option : known) {
    const bool misplaced = name_in_section(option.key) == name_in_section(setting.key);
    const size_t distance =
        std::min<size_t>(edit_distance(option.key, setting.key), misplaced ? 3 : 4);
    if (distance < closest) advice = fmt::format("did you mean {}?", option.key);
    closest = std::min(closest, distance);
  }
  throw InputError("{}: unknown key {}{}; {}", setting.origin, setting.key, hint_about(setting.key),
                   advice);
}

/// Whether a setting of the key `later` replaces one of `earlier`, since both say the same thing.
bool replaces(const std::string& later, const std::string& earlier) {
  if (later == "data.train") return !source_in(earlier).empty();
  if (!source_in(later).empty() && later.ends_with(".train"))
    return earlier == "data.train" || earlier == "data.valid";
  return gives_length(later) && gives_length(earlier);
}

/// Lays a file's settings, or the flags, over the earlier ones.
void overlay(Settings& settings, const std::vector<Setting>& layer) {
  for (const Setting& setting : layer) {
    check_known(setting);
    if (setting.value.empty()) continue;
    std::erase_if(settings, [&](const auto& entry) { return replaces(setting.key, entry.first); });
  }
  for (const Setting& setting : layer) settings[setting.key] = setting;
}

/// Stores the value, and returns its normal spelling.
std::string read_option(const Option& option, const Setting& setting, Config& config) {
  try {
    return option.read(setting, config);
  } catch (const InputError& error) {
    throw InputError("{}: {}{}", setting.quoted(), error.what(), hint_about(setting.value));
  }
}

/// The option's setting in `given`, or else its default after the earlier options of `config`.
Setting setting_for(const Option& option, const Settings& given, const Config& config,
                    const Surroundings& surroundings) {
  if (const auto found = given.find(option.key); found != given.end()) return found->second;
  return {option.key, option.derive ? option.derive(config, surroundings) : option.fallback,
          "by default", std::filesystem::current_path()};
}

std::filesystem::path run_dir_of(const Settings& given, const Surroundings& surroundings) {
  return unquote(spelling_of(setting_for(option_for({"run.dir"}), given, {}, surroundings)));
}

/// The config in the checkpoint that the job will resume from, where it may decide a value.
std::optional<Settings> resumed_settings(const Settings& given, const Surroundings& surroundings) {
  if (!surroundings.trains || (!given.contains("train.init") && !given.contains("run.dir")))
    return std::nullopt;
  return settings_of_run(run_dir_of(given, surroundings));
}

Config read_checked(const Settings& given, const Surroundings& surroundings) {
  Config config = read_options(given, surroundings);
  if (config.data.train.empty() && config.data.blend.empty()) {
    throw InputError("{}: data.train is not set; give it files, folders or globs, or synthetic",
                     surroundings.config_file.string());
  }
  check_together(config, given);
  return config;
}

void refuse_branch_of_average(const Settings& given) {
  if (!checkpoint::is_average(path_in(given, "train.branch"))) return;
  throw InputError("{}: an average has no optimizer state; start from it with train.init",
                   given.at("train.branch").quoted());
}

/// Gives train.steps the value that train.epochs or train.flops means. A run's config.ini has both.
void count_steps(Settings& given, const Config& config, const Surroundings& surroundings,
                 bool is_saved, std::vector<std::string>& warnings) {
  const std::string key = config.train.epochs > 0 ? "train.epochs" : "train.flops";
  const double sequences =
      config.train.epochs > 0
          ? config.train.epochs * static_cast<double>(surroundings.count_epoch(config))
          : config.train.flops / model::flops_per_token(config.model, config.data.seq_len) /
                static_cast<double>(config.data.seq_len);
  // 1.1 epochs of 100 sequences are 110, and not a hair more.
  const double steps =
      std::ceil(sequences / static_cast<double>(config.train.global_batch) * (1 - 1e-15));
  const Setting counted{"train.steps", fmt::format("{:.0f}", steps), given.at(key).origin};
  if (given.contains(counted.key) && counted.value != config.spellings.at(counted.key)) {
    const std::string clash = fmt::format("{}, but {} gives the run's length as {}",
                                          given.at(counted.key).quoted(), key, counted.value);
    if (!is_saved) throw InputError("{}; keep one", clash);
    warnings.push_back(clash);
  }
  given[counted.key] = counted;
}

}  // namespace

std::string source_in(std::string_view key) {
  constexpr std::string_view kPrefix = "source.";
  const size_t end = key.rfind('.');
  if (!key.starts_with(kPrefix) || end < kPrefix.size()) return "";
  return std::string(key.substr(kPrefix.size(), end - kPrefix.size()));
}

std::vector<std::string> sources_in(const Settings& settings) {
  std::set<std::string> names;
  for (const auto& entry : settings) names.insert(source_in(entry.first));
  names.erase("");
  return {names.begin(), names.end()};
}

std::vector<Option> options_of(const Config& config) {
  std::vector<std::string> names(config.data.blend.size());
  std::ranges::transform(config.data.blend, names.begin(), &Config::Source::name);
  return options_with(names);
}

void check_known(const Setting& setting) { option_for(setting); }

std::string spelling_of(const Setting& setting) {
  Config scratch;
  return read_option(option_for(setting), setting, scratch);
}

std::filesystem::path path_in(const Settings& settings, const std::string& key) {
  return settings.contains(key) ? unquote(spelling_of(settings.at(key))) : "";
}

Config read_options(const Settings& given, const Surroundings& surroundings) {
  Config config;
  for (const Option& option : options_with(sources_in(given))) {
    config.spellings[option.key] =
        read_option(option, setting_for(option, given, config, surroundings), config);
  }
  return config;
}

double Config::Comm::timeout_seconds() const { return timeout > 0 ? timeout : comm::kNever; }

std::string read_config_text(const std::filesystem::path& file) {
  constexpr size_t kMostBytes = size_t{1} << 20;
  std::string text;
  try {
    text = File(file, O_RDONLY).read_all(kMostBytes);
  } catch (const Error& error) {
    throw InputError(error.what());
  }
  if (text.size() > kMostBytes)
    throw InputError("{} is larger than 1 MiB, so it is no config", file.string());
  if (const std::optional<int64_t> line = first_line_not_utf8(text)) {
    throw InputError("{}:{}: this is not UTF-8 text; if the file is a config, save it as UTF-8",
                     file.string(), *line);
  }
  return text;
}

Config resolve(const std::vector<Setting>& file, const std::vector<Setting>& flags,
               const Surroundings& surroundings) {
  Settings given;
  overlay(given, file);
  const Settings in_file = given;
  overlay(given, flags);
  for (const Setting& flag : flags) {
    if (flag.value.empty() && given[flag.key].value.empty()) given.erase(flag.key);
  }
  const std::optional<Settings> resumed = resumed_settings(given, surroundings);
  if (!resumed) refuse_branch_of_average(given);
  const Settings defaults = spelt_out_defaults(in_file, flags, resumed, surroundings);
  for (const auto& [key, setting] : defaults) given.erase(key);
  Adoption adoption = adopt_initial_model(given, flags, resumed, surroundings.trains);
  adopt_tokenizer_size(given, run_dir_of(given, surroundings), adoption.warnings);
  Config config = read_checked(given, surroundings);
  if (config.train.counts_steps() && surroundings.count_epoch) {
    count_steps(given, config, surroundings, is_written_by_run(in_file), adoption.warnings);
    config = read_checked(given, surroundings);
  }
  config.train.threads_are_given = given.contains("train.threads");
  config.model.is_widened =
      adoption.is_plain && config.model.residual != model::ResidualForm::Plain;

  config.warnings = std::move(adoption.warnings);
  for (const auto& [key, setting] : defaults) {
    const std::string& now = config.spellings.at(key);
    if (given.contains(key) || now == spelling_of(setting) || ignores(config, key)) continue;
    config.warnings.push_back(fmt::format(
        "{} is the default for that run, so it follows the flags to {}", setting.quoted(), now));
  }
  for (const std::string& warning : warnings_about_edits(in_file, config, flags, surroundings))
    config.warnings.push_back(warning);
  return config;
}

Config resolve_saved(const std::string& text, const std::filesystem::path& origin,
                     const std::vector<Setting>& flags) {
  std::vector<Setting> saved = parse_ini(text, origin);
  std::erase_if(saved, [](const Setting& setting) {
    return setting.key == "train.init" || setting.key == "train.branch" ||
           setting.key == "run.tensorboard";
  });
  return resolve(saved, flags, {origin});
}

std::string to_ini(const Config& config) {
  std::string text;
  std::string section;
  for (const Option& option : options_of(config)) {
    if (section != option.section()) {
      section = option.section();
      text += fmt::format("{}[{}]\n", text.empty() ? "" : "\n", section);
    }
    // A token budget, if there is one, decides the steps, also for another batch size.
    if (option.key == "train.steps" && config.train.tokens > 0) text += "# ";
    const std::string& value = config.spellings.at(option.key);
    text += fmt::format("{} ={}{}\n", name_in_section(option.key), value.empty() ? "" : " ", value);
  }
  return text;
}

}  // namespace braid::config
