#pragma once

#include <algorithm>
#include <map>
#include <string_view>
#include <vector>

namespace fedagg {

// Entries that can be found by their `name`, and read in order of name. The text of a name must
// outlive its entry.
//
// Every round reads all entries, and reading them from a tree would cause a cache miss for each.
// But an insertion into a sorted vector is slow. So new entries wait in a tree until the next full
// read.
template <typename Entry>
class NameIndex {
 public:
  void Insert(const Entry& entry) { new_entries_.emplace(entry.name, entry); }

  // Returns null if there is no such entry. The pointer is valid until any other call.
  Entry* Find(std::string_view name) {
    if (const auto found = new_entries_.find(name); found != new_entries_.end()) {
      return &found->second;
    }
    const auto found = LowerBound(name);
    return found != sorted_.end() && found->name == name ? &*found : nullptr;
  }

  // The entry must exist.
  void Erase(std::string_view name) {
    if (new_entries_.erase(name) == 0) sorted_.erase(LowerBound(name));
  }

  template <typename Predicate>
  void EraseIf(Predicate should_erase) {
    MergeNewEntries();
    std::erase_if(sorted_, should_erase);
  }

  const std::vector<Entry>& Sorted() const {
    MergeNewEntries();
    return sorted_;
  }

 private:
  auto LowerBound(std::string_view name) {
    return std::ranges::lower_bound(sorted_, name, {}, &Entry::name);
  }

  void MergeNewEntries() const {
    for (const auto& [name, entry] : new_entries_) sorted_.push_back(entry);
    std::ranges::inplace_merge(sorted_, sorted_.end() - std::ssize(new_entries_), {}, &Entry::name);
    new_entries_.clear();
  }

  mutable std::vector<Entry> sorted_;
  mutable std::map<std::string_view, Entry> new_entries_;
};

}  // namespace fedagg
