fedagg_library(experiment COLD
  FOLDERS .
  PUBLIC fedagg::auth fedagg::config fedagg::control fedagg::yaml
  PRIVATE nlohmann_json::nlohmann_json PkgConfig::libyaml)
