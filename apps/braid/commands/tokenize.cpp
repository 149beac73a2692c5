#include "braid/base/error.h"
#include "braid/hf/python_helper.h"
#include "flags.h"

namespace braid::app {

int tokenize_command(Arguments arguments) {
  po::options_description options(
      "Tokenizes text, JSON lines and Parquet, from files, folders and globs. Run it again to go\n"
      "on after an interruption. BRAID_PYTHON names a Python that has transformers");
  auto add = options.add_options();
  add("tokenizer", text(), "A folder, or a name on the Hugging Face hub.");
  add("output", text(), "The folder for the shards and the tokenizer.");
  add("field", text()->default_value("text"), "The key or column that holds a row's text.");
  add("format", text()->default_value("auto"),
      "auto, or text: each file is one document, whatever it holds.");
  add("workers", po::value<int64_t>(), "Threads. By default, one for each core.");
  const auto values =
      take_options(arguments, "tokenize INPUT... --tokenizer NAME_OR_FOLDER --output DIR [OPTIONS]",
                   options, JsonFlag::No);
  if (!values) return 0;
  refuse_flags(arguments);
  const hf::TokenizeJob job{arguments,
                            text_of(*values, "tokenizer"),
                            text_of(*values, "output"),
                            text_of(*values, "field"),
                            text_of(*values, "format"),
                            values->count("workers") > 0 ? within(*values, "workers", 1, 1024) : 0};
  if (job.inputs.empty() || job.tokenizer.empty() || job.output.empty())
    throw InputError("give the inputs, --tokenizer and --output; see the command's --help");
  if (job.format != "auto" && job.format != "text")
    throw InputError("--format {}: expected auto or text", job.format);
  hf::exec_tokenize(job);
}

}  // namespace braid::app
