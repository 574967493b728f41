#pragma once

#include <set>
#include <string_view>

namespace midi {

// What was amiss in a file that still gave a piece. Each entry is a string literal.
using Warnings = std::set<std::string_view>;

inline constexpr std::string_view kUnclosedNotes = "notes that never end were dropped";
inline constexpr std::string_view kNotesPastBar = "notes that round past their bar were dropped";

}  // namespace midi
