#include "braid/checkpoint/inspect.h"

#include <iostream>
#include <nlohmann/json.hpp>

#include "braid/base/error.h"
#include "braid/base/text.h"
#include "braid/base/units.h"
#include "braid/checkpoint/folder.h"
#include "braid/config/ini.h"
#include "braid/config/saved_tensors.h"
#include "flags.h"

namespace braid::app {
namespace {

using checkpoint::Inspection;

struct Summary {
  int64_t parameters = 0;
  int64_t unchecked = 0;
  std::vector<std::string> faults;

  explicit Summary(const Inspection& inspection) {
    for (const Inspection::Tensor& tensor : inspection.tensors) {
      int64_t size = 1;
      for (const int64_t extent : tensor.sizes) size *= extent;
      if (tensor.path.starts_with("params/")) parameters += size;
      if (!tensor.fault.empty()) faults.push_back(tensor.fault);
      if (tensor.fault.empty() && !tensor.has_checksum) ++unchecked;
    }
  }
};

void print_json(const std::filesystem::path& path, const Inspection& inspection,
                const Summary& summary) {
  nlohmann::ordered_json json{{"path", path.string()},
                              {"format_version", inspection.format_version},
                              {"step", inspection.header.step},
                              {"parameters", summary.parameters},
                              {"faults", summary.faults},
                              {"without_checksum", summary.unchecked},
                              {"config", inspection.header.config}};
  if (!inspection.averaged_steps.empty()) json["averaged_steps"] = inspection.averaged_steps;
  for (const Inspection::Tensor& tensor : inspection.tensors)
    json["tensors"][tensor.path] = tensor.sizes;
  std::cout << json.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace) << '\n';
}

void print_main_settings(const std::vector<Setting>& settings) {
  const auto value_of = [&](const std::string& key) {
    const auto found = std::ranges::find(settings, key, &Setting::key);
    return found == settings.end() ? "" : found->value;
  };
  for (const Setting& setting : settings) {
    const std::string& key = setting.key;
    if (key.starts_with("model.") || key.starts_with("source.") || key == "data.train" ||
        key == "train.steps" || (key.starts_with("mla.") && value_of("model.attention") == "mla") ||
        (key.starts_with("moe.") && value_of("moe.experts") != "0"))
      fmt::print("{} = {}\n", key, setting.value);
  }
}

void print_text(const std::filesystem::path& path, const Inspection& inspection,
                const Summary& summary) {
  fmt::print("{}\nstep {}, {} parameters, {} in format {}\n\n", path.string(),
             inspection.header.step, format_count(static_cast<double>(summary.parameters)),
             format_bytes(static_cast<int64_t>(std::filesystem::file_size(path))),
             inspection.format_version);
  print_main_settings(config::parse_ini(inspection.header.config, path));
  const int64_t good =
      std::ssize(inspection.tensors) - summary.unchecked - std::ssize(summary.faults);
  fmt::print("\n{} of {} match their checksums{}\n", good,
             counted(std::ssize(inspection.tensors), "tensor"),
             summary.unchecked > 0 ? fmt::format(", and {} have none", summary.unchecked) : "");
  if (!inspection.averaged_steps.empty())
    fmt::print("it is the mean of steps {}, with no optimizer state\n", inspection.averaged_steps);
  for (const std::string& fault : summary.faults) fmt::print("damaged: {}\n", fault);
}

}  // namespace

int inspect_command(Arguments arguments) {
  const auto values =
      take_options(arguments, "inspect CHECKPOINT [--json]",
                   po::options_description(
                       "Describes a checkpoint, or a run's newest, and verifies every tensor"));
  if (!values) return 0;
  if (arguments.size() != 1)
    throw InputError("give one checkpoint, or a run's folder; see the command's --help");
  const std::filesystem::path path = checkpoint::find_checkpoint(arguments[0]);
  Inspection inspection = checkpoint::inspect(path);
  config::add_missing_tensors(inspection, path);
  const Summary summary(inspection);
  (values->count("json") > 0 ? print_json : print_text)(path, inspection, summary);
  std::fflush(stdout);
  if (!summary.faults.empty())
    throw InputError("{} is damaged: {}", path.string(), summary.faults.front());
  return 0;
}

}  // namespace braid::app
