// `gpussl fleet`: the identities of gateways and relays.
#include <sys/prctl.h>
#include <sys/stat.h>

#include <iomanip>
#include <iostream>
#include <thread>

#include "batching/commands/cli/options.h"
#include "batching/common/devices/choices.h"
#include "batching/common/system/say.h"
#include "batching/fleet/authority.h"

namespace gpussl::cli {
namespace {

using fleet::Authority;

constexpr int kExitUnconfirmed = 3;
constexpr Duration kPatienceWithAGateway = 10s;

struct Wishes {
  // The first operand is the folder. `names` are the others.
  Wishes(Arguments arguments, std::initializer_list<std::string_view> taken) {
    const auto set_days = [this](const std::string& text) {
      days = static_cast<int>(ParseInRange(text, 1, 3650, "days"));
    };
    std::vector<Option> options = {
        {"name", [this](const std::string& name) { gateways.push_back(name); }},
        {"out", [this](const std::string& path) { out = path; }},
        {"days", set_days}};
    std::erase_if(options,
                  [&](const Option& each) { return !std::ranges::count(taken, each.name); });
    ParseOptions(arguments, options, &names);
    if (names.empty() || names[0].empty()) throw UsageError("give the authority's folder");
    folder = names[0];
    names.erase(names.begin());
  }

  // --name takes the words that follow it too.
  void TakeNamesAsGateways() {
    if (gateways.empty() && !names.empty()) throw UsageError("unexpected argument " + names[0]);
    gateways.insert(gateways.end(), names.begin(), names.end());
    for (const std::string& name : gateways) {
      if (fleet::IsGatewayName(name)) continue;
      throw UsageError("\"" + Printable(name) + "\" is no host's name and no IP address");
    }
  }

  void RequireHostNames() const {
    for (const std::string& name : names) {
      if (fleet::IsHostName(name)) continue;
      throw UsageError("\"" + Printable(name) + "\" is wrong: " + fleet::kHostNameRule);
    }
  }

  std::string folder, out;
  std::vector<std::string> names, gateways;
  int days = 365;
};

int Init(Arguments arguments) {
  Wishes wishes(arguments, {"name", "days"});
  wishes.TakeNamesAsGateways();
  if (wishes.gateways.empty()) throw UsageError("give --name for each name of a gateway");
  umask(022);  // The gateway's user must be able to enter the folder. Each file has its own mode.
  Authority::Found(wishes.folder, wishes.gateways, wishes.days);
  std::cout << "The authority is in " << wishes.folder << ", and the gateways' identity is "
            << Authority(wishes.folder).gateway_file() << ".\n";
  return 0;
}

int Renew(Arguments arguments) {
  Wishes wishes(arguments, {"name", "days"});
  wishes.TakeNamesAsGateways();
  const Authority authority(wishes.folder);
  const int64_t expires = authority.RenewGateway(wishes.gateways, wishes.days);
  std::cout << authority.gateway_file() << " is valid until " << DateInWords(expires) << ".\n";
  return 0;
}

int Invite(Arguments arguments) {
  const Wishes wishes(arguments, {"out", "days"});
  if (wishes.names.size() != 1 || wishes.out.empty()) {
    throw UsageError("give the folder, one host's name, and --out");
  }
  wishes.RequireHostNames();
  const int64_t expires = Authority(wishes.folder).Invite(wishes.names[0], wishes.out, wishes.days);
  // The identity itself may have gone to the standard output.
  Say(wishes.out + " is the identity of " + wishes.names[0] + " until " + DateInWords(expires));
  return 0;
}

int Revoke(Arguments arguments) {
  const Wishes wishes(arguments, {});
  if (wishes.names.empty()) throw UsageError("give the folder, and then hosts' names");
  wishes.RequireHostNames();
  const Authority authority(wishes.folder);
  const std::string path = authority.gateway_file();
  const fleet::IdentityPlace place(path);
  authority.Revoke(wishes.names);
  for (const Time give_up = Clock::now() + kPatienceWithAGateway; place.HasLaggard();) {
    if (Clock::now() >= give_up) {
      Say(path + " is changed, but a gateway has not followed; it is stopped or hung, or its log " +
          "says why");
      return kExitUnconfirmed;
    }
    std::this_thread::sleep_for(5ms);
  }
  std::cout << (place.IsFollowed() ? "The gateway on this host has shut them out. "
                                   : "No gateway on this host is reading the file. ")
            << "Copy " << path << " to each gateway that has a copy of its own.\n";
  return 0;
}

int List(Arguments arguments) {
  const Wishes wishes(arguments, {});
  if (!wishes.names.empty()) throw UsageError("unexpected argument " + wishes.names[0]);
  const std::vector<fleet::Member> members = Authority(wishes.folder).Members();
  std::cout << "HOST                         EXPIRES               STATE\n";
  for (const fleet::Member& member : members) {
    const bool has_expired = member.expires <= std::time(nullptr);
    std::cout << std::left << std::setw(28) << Printable(member.name) << ' '
              << DateInWords(member.expires) << "  "
              << (member.is_revoked ? "revoked"
                  : has_expired     ? "expired"
                                    : "valid")
              << '\n';
  }
  return 0;
}

}  // namespace

int ManageFleet(Arguments arguments) {
  constexpr std::pair<std::string_view, int (*)(Arguments)> kActions[] = {
      {"init", Init}, {"invite", Invite}, {"revoke", Revoke}, {"renew", Renew}, {"list", List}};
  OPENSSL_init_crypto(OPENSSL_INIT_NO_LOAD_CONFIG, nullptr);
  prctl(PR_SET_DUMPABLE, 0);  // Keys stay out of core dumps.
  for (const auto& [name, run] : kActions) {
    if (arguments.size() > 1 && name == arguments[1]) return run(arguments.subspan(1));
  }
  throw UsageError("say init, invite, revoke, renew or list");
}

}  // namespace gpussl::cli
