#include "braid/tools/sweep/sweep_file.h"

#include <set>

#include "braid/config/options.h"
#include "braid/config/values.h"

namespace braid::sweep {
namespace {

constexpr int64_t kMostRanks = int64_t{1} << 20;

void check_slurm(const Setting& setting) {
  const std::string option = setting.key.substr(setting.key.find('.') + 1);
  const std::set<std::string> own{"array", "chdir",  "dependency", "error",  "job-name",
                                  "nodes", "ntasks", "open-mode",  "output", "wrap"};
  if (own.contains(option)) throw InputError("the sweep decides that; ranks gives the job's size");
  if (option.starts_with('-') ||
      option.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-") != std::string::npos)
    throw InputError("expected a long option of sbatch without its --, such as ntasks-per-node");
  int64_t count = 0;
  if (option == "ntasks-per-node" || option == "cpus-per-task")
    read_integer(setting, 1, kMostRanks, count);
}

/// 400,000 and 0,001 would be two values each, and so would the 0,3 in "0,1, 0,3".
void refuse_commas_in_numbers(const std::vector<std::string_view>& items) {
  const auto is_digit = [](char c) { return c >= '0' && c <= '9'; };
  const bool has_spaces = std::any_of(items.begin() + 1, items.end(),
                                      [](std::string_view item) { return item.starts_with(' '); });
  for (size_t i = 1; i < items.size(); ++i) {
    const std::string_view item = items[i];
    if (items[i - 1].empty() || item.empty() || !is_digit(items[i - 1].back()) ||
        !is_digit(item[0]))
      continue;
    if (has_spaces || (item.size() > 1 && item[0] == '0' && is_digit(item[1]))) {
      throw InputError(
          "is {},{} one value or two? Write numbers like 0.5 and 400000, put a space after the "
          "comma between values, and quote a value that holds commas",
          trim(items[i - 1]), trim(item));
    }
  }
}

void check_value(Setting& value) {
  int64_t ranks = 0;
  if (value.key == "ranks") {
    blaming(value.quoted(), [&] { value.value = read_integer(value, 1, kMostRanks, ranks); });
  } else if (is_for_slurm(value.key)) {
    blaming(value.quoted(), [&] { check_slurm(value); });
  } else if (value.key == "run.dir") {
    throw InputError("{}: a sweep chooses each run.dir, within its --dir", value.origin);
  } else if (value.value.empty()) {
    check_known(value);
  } else {
    spelling_of(value);
  }
}

ValueList read_list(const Setting& setting) {
  const std::vector<std::string_view> items =
      blaming(setting.quoted(), [&] { return config::split_at_commas(setting.value); });
  if (items.size() > kMostRuns)
    throw InputError("{}: the sweep has more than {} runs", setting.origin, kMostRuns);
  ValueList list;
  blaming(setting.quoted(), [&] {
    if (items.empty()) return list.push_back(setting);
    refuse_commas_in_numbers(items);
    for (const std::string_view item : items) {
      if (trim(item).empty()) throw InputError("the list has an empty entry");
      list.push_back({setting.key, config::unquote(item), setting.origin, setting.folder});
    }
  });
  for (Setting& value : list) {
    try {
      check_value(value);
    } catch (const InputError& error) {
      if (value.value.find(',') == std::string::npos) throw;
      throw InputError("{}. Quotes make one value; write a list without them", error.what());
    }
  }
  return list;
}

void read_grid(const config::IniSection& section, SweepFile& sweep) {
  for (const Setting& setting : section.settings) {
    if (setting.key == "base") {
      blaming(setting.quoted(), [&] { read_path(setting, sweep.base); });
    } else if (setting.key == "scaling") {
      blaming(setting.quoted(), [&] {
        read_choice(setting, config::Choices<bool>{{"strong", false}, {"weak", true}},
                    sweep.is_weak);
      });
    } else {
      sweep.lists.push_back(read_list(setting));
    }
  }
}

void read_point(const config::IniSection& section, std::string_view name, SweepFile& sweep) {
  Point point{std::string(trim(name))};
  for (const Setting& setting : section.settings) point.lists.push_back(read_list(setting));
  sweep.points.push_back(std::move(point));
}

void read_slurm(const config::IniSection& section, SweepFile& sweep) {
  for (Setting setting : section.settings) {
    setting.key.insert(0, "slurm.");
    blaming(setting.quoted(), [&] {
      check_slurm(setting);
      sweep.slurm.emplace_back(setting).value = config::unquote(setting.value);
    });
  }
}

bool are_rivals(const ValueList& a, const ValueList& b) {
  const auto is_length = [](const ValueList& list) {
    return config::gives_length(list[0].key) && !list[0].value.empty();
  };
  return a[0].key == b[0].key || (is_length(a) && is_length(b));
}

void override_list(std::vector<ValueList>& lists, const ValueList& list) {
  const auto rival = std::find_if(lists.begin(), lists.end(),
                                  [&](const ValueList& other) { return are_rivals(other, list); });
  (rival == lists.end() ? lists.emplace_back() : *rival) = list;
}

/// Only sbatch's options could be so many, since no table lists them.
void limit_keys(const std::vector<config::IniSection>& sections) {
  constexpr size_t kMostKeys = 300;
  std::set<std::string_view> keys;
  for (const config::IniSection& section : sections) {
    for (const Setting& setting : section.settings) {
      keys.insert(setting.key);
      if (keys.size() > kMostKeys)
        throw InputError("{}: the sweep has more than {} keys", setting.origin, kMostKeys);
    }
  }
}

}  // namespace

SweepFile parse_sweep(std::string_view text, const std::filesystem::path& path,
                      const std::vector<Setting>& flags) {
  constexpr std::string_view kPoint = "point ";
  SweepFile sweep{path};
  const std::vector<config::IniSection> sections = config::parse_sections(text, path);
  limit_keys(sections);
  std::set<std::string> points;
  for (const config::IniSection& section : sections) {
    const std::string name = lowercase(section.name);
    if (name == "sweep") {
      read_grid(section, sweep);
    } else if (name == "slurm") {
      read_slurm(section, sweep);
    } else if (name.starts_with(kPoint)) {
      read_point(section, section.name.substr(kPoint.size()), sweep);
      if (const std::string& point = sweep.points.back().name; !points.insert(point).second)
        throw InputError("{}: there is already a point named {}", section.origin, point);
    } else if (!name.empty() || !section.settings.empty()) {
      throw InputError(
          "{}: a sweep file has the sections [sweep], [point NAME] and [slurm], with whole keys "
          "such as model.layers; a run's config goes in its base",
          name.empty() ? section.settings[0].origin : section.origin);
    }
  }
  if (sweep.base.empty())
    throw InputError("{}: [sweep] needs a base, the config that its runs start from",
                     path.string());
  if (sweep.points.empty()) sweep.points.emplace_back();
  for (const Setting& flag : flags) {
    const ValueList list = read_list(flag);
    override_list(sweep.lists, list);
    for (Point& point : sweep.points)
      std::erase_if(point.lists, [&](const ValueList& own) { return are_rivals(own, list); });
  }
  return sweep;
}

std::vector<const ValueList*> lists_of(const SweepFile& sweep, const Point& point) {
  std::vector<const ValueList*> lists;
  lists.reserve(sweep.lists.size() + point.lists.size());
  for (const ValueList& list : sweep.lists) lists.push_back(&list);
  for (const ValueList& list : point.lists) {
    const auto rival = std::find_if(lists.begin(), lists.end(), [&](const ValueList* other) {
      return are_rivals(*other, list);
    });
    (rival == lists.end() ? lists.emplace_back() : *rival) = &list;
  }
  return lists;
}

}  // namespace braid::sweep
