#include "quality.h"

namespace seqassets::text {
namespace {

Verdict judge_page(const std::vector<RuleSet>& rule_sets, Page& page) {
  const auto judge = [&](const auto& rules) { return rules.judge(page); };
  for (const RuleSet& rules : rule_sets) {
    if (page.text().empty()) break;
    if (Verdict verdict = std::visit(judge, rules)) return verdict;
  }
  return page.text().empty() ? Verdict({"empty", ""}) : std::nullopt;
}

}  // namespace

Judged judge_rows(const std::vector<RuleSet>& rule_sets, const Column& rows, bool is_unspaced) {
  Judged judged;
  std::vector<std::string>& names = judged.rule_names;
  std::size_t size = 0;
  for (std::size_t row = 0; row < rows.size(); ++row) size += rows[row].bytes.size();
  judged.texts.reserve(size);
  Page page(is_unspaced);
  for (std::size_t row = 0; row < rows.size(); ++row) {
    page.open(rows[row].bytes);
    if (const Verdict verdict = judge_page(rule_sets, page)) {
      auto name = std::ranges::find(names, verdict->name);
      if (name == names.end()) name = names.insert(name, verdict->name);
      judged.broken_rules.push_back(static_cast<std::int32_t>(name - names.begin()));
      judged.texts += verdict->figure;
    } else {
      judged.broken_rules.push_back(-1);
      judged.texts += page.text();
      for (const auto& [kind, count] : page.edits()) judged.edits[kind] += count;
    }
    judged.text_offsets.push_back(std::ssize(judged.texts));
  }
  return judged;
}

}  // namespace seqassets::text
