#pragma once

// gRPC receives each update into many small blocks, and frees them moments later. By default,
// malloc would return that memory to the system, and the next update would then cause a page fault
// for every page.
namespace fedagg {

// Makes malloc keep freed memory. This affects the whole process. Call it before the server starts
// its threads.
void KeepFreedMemory();

// A milder form for the SDK. It allocates and frees one block of 8 MiB, as any training code may
// do. glibc then takes blocks up to that size from the heap, and keeps up to twice that much freed
// memory, for the rest of the process. It has no effect if the program has set malloc's thresholds.
void KeepSomeFreedMemory();

// Gives the freed memory that malloc holds now back to the system. Memory that is freed later is
// kept as before.
void ReturnFreedMemory();

}  // namespace fedagg
