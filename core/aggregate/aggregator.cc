#include "core/aggregate/aggregator.h"

#include <utility>

#include "core/aggregate/integers.h"

namespace fedagg {
namespace {

Result<SealedModel> SealAggregate(std::shared_ptr<Model> model) {
  return Seal(std::move(model)).In("the aggregate overflowed");
}

class FoldingAggregator final : public Aggregator {
 public:
  FoldingAggregator(Backend& backend, std::shared_ptr<UpdateStore> store)
      : backend_(backend), store_(std::move(store)) {}

  void Add(const std::string&, double weight, SealedModel update) override {
    weights_.push_back(weight);
    if (status_.ok()) status_ = Fold(weight, *update);
  }

  Result<Aggregate> Finish() override {
    Result<Aggregate> result = Mean();
    Discard();
    return result;
  }

  void Discard() override {
    for (const auto& sum : sums_) sum->Reset();
    weights_.clear();
    status_ = {};
  }

 private:
  std::span<const Segment> segments() const { return store_->schema().segments(); }

  Result<std::unique_ptr<RunningSum>> NewSum(const Segment& segment) {
    if (IsFloat(segment.dtype)) return backend_.NewRunningSum(segment.dtype, segment.columns);
    return NewIntegerSum(segment.dtype, segment.columns);
  }

  Status Fold(double weight, const Model& update) {
    for (size_t i = 0; i < segments().size(); ++i) {
      if (i == sums_.size()) sums_.push_back(FEDAGG_TRY(NewSum(segments()[i])));
      FEDAGG_TRY(sums_[i]->Add(update.data(segments()[i]), weight));
    }
    return {};
  }

  Result<Aggregate> Mean() {
    FEDAGG_TRY(status_);
    const double total = FEDAGG_TRY(TotalWeight(weights_));
    auto mean = FEDAGG_TRY(store_->ReserveResult());
    for (size_t i = 0; i < segments().size(); ++i) {
      FEDAGG_TRY(sums_[i]->Read(total, mean->data(segments()[i])));
    }
    return Aggregate{FEDAGG_TRY(SealAggregate(std::move(mean)))};
  }

  Backend& backend_;
  std::shared_ptr<UpdateStore> store_;
  std::vector<std::unique_ptr<RunningSum>> sums_;  // One per segment, kept from round to round.
  std::vector<double> weights_;
  Status status_;
};

class HoldingAggregator final : public Aggregator {
 public:
  HoldingAggregator(const Rule& rule, Backend& backend, std::shared_ptr<UpdateStore> store)
      : rule_(rule), backend_(backend), store_(std::move(store)) {}

  void Add(const std::string& client, double weight, SealedModel update) override {
    const bool first = held_.try_emplace(client, Held{weight, std::move(update)}).second;
    FEDAGG_CHECK(first);
  }

  Result<Aggregate> Finish() override {
    const auto held = std::exchange(held_, {});
    auto model = FEDAGG_TRY(store_->ReserveResult());

    Batch batch;
    std::vector<std::string> clients;
    for (const auto& [client, entry] : held) {
      clients.push_back(client);
      batch.weights.push_back(entry.weight);
    }
    std::vector<std::vector<const std::byte*>> rows;
    for (const Segment& segment : store_->schema().segments()) {
      auto& data = rows.emplace_back();
      for (const auto& [client, entry] : held) data.push_back(entry.update->data(segment));
      batch.blocks.push_back({{segment.dtype, data, segment.columns}, model->data(segment)});
    }

    const Verdict verdict = FEDAGG_TRY(rule_.Apply(backend_, batch));
    Aggregate aggregate{FEDAGG_TRY(SealAggregate(std::move(model)))};
    for (const size_t i : verdict.kept) aggregate.kept.push_back(clients[i]);
    for (size_t i = 0; const double score : verdict.scores) aggregate.scores[clients[i++]] = score;
    return aggregate;
  }

  void Discard() override { held_.clear(); }

 private:
  struct Held {
    double weight;
    SealedModel update;
  };

  const Rule& rule_;
  Backend& backend_;
  std::shared_ptr<UpdateStore> store_;
  std::map<std::string, Held> held_;
};

}  // namespace

std::unique_ptr<Aggregator> Aggregator::Make(const Rule& rule, Backend& backend,
                                             std::shared_ptr<UpdateStore> store) {
  if (rule.IsLinear()) return std::make_unique<FoldingAggregator>(backend, std::move(store));
  return std::make_unique<HoldingAggregator>(rule, backend, std::move(store));
}

}  // namespace fedagg
