#pragma once

#include "core/aggregate/transforms/transform.h"

// To register a transform, add a line with its name and its TransformFactory. Help texts list the
// transforms in this order. docs/rules.md defines them.
#define FEDAGG_TRANSFORMS(TRANSFORM)    \
  TRANSFORM("nnm", MakeNnm)             \
  TRANSFORM("bucketing", MakeBucketing) \
  TRANSFORM("clip", MakeClip)           \
  TRANSFORM("arc", MakeArc)             \
  /* Add new transforms above this line. */

namespace fedagg {

#define FEDAGG_DECLARE(name, function) TransformFactory function;
FEDAGG_TRANSFORMS(FEDAGG_DECLARE)
#undef FEDAGG_DECLARE

}  // namespace fedagg
