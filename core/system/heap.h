#pragma once

// gRPC receives each update into many small blocks, and frees them moments later. By default malloc
// would return them to the system, and fault them back in page by page for the next.
namespace fedagg {

// For the whole process. Call it before starting threads.
void KeepFreedMemory();

// Returns what is being kept, this once.
void ReturnFreedMemory();

}  // namespace fedagg
