#pragma once

#include <map>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <span>
#include <string>

// The fields of config.json, and the config keys that mean the same.

namespace braid::hf {

/// Config keys, such as "model.layers", each with its value.
using KeyValues = std::map<std::string, std::string>;

/// The value of a key that holds a whole number.
int64_t count_in(const KeyValues& keys, const std::string& key);

/// Turns a field's value into a key's, and back. Both see the model's other keys: `read` sees those
/// of the earlier fields.
struct Conversion {
  /// Gives nothing where the field leaves the key as it is. Its Error says what is wrong.
  std::optional<std::string> (*read)(const nlohmann::json& value, const KeyValues& keys);
  nlohmann::json (*write)(const std::string& value, const KeyValues& keys);
  bool takes_null = false;  ///< Otherwise null stands for the field's default.
};

struct Field {
  const char* name;
  const char* key;
  Conversion conversion;

  /// Sets the key from `saved`, or from `defaults` where that lacks the field.
  void read(const nlohmann::json& saved, const nlohmann::json& defaults, KeyValues& keys) const;
  void write(const KeyValues& keys, nlohmann::json& saved) const;
};

/// The fields of all model types. Of two with one key, the later overrules the earlier.
std::span<const Field> model_fields();
/// The fields of rope_parameters, for all types of RoPE.
std::span<const Field> rope_fields();

}  // namespace braid::hf
