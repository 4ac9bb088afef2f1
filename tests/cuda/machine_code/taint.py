"""Follows secrets along every path through a kernel.

Whatever is loaded from global or shared memory is secret, unless LoadPublic loaded it. So is
whatever follows from a secret, until it passes through Reveal.
"""

import heapq

from sass import SECRET

# A state maps each place that may hold a secret to the guards under which it is known not to. The
# compiler often fills a register under a guard, and uses it only under the same one.
NONE = frozenset()


def opposite(guard):
    return guard[1:] if guard.startswith("!") else "!" + guard


def is_secret(state, place, guard=""):
    return place in state and guard not in state[place]


def step(state, instruction):
    guard = instruction.guard
    results = [
        (to, [state[each] for each in sources if is_secret(state, each, guard)])
        for to, sources in instruction.moves
    ]
    if guard.lstrip("!") in state:
        results = [(to, [NONE]) for to, _ in results]
    for to, secrets in results:
        if secrets and guard:
            spared = state.get(to, {opposite(guard)}) & {opposite(guard)}
            state[to] = frozenset(spared)
        elif secrets:
            state[to] = frozenset.intersection(*secrets)
        elif guard and is_secret(state, to, opposite(guard)):
            state[to] |= {guard}
        else:
            state.pop(to, None)
    for to, _ in results:
        if "P" in to:
            state.update({p: g - {to, "!" + to} for p, g in state.items() if g})


def under(state, guard):
    return {place: guards for place, guards in state.items() if guard not in guards}


def merged(first, second):
    return second | {place: guards & second.get(place, guards) for place, guards in first.items()}


def leaks_in(instructions):
    """Returns the instructions whose guard, branch, address or lane may follow from a secret."""
    joins = {target for each in instructions for target in each.targets}
    states = {0: {SECRET: NONE}}
    pending, reached, leaks = [0], set(), set()

    def reach(index, state):
        state = merged(states.get(index, {}), state)
        if state != states.get(index):
            states[index] = state
            if index not in pending:
                heapq.heappush(pending, index)

    while pending:
        index = heapq.heappop(pending)
        state = dict(states[index])
        while True:
            each = instructions[index]
            reached.add(index)
            # Arithmetic takes as long whether or not its guard holds.
            acts = each.seen or not each.moves or "[" in each.text.replace(" c[", "")
            if (acts and each.guard.lstrip("!") in state) or any(
                is_secret(state, place, each.guard) for place in each.seen
            ):
                leaks.add(index)
            step(state, each)
            for target in each.targets:
                reach(target, under(state, each.guard))
            if not each.falls_through:
                break
            if each.targets and each.guard and not each.seen and ".DIV" not in each.text:
                state = under(state, opposite(each.guard))
            index += 1
            if index in joins:
                reach(index, state)
                break
    unreached = [
        i for i, each in enumerate(instructions) if i not in reached and each.text != "NOP"
    ]
    assert len(unreached) <= 1 + len(reached) // 50, "the paths leave code out"
    return [f"{16 * index:#x}: {instructions[index].text}" for index in sorted(leaks)]
