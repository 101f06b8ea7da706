#pragma once

// gRPC receives each update into many small blocks, and frees them moments later. By default,
// malloc would return that memory to the system, and the next update would then cause a page fault
// for every page.
namespace fedagg {

// Makes malloc keep freed memory. This affects the whole process. Call it before the server starts
// its threads.
void KeepFreedMemory();

// For a library, which must not change malloc's settings. glibc keeps up to twice as much freed
// memory as the largest block that was freed, so this allocates and frees one block of 8 MiB.
void KeepSomeFreedMemory();

// Gives the freed memory that malloc holds now back to the system. Memory that is freed later is
// kept as before.
void ReturnFreedMemory();

}  // namespace fedagg
