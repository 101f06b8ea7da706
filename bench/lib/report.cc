#include "bench/lib/report.h"

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include "core/text/units.h"

namespace fedagg::bench {
namespace {

using Object = nlohmann::ordered_json;

constexpr int kFormatVersion = 1;

std::string Ratio(double seconds, double floor) {
  return floor > 0 ? fmt::format("{:.2f}", seconds / floor) : "-";
}

std::string TimeAndShare(const std::optional<GpuTime>& time) {
  if (!time) return fmt::format("{:>18}", "no room");
  return fmt::format("{:>12.2f}{:>5.0f}%", time->seconds * 1e3, time->share() * 100);
}

std::string CpuOnlyRow(const Timings& cpu, size_t i) {
  const auto& [seconds, scratch] = cpu.rules[i];
  return fmt::format("{:>10}{:>8}{:>12}{:>12}", Ratio(seconds, 1e-3),
                     Ratio(seconds, cpu.read_seconds), Ratio(seconds, cpu.fma_seconds),
                     scratch ? FormatSize(*scratch) : "-");
}

std::string GpuRow(const BenchReport& report, size_t i) {
  const auto& [resident, in_tensors, with_copy, last_update] = report.gpu->rules[i];
  return (report.cpu ? TimeAndShare({{report.cpu->rules[i].seconds, report.cpu->read_seconds}})
                     : "") +
         TimeAndShare(resident) + TimeAndShare(in_tensors) + TimeAndShare(with_copy) +
         TimeAndShare(last_update);
}

Object ToJson(const std::optional<GpuTime>& time) {
  return time ? Object{{"seconds", time->seconds}, {"share", time->share()}} : Object();
}

// timing(i) returns the JSON object for case i. It is called only for the cases that ran.
template <typename Timing>
Object ByRule(std::span<const BenchCase> cases, Timing timing) {
  Object rules = Object::object();
  for (size_t i = 0; i < cases.size(); ++i) {
    const Result<Pipeline>& pipeline = cases[i].pipeline;
    rules[cases[i].rule] =
        pipeline.ok() ? timing(i) : Object{{"skipped", pipeline.error().message}};
  }
  return rules;
}

}  // namespace

std::string BenchReport::Table() const {
  const size_t bytes = clients * size * SizeOf(dtype);
  std::string table = fmt::format("{} updates of {} {} ({}), f={}", clients, size, NameOf(dtype),
                                  FormatSize(bytes), byzantine);
  table += pre.empty() ? "\n" : fmt::format(", after {}\n", fmt::join(pre, ", "));
  if (cpu) {
    table += fmt::format(
        "cpu ({}): one read {:.1f} ms ({:.1f} GB/s); an FMA per value and pair {:.1f} ms\n",
        cpu_description, cpu->read_seconds * 1e3,
        static_cast<double>(bytes) / cpu->read_seconds / 1e9, cpu->fma_seconds * 1e3);
  }
  if (gpu) {
    table += fmt::format("cuda ({}): copies {:.1f} GB/s; from the host {:.1f} GB/s\n",
                         gpu_description, gpu->bandwidth.copy / 1e9, gpu->bandwidth.link / 1e9);
    table += fmt::format(
        "ms, and share of the bandwidth of {}copies (resident, also in 102 tensors), the link from "
        "the host "
        "(with copy), or both (last update)\n",
        cpu ? "reads (CPU), " : "");
    table += fmt::format("\n{:<18}{}{:>18}{:>18}{:>18}{:>18}\n", "RULE",
                         cpu ? fmt::format("{:>18}", "CPU") : "", "GPU RESIDENT", "IN TENSORS",
                         "WITH COPY", "LAST UPDATE");
  } else {
    table += fmt::format("\n{:<18}{:>10}{:>8}{:>12}{:>12}\n", "RULE", "MS", "READS", "FMA FLOORS",
                         "SCRATCH");
  }
  for (size_t i = 0; i < cases.size(); ++i) {
    const Result<Pipeline>& pipeline = cases[i].pipeline;
    table += fmt::format("{:<18}{}\n", cases[i].rule,
                         !pipeline.ok() ? "skipped: " + pipeline.error().message
                         : gpu          ? GpuRow(*this, i)
                                        : CpuOnlyRow(*cpu, i));
  }
  return table;
}

std::string BenchReport::JsonLine() const {
  Object report = {{"version", kFormatVersion}, {"clients", clients},     {"size", size},
                   {"dtype", NameOf(dtype)},    {"byzantine", byzantine}, {"pre", pre}};
  if (cpu) {
    const auto timing = [&](size_t i) {
      const auto& [seconds, scratch] = cpu->rules[i];
      return Object{{"seconds", seconds},
                    {"reads", seconds / cpu->read_seconds},
                    {"fma_floors", seconds / cpu->fma_seconds},
                    {"scratch_bytes", scratch ? Object(*scratch) : Object()}};
    };
    report["cpu"] = {{"device", cpu_description},
                     {"read_seconds", cpu->read_seconds},
                     {"fma_seconds", cpu->fma_seconds},
                     {"rules", ByRule(cases, timing)}};
  }
  if (gpu) {
    const auto timing = [&](size_t i) {
      return Object{{"resident", ToJson(gpu->rules[i].resident)},
                    {"in_tensors", ToJson(gpu->rules[i].in_tensors)},
                    {"with_copy", ToJson(gpu->rules[i].with_copy)},
                    {"last_update", ToJson(gpu->rules[i].last_update)}};
    };
    report["cuda"] = {{"device", gpu_description},
                      {"copy_bytes_per_second", gpu->bandwidth.copy},
                      {"link_bytes_per_second", gpu->bandwidth.link},
                      {"rules", ByRule(cases, timing)}};
  }
  return report.dump(-1, ' ', false, Object::error_handler_t::replace) + '\n';
}

}  // namespace fedagg::bench
