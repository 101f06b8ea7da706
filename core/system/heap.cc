#include "core/system/heap.h"

#include <malloc.h>

namespace fedagg {

void KeepFreedMemory() {
  mallopt(M_ARENA_MAX, 1);
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 1 << 30);
}

void KeepSomeFreedMemory() {
  void* volatile block = malloc(size_t{8} << 20);  // Without volatile, the compiler removes it.
  free(block);
}

void ReturnFreedMemory() { malloc_trim(0); }

}  // namespace fedagg
