#pragma once

#include <stop_token>
#include <string>

#include "core/base/clock.h"
#include "core/net/s3/bucket.h"

// Removing objects for good. In a bucket with versioning, a plain DELETE only hides an object.
namespace fedagg::s3 {

// Removes an object, with all its versions and delete markers. No other key may start with `key`.
Status Remove(const Bucket& bucket, const std::string& key, const std::stop_token& stop);

// Likewise removes each object and open upload whose key starts with `prefix`, apart from `kept`.
// `prefix` starts with the bucket's own. It gives up once one request has taken `patience`.
Status Sweep(const Bucket& bucket, const std::string& prefix, const std::string& kept,
             Duration timeout, const std::stop_token& stop);

}  // namespace fedagg::s3
