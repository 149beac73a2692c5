#pragma once

#include <array>
#include <map>
#include <string>
#include <vector>

// A report, as data. page.js and charts.js draw it, and know nothing of training.

namespace braid::report {

/// Indices of colours in charts.js.
constexpr size_t kBlack = 6, kGrey = 7;

struct Series {
  std::string name;  ///< Series of one name share an entry in the legend.
  size_t colour = 0;
  /// line; fit and dashed, which have no dots; dots, ring, cross; or area and bar, which stack in
  /// their order.
  std::string style = "line";
  std::vector<std::array<double, 2>> points;
  std::string detail;                         ///< Replaces the name on hover and in the CSV.
  size_t dashes = 0;                          ///< The index of a line's pattern; 0 is solid.
  std::string dashes_name;                    ///< If given, the legend explains the pattern so.
  std::map<std::string, std::string> traits;  ///< What the page's filters select by.
  std::vector<std::array<double, 3>> band;    ///< Each x, with a least and a greatest y.
};

struct Scale {
  std::string label;
  bool is_log = false;
  std::vector<double> spans;      ///< Values that the axis shows, whatever the data.
  std::vector<double> ticks;      ///< If empty, the ticks are round numbers.
  std::vector<std::string> rows;  ///< If given, y is an index into these labels, from the top.
};

/// A square matrix, as a heat map.
struct Matrix {
  std::string label;
  std::vector<double> values;
};

struct Chart {
  std::string title;
  Scale x, y;
  std::vector<Series> series;
  std::vector<std::pair<double, std::string>> marks;  ///< Upright lines, and what begins there.
  /// Charts of one figure are shown one at a time. `choice` has the chart's entry in each menu.
  std::string figure;
  std::vector<std::string> choice;
  bool settles = false;  ///< The first tenth of each curve may lie beyond the y axis.
  std::vector<std::vector<Matrix>> matrices;  ///< Rows of them, in place of axes and series.
};

struct Section {
  std::string title;
  std::vector<std::string> notes;
  std::vector<std::vector<std::string>> table;  ///< The first row is the heading.
  std::vector<Chart> charts;
  std::vector<std::string> findings;  ///< Sentences for the top of the page.
  std::string needs;                  ///< What runs must have, or the section is left out.
};

/// Returns a self-contained HTML page. It opens with the sections' findings, and ends with the
/// needs of those that have neither a table nor a chart.
std::string render_page(const std::string& title, std::vector<Section> sections);

/// Whether a file that starts so is such a page.
bool is_page(std::string_view start);

}  // namespace braid::report
