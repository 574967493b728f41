// JSON Lines whose types are known, straight into columns.
#pragma once

#include <string_view>

#include "column.h"

namespace seqassets::json {

// Adds the value on each line of `text`, which is UTF-8 and ends with a line feed.
//
// Gives false, and leaves `root` unfit for use, at anything that needs a closer look: broken JSON,
// a new or repeated key, a value that its column cannot hold exactly, or an empty record.
bool parse_lines(std::string_view text, Column& root);

}  // namespace seqassets::json
