// Several sites fit the line y = 3x + 1 together. Each site sees a different range of x.
//
// Usage: line ADDRESS SITE

#include <algorithm>
#include <iostream>
#include <span>
#include <string>
#include <vector>

#include <fedagg/client.h>

namespace {

using fedagg::Model;
using fedagg::Result;
using fedagg::ScalarMap;

class Site : public fedagg::Client {
 public:
  explicit Site(int site) {
    for (int step = 0; step < 10; ++step) {
      const double x = site - (step / 10.0);
      points_.push_back({x, (3 * x) + 1});
    }
  }

  Result<Model> Parameters() override {
    const auto schema = FEDAGG_TRY(fedagg::Schema::Make({{"line", {fedagg::DType::kF64, {2}}}}));
    Model model = FEDAGG_TRY(Model::Allocate(schema));
    std::ranges::fill(model.values<double>(0), 0);
    return model;
  }

  Result<fedagg::FitResult> Fit(Model model, const ScalarMap& /*config*/) override {
    const std::span<double> line = model.values<double>(0);
    for (const Point& point : points_) {
      const double step = 0.3 * Residual(line, point);
      line[0] -= step * point.x;
      line[1] -= step;
    }
    return fedagg::FitResult{std::move(model), std::ssize(points_), {}};
  }

  Result<fedagg::Evaluation> Evaluate(const Model& model, const ScalarMap& /*config*/) override {
    const std::span<const double> line = model.values<double>(0);
    double loss = 0;
    for (const Point& point : points_) loss += Residual(line, point) * Residual(line, point);
    return fedagg::Evaluation{loss, std::ssize(points_), {{"slope", line[0]}}};
  }

 private:
  struct Point {
    double x, y;
  };

  static double Residual(std::span<const double> line, Point point) {
    return (line[0] * point.x) + line[1] - point.y;
  }

  std::vector<Point> points_;
};

}  // namespace

int main(int argc, char** argv) {
  const std::vector<std::string> arguments(argv, argv + argc);
  if (arguments.size() != 3) {
    std::cerr << "usage: line ADDRESS SITE\n";
    return 2;
  }
  Site site(std::stoi(arguments[2]));
  const fedagg::Status status =
      RunClient({.server = arguments[1], .name = "site-" + arguments[2]}, site);
  if (!status.ok()) std::cerr << status.error().message << '\n';
  return status.ok() ? 0 : 1;
}
