#include "experiment/yaml_writer.h"

#include <yaml.h>

#include <memory>

#include "core/base/check.h"
#include "core/base/releaser.h"

namespace fedagg::experiment {
namespace {

// AddScalar and AddValue return the id of the new node.
int AddScalar(yaml_document_t& document, const std::string& text, yaml_scalar_style_t style) {
  return yaml_document_add_scalar(&document, nullptr,
                                  reinterpret_cast<const yaml_char_t*>(text.data()),
                                  static_cast<int>(text.size()), style);
}

// NOLINTNEXTLINE(misc-no-recursion): only as deep as our own manifests.
int AddValue(yaml_document_t& document, const json::Json& value) {
  if (value.is_string()) {
    return AddScalar(document, value.get<std::string>(), YAML_DOUBLE_QUOTED_SCALAR_STYLE);
  }
  if (value.is_primitive()) return AddScalar(document, value.dump(), YAML_PLAIN_SCALAR_STYLE);
  const int node = value.is_object()
                       ? yaml_document_add_mapping(&document, nullptr, YAML_BLOCK_MAPPING_STYLE)
                       : yaml_document_add_sequence(&document, nullptr, YAML_BLOCK_SEQUENCE_STYLE);
  for (const auto& [key, member] : value.items()) {
    const int child = AddValue(document, member);
    FEDAGG_CHECK(child != 0);
    if (value.is_object()) {
      const int key_node = AddScalar(document, key, YAML_ANY_SCALAR_STYLE);
      yaml_document_append_mapping_pair(&document, node, key_node, child);
    } else {
      yaml_document_append_sequence_item(&document, node, child);
    }
  }
  return node;
}

int AppendTo(void* text, unsigned char* bytes, size_t size) {
  static_cast<std::string*>(text)->append(bytes, bytes + size);
  return 1;
}

}  // namespace

std::string ToYaml(const json::Json& value) {
  std::string text;
  yaml_emitter_t emitter{};
  FEDAGG_CHECK(yaml_emitter_initialize(&emitter) == 1);
  const std::unique_ptr<yaml_emitter_t, Releaser<yaml_emitter_delete>> owner(&emitter);
  yaml_emitter_set_output(&emitter, AppendTo, &text);
  yaml_emitter_set_unicode(&emitter, 1);
  yaml_emitter_set_width(&emitter, -1);  // Lines are never wrapped.

  yaml_document_t document{};
  FEDAGG_CHECK(yaml_document_initialize(&document, nullptr, nullptr, nullptr,
                                        /*start_implicit=*/1, /*end_implicit=*/1) == 1);
  AddValue(document, value);
  FEDAGG_CHECK(yaml_emitter_dump(&emitter, &document) == 1);  // This also frees the document.
  return text;
}

}  // namespace fedagg::experiment
