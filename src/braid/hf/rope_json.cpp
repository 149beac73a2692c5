#include "braid/hf/rope_json.h"

#include <nlohmann/json.hpp>

#include "braid/base/error.h"
#include "braid/hf/json_file.h"

namespace braid::hf {
namespace {

using nlohmann::json;

constexpr const char* kOriginalLength = "original_max_position_embeddings";

/// Which of `rope_fields` a type of RoPE has, each with transformers' default.
json fields_of_rope(const json& type, const KeyValues& keys) {
  static const json types = R"({
    "default": {},
    "llama3": {"factor": null, "original_max_position_embeddings": null,
               "low_freq_factor": null, "high_freq_factor": null},
    "yarn": {"factor": null, "original_max_position_embeddings": null,
             "beta_slow": 1, "beta_fast": 32, "truncate": true, "attention_factor": 0}})"_json;
  if (!type.is_string() || !types.contains(type.get<std::string>())) {
    throw Error(
        "its rope_type is {}, which Braid does not compute; it has default, llama3 and yarn",
        excerpt(type));
  }
  json fields = types[type.get<std::string>()];
  fields["rope_theta"] = 10'000;
  if (keys.at("model.attention") == "mla" && type != "default") fields["mscale_all_dim"] = 0;
  return fields;
}

/// rope_scaling replaces all of rope_parameters, and the top level fills the gaps.
json rope_in(const json& saved, int64_t context_length, std::vector<std::string>& warnings) {
  const json& scaling = field_of(saved, "rope_scaling");
  const json& parameters = field_of(saved, "rope_parameters");
  const char* name = scaling.empty() ? "rope_parameters" : "rope_scaling";
  const json& group = field_of(saved, name);
  if (!group.empty() &&
      (!group.is_object() || std::any_of(group.begin(), group.end(),
                                         [](const json& value) { return value.is_object(); })))
    throw Error("its {} is {}, which Braid does not compute", name, excerpt(group));
  if (!scaling.empty() && !parameters.empty() && scaling != parameters)
    warnings.emplace_back(
        "its rope_scaling replaces all of its rope_parameters, as in transformers");
  json rope = json::object();
  for (const auto& [field, value] : group.items()) {
    if (!value.is_null()) rope[field] = value;
  }
  rope.emplace("rope_type", rope.value("type", json("default")));
  rope.emplace("rope_theta", field_of(saved, "rope_theta"));
  if (!field_of(saved, kOriginalLength).is_null()) rope[kOriginalLength] = saved[kOriginalLength];
  rope.emplace(kOriginalLength, context_length);
  return rope;
}

/// Derives what transformers derives. A field that is 0 counts as absent there.
void complete_yarn(json& rope, int64_t context_length) {
  const auto number = [&](const char* name) {
    const json& value = field_of(rope, name);
    if (!value.is_null() && !value.is_number())
      throw Error("its {} is {}, which is no number", name, excerpt(value));
    return value.is_null() ? 0 : value.get<double>();
  };
  for (const char* name : {"beta_slow", "beta_fast"}) {
    if (number(name) == 0) rope.erase(name);
  }
  if (rope.contains("attention_factor") && number("attention_factor") == 0)
    throw Error("its attention_factor is 0, and must be above that");
  rope.emplace("factor", static_cast<double>(context_length) / number(kOriginalLength));
  if (number("mscale") == 0 || number("mscale_all_dim") == 0) return;
  const Rope scaled{.factor = number("factor")};
  rope.emplace("attention_factor",
               scaled.mscale(number("mscale")) / scaled.mscale(number("mscale_all_dim")));
}

}  // namespace

void read_rope(const json& saved, int64_t context_length, KeyValues& keys,
               std::vector<std::string>& warnings) {
  json rope = rope_in(saved, context_length, warnings);
  if (const json part = rope.value("partial_rotary_factor", json(1)); part != 1) {
    throw Error("its partial_rotary_factor is {}, which Braid does not compute; it has only 1",
                excerpt(part));
  }
  const bool is_yarn = rope["rope_type"] == "yarn";
  if (is_yarn) complete_yarn(rope, context_length);
  keys["model.rope_type"] = is_yarn ? "yarn" : "auto";
  keys["model.rope_factor"] = "1";
  const json fields = fields_of_rope(rope["rope_type"], keys);
  for (const Field& field : rope_fields()) {
    if (fields.contains(field.name)) field.read(rope, fields, keys);
  }
}

void write_rope(const Rope& rope, const KeyValues& keys, json& saved) {
  const json type = rope.type == RopeType::Yarn ? "yarn" : rope.factor != 1 ? "llama3" : "default";
  const json fields = fields_of_rope(type, keys);
  json scaling{{"rope_type", type}};
  for (const Field& field : rope_fields()) {
    if (fields.contains(field.name)) field.write(keys, scaling);
  }
  for (const char* optional : {"attention_factor", "mscale_all_dim"}) {
    if (field_of(scaling, optional) == 0) scaling.erase(optional);
  }
  saved["rope_theta"] = scaling["rope_theta"];
  scaling.erase("rope_theta");
  if (type != "default") saved["rope_scaling"] = scaling;
}

}  // namespace braid::hf
