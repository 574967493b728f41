#pragma once

#include <set>
#include <stdexcept>
#include <string_view>

namespace midi {

// A file or record gives no piece. The message is a short reason, fit to group rejects by.
struct Unreadable : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Stored columns hold something that no parser writes.
struct Damaged : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// The caller asked for something impossible. The message says what to change.
struct BadRequest : std::runtime_error {
  using std::runtime_error::runtime_error;
};

inline void expect_intact(bool holds, const char* otherwise) {
  if (!holds) [[unlikely]]
    throw Damaged(otherwise);
}

// What was amiss in a file that still gave a piece. Each entry is a string literal.
using Warnings = std::set<std::string_view>;

inline constexpr std::string_view kUnclosedNotes = "notes that never end were dropped";
inline constexpr std::string_view kNotesPastBar = "notes that round past their bar were dropped";

}  // namespace midi
