#include "config_arguments.h"

#include <algorithm>
#include <boost/program_options.hpp>
#include <sstream>

#include "braid/base/error.h"
#include "braid/base/text.h"
#include "braid/config/options.h"

namespace braid::app {
namespace {

namespace po = boost::program_options;

po::options_description key_options(const std::vector<std::string>& sources) {
  constexpr unsigned kColumns = 100;
  po::options_description keys("Keys, in the file's [section] or as flags", kColumns);
  for (const config::Option& option : config::options_with(sources)) {
    const std::string help =
        option.help +
        (option.fallback.empty() ? "" : fmt::format(" Default: {}.", option.fallback));
    keys.add_options()(option.key.c_str(), po::value<std::string>()->value_name("X"), help.c_str());
  }
  return keys;
}

/// Boost takes quadratic time, so it gets the words in pieces. No flag is parted from its value.
Arguments::const_iterator end_of_piece(Arguments::const_iterator first,
                                       Arguments::const_iterator end) {
  constexpr int kLeastWords = 256;
  for (auto word = first; word != end && *word != "--"; ++word) {
    const bool may_take_next = word->starts_with('-') && word->find('=') == std::string::npos;
    if (word - first >= kLeastWords && !may_take_next) return word + 1;
  }
  return end;
}

}  // namespace

po::parsed_options parse_words(Arguments words, const po::options_description& options) {
  for (std::string& word : words) {
    // Boost refuses --key=, which is how a flag restores a default.
    if (word.starts_with("--") && word.find('=') == word.size() - 1) word += ' ';
  }
  try {
    const int style = po::command_line_style::unix_style ^ po::command_line_style::allow_guessing;
    po::parsed_options all(&options, po::command_line_style::allow_long);
    for (auto first = words.cbegin(), last = first; first != words.cend(); first = last) {
      last = end_of_piece(first, words.cend());
      po::command_line_parser parser(Arguments(first, last));
      const auto piece = parser.options(options).style(style).allow_unregistered().run().options;
      all.options.insert(all.options.end(), piece.begin(), piece.end());
    }
    return all;
  } catch (const po::error& error) {
    throw InputError(error.what());
  }
}

ConfigArguments parse_config_arguments(const Arguments& arguments, std::string_view noun,
                                       MoreFiles more) {
  config::Settings named;
  for (const std::string& word : arguments) {
    if (word.starts_with("--")) named[word.substr(2, word.find('=') - 2)] = {};
  }
  const std::vector<po::option> parsed =
      parse_words(arguments, key_options(config::sources_in(named))).options;
  ConfigArguments result;
  Arguments files;
  for (const po::option& option : parsed) {
    const std::string value =
        option.value.empty() || option.value.front() == " " ? "" : option.value.front();
    if (option.string_key.empty()) {
      files.push_back(value);
    } else {
      // As in a file, a source's name is not case-sensitive.
      const bool is_of_source = !config::source_in(option.string_key).empty();
      result.flags.push_back({is_of_source ? lowercase(option.string_key) : option.string_key,
                              value, "command line", std::filesystem::current_path()});
      config::check_known(result.flags.back());
    }
  }
  if (files.empty()) throw InputError("no {} file given; see the command's --help", noun);
  if (files.size() > 1 && more == MoreFiles::No) {
    throw InputError("unexpected argument {} after the {} {}; write --section.key=value", files[1],
                     noun, files[0]);
  }
  result.file = files.front();
  result.more_files.assign(files.begin() + 1, files.end());
  return result;
}

bool asks_for_help(const Arguments& arguments) {
  return std::any_of(arguments.begin(), arguments.end(),
                     [](const std::string& word) { return word == "--help" || word == "-h"; });
}

std::string describe_keys() { return (std::ostringstream() << key_options({"NAME"})).str(); }

}  // namespace braid::app
