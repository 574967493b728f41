// Going through rows in order, and finding for each the earlier rows that are nearly the same.
#pragma once

#include <unordered_map>

#include "signatures.h"

namespace seqassets::text {

struct Match {
  // The row that this one is a near-duplicate of, if any, and their exact Jaccard similarity.
  std::optional<std::size_t> kept_row;
  double similarity = 0;
  // Whether the row was kept without a look at every row that its bands proposed.
  bool is_partial = false;
};

class NearDuplicateFinder {
 public:
  NearDuplicateFinder(const Column& rows, std::size_t ngram, std::size_t band_size,
                      double threshold);

  // Drops the next row if a kept row is like it.
  Match judge_next();
  // Keeps the next row whatever it is like, so that later rows are compared with it.
  void keep_next();
  // The most similar kept row among those that the next row's bands propose. The row is not kept.
  Match nearest_next();

  // In place of those two, joins the next row's cluster with that of every row that is like it.
  // False if it was not compared with every row that its bands proposed.
  bool join_next();
  // The first row of a joined row's cluster, so far.
  std::uint32_t first_of_cluster(std::size_t row);

 private:
  // What one row knows of the earlier rows that share one of its bands. Both hold a row's number
  // plus 1, or 0 for none.
  struct Link {
    // At first the last such row. Once the row is judged, the last such row that was kept.
    std::uint32_t previous = 0;
    // Once the row is judged, the shortest such row that was kept. Where rows share a template, it
    // is the most like all the others, so it must be found however far back it lies.
    std::uint32_t shortest = 0;
  };

  struct Candidate {
    double similarity;
    std::size_t row;
  };

  Link& link(std::size_t band, std::size_t row) { return links_[band * rows_.size() + row]; }
  Sketch sketch(std::size_t row) const { return sketches_[row]; }

  void link_band(std::size_t band, std::span<const Hash> values);
  std::size_t start_row();
  void start_chains(std::size_t row, std::size_t rounds);
  void propose();
  void rank_by_sketch(std::size_t row, std::size_t most);
  double exact_similarity(std::size_t row, std::size_t kept_row);
  void read_distinct_shingles(std::size_t row, HashSet& set);
  const Hashes& kept_shingles(std::size_t row);

  const Column& rows_;
  Sketches sketches_;
  std::vector<Link> links_;
  std::size_t ngram_, band_count_;
  double threshold_;
  std::vector<bool> is_kept_;
  // For each joined row, an earlier row of its cluster, or itself if it is the first.
  std::vector<std::uint32_t> parents_;

  std::unordered_map<std::size_t, Hashes> cache_;
  std::size_t cached_bytes_ = 0;

  // These hold nothing from one row to the next. They are members to spare allocations.
  std::vector<std::size_t> proposed_;
  std::vector<std::pair<std::size_t, std::uint32_t>> chains_;
  std::vector<Candidate> candidates_;
  HashSet seen_rows_, own_set_, other_set_;
  Hashes shingles_;
  std::optional<std::size_t> own_count_;  // Of the distinct shingles, once `own_set_` has them.
};

}  // namespace seqassets::text
