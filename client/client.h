#pragma once

#include <cstdint>

#include "core/base/scalar.h"
#include "core/tensor/model.h"

namespace fedagg {

struct FitResult {
  Model model;
  int64_t examples;
  ScalarMap metrics;
};

struct Evaluation {
  double loss;
  int64_t examples;
  ScalarMap metrics;
};

// What a client does when the server asks. Calls come one at a time; an error ends the session.
class Client {
 public:
  virtual ~Client() = default;

  virtual ScalarMap Properties() = 0;
  virtual Result<Model> InitialParameters() = 0;
  virtual Result<FitResult> Fit(const Model& global, const ScalarMap& config) = 0;
  virtual Result<Evaluation> Evaluate(const Model& global, const ScalarMap& config) = 0;
};

}  // namespace fedagg
