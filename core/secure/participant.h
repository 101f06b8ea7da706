#pragma once

#include <optional>

#include "core/crypto/cipher.h"
#include "core/crypto/secret_random.h"
#include "core/crypto/secret_sharing.h"
#include "core/secure/step.h"

namespace fedagg::secure {

// The size of what one member sends to a neighbour: a share of its seed, and a share of its key.
inline constexpr size_t kSealedSharesBytes = 2 * crypto::kShareBytes + crypto::kTagBytes;

// A client's side of one secure sum. It has fresh keys, and answers each of the three requests at
// most once, in order. After an error it answers nothing more. So it never gives up both shares of
// a neighbour, and its step never enters two sums. No error holds a secret.
class Participant {
 public:
  // The client refuses to help unmask a sum of fewer than `min_cohort` steps.
  Participant(Step step, int64_t examples, size_t min_cohort);

  Offer MakeOffer() const;

  Result<Parcels> Share(const ShareRequest& request);
  Result<Model> Mask(const MaskRequest& request);
  Result<Parcels> Unmask(const UnmaskRequest& request);

 private:
  enum class Stage { kOffered, kShared, kMasked, kDone };

  struct HeldShares {
    std::string of_seed;
    std::string of_key;
  };

  Status EndStage(Stage expected);
  Status CheckGroup(const ShareRequest& request) const;
  Status CheckCohort(size_t members) const;
  Result<std::string> ChannelKey(Member from, Member to) const;

  std::optional<Step> step_;  // It is freed once it has been masked.
  int64_t examples_;
  size_t min_cohort_;
  std::string channel_key_ = crypto::RandomKey();
  std::string mask_key_ = crypto::RandomKey();
  std::string seed_ = crypto::RandomKey();

  Stage stage_ = Stage::kOffered;
  ShareRequest group_{};
  std::map<Member, HeldShares> held_;  // Of this member, and of the neighbours that gave shares.
};

}  // namespace fedagg::secure
