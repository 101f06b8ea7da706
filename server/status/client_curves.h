#pragma once

#include <map>
#include <set>
#include <string>

#include "server/coordinator/records.h"
#include "server/status/curve.h"

namespace fedagg {

// The loss and the metrics that single clients reported, by round. Its memory does not depend on
// the number of clients or rounds.
class ClientCurves {
 public:
  // The first clients that report a figure get curves.
  static constexpr size_t kMaxFirstClients = 40;
  // So do this many later clients, from the round in which their loss is at least kHighLossFactor
  // times the median loss.
  static constexpr size_t kMaxHighLossClients = 10;
  static constexpr double kHighLossFactor = 10;
  // The most metrics from the evaluations, and the most from the fits.
  static constexpr size_t kMaxMetrics = 4;

  // `index` is the record's position in rounds.jsonl. A failed attempt adds nothing.
  void Add(const RoundRecord& record, size_t index);

  // By the figure's name, and then by the client's name. No curve is empty.
  const std::map<std::string, std::map<std::string, Curve>>& curves() const { return curves_; }

  bool has_left_out_clients() const { return has_left_out_clients_; }
  bool has_left_out_metrics() const { return has_left_out_metrics_; }

 private:
  void ChooseMetrics(const TaskResults& results, std::set<std::string>& chosen);
  void ChooseHighLossClients(const TaskResults& evaluation);
  void AddResults(TaskKind task, const TaskResults& results, uint64_t round, size_t index);
  // Returns whether the client has curves. A new client gets them if there is a place left.
  bool Admit(const std::string& client);

  std::set<std::string> first_clients_;
  std::set<std::string> high_loss_clients_;
  std::map<TaskKind, std::set<std::string>> metrics_;
  std::map<std::string, std::map<std::string, Curve>> curves_;
  bool has_left_out_clients_ = false;
  bool has_left_out_metrics_ = false;
};

}  // namespace fedagg
