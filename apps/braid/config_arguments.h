#pragma once

#include <filesystem>
#include <string>

#include "braid/train/ini.h"
#include "commands.h"

namespace braid::app {

/// CONFIG [--section.key=value ...]
struct ConfigArguments {
  std::filesystem::path file;
  std::vector<train::Setting> flags;
};

ConfigArguments parse_config_arguments(const Arguments& arguments);

bool asks_for_help(const Arguments& arguments);

/// Every key, with its default and meaning.
std::string describe_keys();

}  // namespace braid::app
