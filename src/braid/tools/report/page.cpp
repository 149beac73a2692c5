#include "braid/tools/report/page.h"

#include <boost/algorithm/string/replace.hpp>
#include <cmath>
#include <nlohmann/json.hpp>

namespace braid::report {
namespace {

constexpr std::string_view kPage =
#include "page.html.inc"
    ;
constexpr std::string_view kScript =
#include "charts.js.inc"
#include "page.js.inc"
    ;

void drop_what_is_empty(Section& section) {
  for (Chart& chart : section.charts) {
    for (Series& series : chart.series) {
      std::erase_if(series.points, [&](const std::array<double, 2>& point) {
        return !std::isfinite(point[0] + point[1]) || (chart.x.is_log && point[0] <= 0) ||
               (chart.y.is_log && point[1] <= 0);
      });
      std::erase_if(series.band, [&](const std::array<double, 3>& range) {
        return !std::isfinite(range[0] + range[1] + range[2]) ||
               (chart.x.is_log && range[0] <= 0) || (chart.y.is_log && range[1] <= 0);
      });
    }
    std::erase_if(chart.series, [](const Series& series) { return series.points.empty(); });
  }
  std::erase_if(section.charts,
                [](const Chart& chart) { return chart.series.empty() && chart.matrices.empty(); });
}

}  // namespace

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Series, name, colour, style, points, detail, dashes, dashes_name,
                                   traits, band)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Scale, label, is_log, spans, ticks, rows)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Matrix, label, values)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Chart, title, x, y, series, marks, figure, choice, settles,
                                   matrices)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Section, title, notes, table, charts)

std::string render_page(const std::string& title, std::vector<Section> sections) {
  std::vector<std::string> findings;
  std::vector<Section> shown;
  Section left_out{"Left out", {}, {{"Section", "Needs"}}};
  for (Section& section : sections) {
    drop_what_is_empty(section);
    findings.insert(findings.end(), section.findings.begin(), section.findings.end());
    if (section.charts.empty() && section.table.size() < 2) {
      left_out.table.push_back({section.title, section.needs});
    } else {
      shown.push_back(std::move(section));
    }
  }
  if (left_out.table.size() > 1) shown.push_back(std::move(left_out));
  const nlohmann::json report{
      {"title", title}, {"version", BRAID_VERSION}, {"findings", findings}, {"sections", shown}};
  std::string data = report.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  boost::replace_all(data, "<", "\\u003c");  // No name can end the script that it lies in.
  std::string page(kPage);
  boost::replace_first(page, "{{script}}", kScript);
  boost::replace_first(page, "{{report}}", data);
  return page;
}

bool is_page(std::string_view start) {
  return start.find("<title>Braid report</title>") != std::string_view::npos;
}

}  // namespace braid::report
