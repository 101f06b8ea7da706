#pragma once

#include <stop_token>
#include <string>

#include "core/base/clock.h"
#include "core/net/s3/bucket.h"

// Removing objects permanently. In a bucket with versioning, a plain DELETE only hides an object.
namespace fedagg::s3 {

// Removes an object, with all its versions and delete markers. No other key may start with `key`.
Status Remove(const Bucket& bucket, const std::string& key, const std::stop_token& stop);

// Removes every object and unfinished upload whose key starts with `prefix`, except the key `kept`.
// Versions and delete markers are removed too. `prefix` must start with the bucket's own prefix.
// Fails if a single request takes longer than `timeout`.
Status RemovePrefix(const Bucket& bucket, const std::string& prefix, const std::string& kept,
                    Duration timeout, const std::stop_token& stop);

}  // namespace fedagg::s3
