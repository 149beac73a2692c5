#include "braid/run/run_folder.h"

#include "braid/base/file.h"
#include "braid/config/saved_config.h"
#include "braid/config/tokenizers.h"
#include "braid/hf/tokenizer.h"
#include "braid/hf/vocabulary.h"
#include "braid/run/status.h"

namespace braid::run {
namespace {

std::filesystem::path run_dir_in(const std::vector<Setting>& settings) {
  const auto found = std::ranges::find(settings, "run.dir", &Setting::key);
  return found == settings.end() ? "" : config::unquote(found->value);
}

}  // namespace

std::optional<std::filesystem::path> set_aside_earlier_run(const std::filesystem::path& dir) {
  std::optional<std::filesystem::path> aside;
  std::vector names{"config.ini", "metrics.jsonl", "status.json", "trace.json", "tensorboard"};
  if (std::filesystem::exists(dir / "status.json"))
    names.insert(names.end(), {"dump", "spikes"});  // Else the user's.
  for (const char* name : names) {
    if (!std::filesystem::exists(dir / name)) continue;
    for (int number = 1; !aside; ++number) {
      const std::filesystem::path folder = dir / fmt::format("earlier-{}", number);
      if (!std::filesystem::exists(folder) && std::filesystem::create_directory(folder))
        aside = folder;
    }
    std::filesystem::rename(dir / name, *aside / name);
  }
  return aside;
}

std::optional<std::filesystem::path> write_config(const std::filesystem::path& dir,
                                                  const std::string& text,
                                                  const std::string& checkpoint_config) {
  const std::filesystem::path file = dir / "config.ini";
  std::optional<std::filesystem::path> aside;
  if (std::filesystem::exists(file)) {
    const std::string found = read_file(file);
    if (found == text) return std::nullopt;
    // A link leads to a file of the user's, or of another run's.
    if (found != checkpoint_config || std::filesystem::is_symlink(file))
      aside = set_aside(file, ".earlier");
  }
  replace_file(file, text);
  return aside;
}

std::optional<std::filesystem::path> keep_tokenizer(const std::filesystem::path& dir,
                                                    const std::filesystem::path& source) {
  const std::filesystem::path kept = config::tokenizer_in_run(dir);
  if (source.empty())
    return hf::has_tokenizer(kept) ? std::optional(set_aside(kept, ".earlier")) : std::nullopt;
  const std::map<std::string, std::string> files = hf::read_tokenizer_files(source);
  if (hf::has_tokenizer(kept) && hf::read_tokenizer_files(kept) == files) return std::nullopt;
  const std::filesystem::path partial = temporary_name(kept);
  std::filesystem::remove_all(partial);
  for (const auto& [name, content] : files) {
    std::filesystem::create_directories((partial / name).parent_path());
    replace_file(partial / name, content);
  }
  std::optional<std::filesystem::path> aside;
  if (std::filesystem::exists(kept)) aside = set_aside(kept, ".earlier");
  commit_file(kept);
  return aside;
}

std::optional<std::filesystem::path> relocated_run(const std::filesystem::path& config_file) {
  const std::filesystem::path dir = std::filesystem::absolute(config_file).parent_path();
  if (config_file.filename() != "config.ini" || !std::filesystem::exists(dir / "status.json"))
    return std::nullopt;
  const std::filesystem::path named = run_dir_in(config::read_settings(config_file));
  std::error_code is_gone;
  if (!named.is_absolute() || std::filesystem::equivalent(named, dir, is_gone)) return std::nullopt;
  std::filesystem::path written = read_status(dir).run_dir;
  // The first release has it only in its checkpoints.
  if (written.empty()) {
    const Setting saved = config::settings_of_run(dir).value_or(config::Settings{})["run.dir"];
    written = config::unquote(saved.value);
  }
  return written.empty() || written == named ? std::optional(dir) : std::nullopt;
}

}  // namespace braid::run
