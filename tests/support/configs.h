#pragma once

#include "braid/train/config.h"

namespace braid::test {

/// Resolves the text of /project/small.ini, with flags written as "key=value" in /here.
inline train::Config config_of(const std::string& text,
                               const std::vector<std::string>& flags = {}) {
  std::vector<train::Setting> settings;
  for (const std::string& flag : flags) {
    const size_t equals = flag.find('=');
    settings.push_back({flag.substr(0, equals), flag.substr(equals + 1), "command line", "/here"});
  }
  return train::resolve(train::parse_ini(text, "/project/small.ini"), settings,
                        {"/project/small.ini"});
}

inline train::Config synthetic_config(const std::vector<std::string>& flags = {}) {
  return config_of("[data]\ntrain = synthetic\n", flags);
}

}  // namespace braid::test
