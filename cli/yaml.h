#pragma once

#include <filesystem>
#include <functional>
#include <string>

#include <yaml-cpp/yaml.h>

#include "core/base/result.h"

namespace fedagg::cli {

// Gives `read` the map that is the whole of `text`, or a null node if there is nothing in it.
Status ReadYaml(std::string text, const std::filesystem::path& path,
                const std::function<Status(const YAML::Node&)>& read);

// "run.yaml:3".
std::string LineOf(const std::filesystem::path& path, const YAML::Mark& mark);

// Fails unless the node is one value.
Result<std::string> TextOf(const YAML::Node& node);

}  // namespace fedagg::cli
