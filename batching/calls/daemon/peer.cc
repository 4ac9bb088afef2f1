#include "batching/calls/daemon/peer.h"

#include <algorithm>

#include "batching/calls/channel/advice.h"
#include "batching/common/system/cores.h"
#include "batching/common/system/namespaces.h"
#include "batching/common/system/say.h"
#include "batching/common/system/unix_socket.h"

namespace gpussl {

Peer Identify(const Descriptor& socket, const Hello& hello) {
  const ucred credentials = PeerOf(socket);
  Peer peer = {.pid = credentials.pid, .uid = credentials.uid};
  // Only the first three words of another version's Hello have a known meaning.
  const Hello told = hello.version == kChannelVersion ? hello : Hello();
  peer.own_pid = std::max(told.pid, 0);
  peer.quota = told.quota;

  std::string name = NameOfProcess(peer.pid);
  if (name.empty()) name = TextOf(told.name);
  peer.name = name.empty() ? "?" : Printable(name);

  const bool unseen = peer.pid == 0 && CPU_COUNT(&told.cores) != 0;
  peer.cores = unseen ? told.cores : CoresOfProcess(peer.pid);
  return peer;
}

}  // namespace gpussl
