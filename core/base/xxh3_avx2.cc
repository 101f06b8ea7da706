// On x86 this file is compiled with AVX2. It must use no inline function from another header,
// because the linker could choose this file's copy of that function for the whole program.

#include "core/base/xxh3.h"

namespace fedagg {

constinit const Xxh3 kXxh3ForAvx2 = kXxh3;

}  // namespace fedagg
